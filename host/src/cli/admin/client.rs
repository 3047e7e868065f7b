//! A client of the control API.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST, IF_MATCH};
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::Runtime;

use super::output::Output;
use crate::cli::{directories, variables};
use crate::control::SOCKET_FILE;
use crate::intercept::own::OWN_HOST;
use crate::upstream::{Protocols, Tls};

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Connection {
    /// The state directory of a host on this machine [default: OUTBOUND_STATE_DIR, or ~/.local/state/outbound]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// The URL of a host's --listen instead, with a token in OUTBOUND_TOKEN [default without --state-dir: OUTBOUND_HOST]
    #[arg(long, global = true, value_name = "URL", conflicts_with = "state_dir")]
    server: Option<String>,

    /// A PEM file of authorities to trust for --server, besides the system's
    #[arg(long, global = true, value_name = "FILE")]
    server_ca: Option<PathBuf>,

    /// Make the change only if what it changes still has this etag
    #[arg(long, global = true, value_name = "ETAG")]
    if_match: Option<String>,

    /// Print JSON, for programs
    #[arg(long, global = true)]
    pub json: bool,
}

enum Way {
    Directory(PathBuf),
    Url { url: String, source: &'static str },
}

pub struct Client<'a> {
    connection: &'a Connection,
    runtime: Runtime,
}

impl Connection {
    pub fn to(state_dir: &std::path::Path) -> Self {
        Self { state_dir: Some(state_dir.into()), ..Self::default() }
    }

    /// The state directory, unless a --server is meant.
    pub fn directory(&self) -> Result<Option<PathBuf>> {
        Ok(match self.way()? {
            Way::Directory(directory) => Some(directory),
            Way::Url { .. } => None,
        })
    }

    /// Either flag beats both variables, which clap's own reading of them would not give.
    fn way(&self) -> Result<Way> {
        Ok(match (&self.server, &self.state_dir, variables::text(variables::HOST)) {
            (Some(url), ..) => Way::Url { url: url.clone(), source: "--server" },
            (None, Some(directory), _) => Way::Directory(directory.clone()),
            (None, None, Some(url)) => Way::Url { url, source: variables::HOST },
            (None, None, None) => {
                let named = variables::value(variables::STATE_DIR).map(PathBuf::from);
                Way::Directory(directories::state_or_default(named.as_deref())?)
            }
        })
    }

    /// Runs a command and prints what it yields.
    pub fn run(&self, command: impl FnOnce(&Client) -> Result<Output>) -> Result<()> {
        self.show(&command(&self.client()?)?)
    }

    pub fn client(&self) -> Result<Client<'_>> {
        Ok(Client {
            connection: self,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        })
    }

    pub fn show(&self, output: &Output) -> Result<()> {
        crate::cli::print(
            if self.json { format!("{:#}\n", output.json) } else { output.text.clone() }.as_bytes(),
        )
    }
}

impl Client<'_> {
    pub fn call(&self, method: Method, target: &str, body: Option<Value>) -> Result<Value> {
        self.send(
            method,
            target,
            body.map(|body| body.to_string().into_bytes()).unwrap_or_default(),
        )
    }

    /// To the host that has captured this process, which needs no credential.
    pub fn call_from_inside(&self, method: Method, target: &str, body: Vec<u8>) -> Result<Value> {
        let request = Request::builder().method(method).uri(target).header(HOST, OWN_HOST);
        self.runtime.block_on(async {
            let stream = TcpStream::connect((OWN_HOST, 80)).await;
            let stream = stream.context("the host of this container does not answer")?;
            exchange(stream, request.body(body.into())?).await
        })
    }

    /// Every item of a paged list. `query` is empty, or ends in `&`.
    pub fn list(&self, collection: &str, query: &str) -> Result<Value> {
        let (mut items, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.call(
                Method::GET,
                &format!("/v1/{collection}?{query}limit=1000&after={after}"),
                None,
            )?;
            items.extend(page["items"].as_array().into_iter().flatten().cloned());
            let Some(next) = page["next"].as_str() else { return Ok(items.into()) };
            after = escape(next);
        }
    }

    pub fn send(&self, method: Method, target: &str, body: Vec<u8>) -> Result<Value> {
        let mut request = Request::builder().method(method).uri(target);
        if let Some(etag) = &self.connection.if_match {
            request = request.header(IF_MATCH, etag);
        }
        self.runtime.block_on(async {
            match self.connection.way()? {
                Way::Directory(directory) => {
                    let socket = directory.join(SOCKET_FILE);
                    let stream = UnixStream::connect(&socket).await.map_err(|error| {
                        anyhow!(
                            "no host answers at {}: {error}; start `outbound serve`, or give its --state-dir",
                            socket.display()
                        )
                    })?;
                    exchange(stream, request.header(HOST, "outbound").body(body.into())?).await
                }
                Way::Url { url, source } => self.send_to(&url, source, request, body).await,
            }
        })
    }

    async fn send_to(
        &self,
        url: &str,
        source: &str,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> Result<Value> {
        let origin = outbound_message::Request::new(Method::GET, url)
            .map_err(|problem| anyhow!("{source}: {}", problem.message))?
            .origin;
        let token = variables::text(variables::TOKEN).with_context(|| {
            format!(
                "{source} needs a token in OUTBOUND_TOKEN; make one with `outbound token create`"
            )
        })?;
        let request = request
            .header(HOST, origin.host_header())
            .header(AUTHORIZATION, format!("Bearer {}", token.trim()))
            .body(body.into())?;
        let stream = TcpStream::connect(origin.destination.to_string())
            .await
            .with_context(|| format!("no host answers at {origin}"))?;
        if !origin.tls {
            return exchange(stream, request).await;
        }
        let tls = Tls::new(self.connection.server_ca.as_slice())
            .map_err(|invalid| anyhow!("--server-ca: {}", invalid.message))?;
        let stream = tls.connect(stream, &origin.destination, Protocols::Http1).await.map_err(
            |problem| anyhow!(problem.message.replace("upstream.caFiles", "--server-ca")),
        )?;
        exchange(stream, request).await
    }
}

/// The path of the API that has these segments.
pub fn path(segments: &[&str]) -> String {
    segments.iter().fold("/v1".to_owned(), |path, segment| format!("{path}/{}", escape(segment)))
}

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> Result<Value> {
    let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(driver);
    let response = sender
        .send_request(request)
        .await
        .context("the host did not answer, so a change may or may not have been made")?;
    let (status, body) = (response.status(), response.into_body().collect().await?.to_bytes());
    let json: Value = if body.is_empty() {
        Value::Null
    } else {
        serde_json::from_slice(&body)
            .with_context(|| format!("the answer, a {status}, is not from outbound's API"))?
    };
    if !status.is_success() {
        bail!("{}", json["error"]["message"].as_str().unwrap_or(status.as_str()));
    }
    Ok(json)
}
