//! The parent proxy. It is given host names, and resolves them itself.

use std::future::poll_fn;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Method, StatusCode};
use outbound_http1::{BufferedStream, HeadLimits, Parser};
use outbound_message::{Body, Code, Problem};
use outbound_policy::config::{ProxyUrl, UpstreamConfig};
use outbound_policy::{Destination, Invalid, PatternSet, Place};

use super::closing::AbruptEnd;
use super::dial::Dialer;
use super::network::SystemNetwork;
use super::wire::poll_http1_head;
use super::{Protocols, Stream, Tls};
use crate::transport::sniff::Sniffed;

#[derive(Clone)]
pub(super) struct Parent(Arc<(ProxyUrl, PatternSet)>);

impl Parent {
    pub fn new(config: &UpstreamConfig) -> Result<Option<Self>, Invalid> {
        let from_env = |variable: &String| {
            let url = std::env::var(variable).map_err(|_| "it is not set; export it first");
            url.and_then(|url| url.parse()).map_err(|why| {
                // Text that does not look like a variable name may be a URL with a password, pasted by mistake.
                let name = if variable.contains([':', '@']) { "that it names" } else { variable };
                Place::at("upstream")
                    .key("proxyFromEnv")
                    .invalid(format_args!("the variable {name} is not usable: {why}"))
            })
        };
        let url =
            config.proxy_from_env.as_ref().map(from_env).transpose()?.or(config.proxy.clone());
        Ok(url.map(|url| Self(Arc::new((url, config.no_proxy.iter().collect())))))
    }

    pub fn serves(&self, destination: &Destination) -> bool {
        !self.0.1.matches(destination)
    }

    pub fn credentials(&self) -> Option<HeaderValue> {
        let credentials = self.0.0.credentials.as_ref()?;
        format!("Basic {}", STANDARD.encode(credentials)).try_into().ok()
    }

    /// A connection to the parent itself.
    pub async fn dial(&self, dialer: &Dialer<SystemNetwork>, tls: &Tls) -> Result<Stream, Problem> {
        let url = &self.0.0;
        let dialing = async {
            let stream = dialer.dial_parent(&url.destination).await?;
            Ok::<Stream, Problem>(match url.tls {
                true => Box::new(AbruptEnd(
                    tls.connect(stream, &url.destination, Protocols::Http1).await?,
                )),
                false => Box::new(stream),
            })
        };
        dialing.await.map_err(|problem| unusable(&problem.message))
    }

    /// Sends a `CONNECT` for `destination` to the parent proxy on `stream`.
    pub async fn connect(
        &self,
        stream: Stream,
        destination: &Destination,
        limits: HeadLimits,
    ) -> Result<Stream, Problem> {
        let authority = destination.to_string();
        let request = http::Request::connect(&authority).header(HOST, &authority);
        let mut request = request.body(Body::default()).map_err(unusable)?;
        request.headers_mut().extend(self.credentials().map(|value| (PROXY_AUTHORIZATION, value)));
        let (mut wire, mut parser) = (BufferedStream::new(stream), Parser::new(limits));
        let (head, body) = request.into_parts();
        let mut sending = outbound_http1::request(&head, body);
        let sent = poll_fn(|cx| sending.poll_to(&mut wire.stream, cx)).await;
        sent.map_err(|_| unusable("it closed the connection"))?;
        let answer =
            poll_fn(|cx| poll_http1_head(&mut wire, &mut parser, &Method::CONNECT, None, cx));
        match answer.await.map_err(unusable)?.head.status() {
            status if status.is_success() => Ok(Box::new(Sniffed::new(wire.stream, &wire.input))),
            status => Err(self.refusal(status)),
        }
    }

    pub fn refusal(&self, status: StatusCode) -> Problem {
        let advice = match (status, &self.0.0.credentials) {
            (StatusCode::PROXY_AUTHENTICATION_REQUIRED, None) => {
                "; give its URL a user and a password"
            }
            (StatusCode::PROXY_AUTHENTICATION_REQUIRED, Some(_)) => {
                "; check the user and password in its URL"
            }
            _ => "",
        };
        Code::ParentProxy.because(format_args!("the parent proxy answered {status}{advice}"))
    }
}

fn unusable(why: impl std::fmt::Display) -> Problem {
    Code::ParentProxy
        .because(format_args!("the parent proxy (upstream.proxy) cannot be used: {why}"))
}
