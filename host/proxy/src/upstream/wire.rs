//! Converts requests to the origin's HTTP version, and responses back to a version-neutral form.

use std::task::{Context, Poll, ready};

use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Method, StatusCode, Uri, Version};
use outbound_http1::{BufferedStream, Error, Parsed, Parser};
use outbound_message::{Body, Code, Interims, Origin, Problem, Request, Response, framing};

use super::Stream;

/// The parts of a request that are not in the outgoing HTTP message.
pub(super) struct Envelope {
    origin: Origin,
    upgrade: Option<HeaderValue>,
    pub interims: Option<Interims>,
    /// The `Host` header, which HTTP/2 carries in the URI instead.
    host: Option<HeaderValue>,
}

/// How a request names its target.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Origin,
    /// HTTP/1.1 to a parent proxy.
    Absolute,
    Http2,
}

pub(super) fn outgoing(
    request: Request,
    form: Form,
) -> Result<(http::Request<Body>, Envelope), Problem> {
    let Request {
        method, origin, target, mut headers, extensions, body, upgrade, interims, ..
    } = request;
    if method == Method::CONNECT {
        return Err(Code::NotHttp.because(
            "a handler cannot make a request into a CONNECT, as no handler could see into its tunnel",
        ));
    }
    framing::correct_content_length(&mut headers, &body);
    let mut host = None;
    if form == Form::Http2 {
        host = headers.remove(HOST);
        framing::add_content_length(&mut headers, &body);
    } else if let Some(protocol) = &upgrade {
        framing::set_upgrade(&mut headers, protocol.clone());
    }
    let uri = match form {
        Form::Origin => Uri::from(target),
        Form::Absolute | Form::Http2 => absolute_uri(&origin, host.as_ref(), target)?,
    };
    let mut message = http::Request::new(body);
    *message.version_mut() = if form == Form::Http2 { Version::HTTP_2 } else { Version::HTTP_11 };
    (*message.method_mut(), *message.uri_mut()) = (method, uri);
    (*message.headers_mut(), *message.extensions_mut()) = (headers, extensions);
    Ok((message, Envelope { origin, upgrade, interims, host }))
}

impl Envelope {
    pub(super) fn incoming(self, mut response: Response) -> Result<Response, Problem> {
        let bad = |why| Code::UpstreamError.because(format_args!("the origin's response {why}"));
        let is_as_asked = |headers| {
            let protocols = self.upgrade.as_ref().zip(framing::upgrade(headers));
            protocols
                .is_some_and(|(asked, used)| asked.as_bytes().eq_ignore_ascii_case(used.as_bytes()))
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS && !is_as_asked(response.headers())
        {
            return Err(bad("switches to a protocol that was not asked for"));
        }
        framing::strip_connection_headers(response.headers_mut()).map_err(bad)?;
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }

    /// Rebuilds the request, to send it again.
    pub(super) fn restore(self, mut head: http::request::Parts, body: Body) -> Box<Request> {
        head.headers.remove(PROXY_AUTHORIZATION);
        head.headers.extend(self.host.map(|host| (HOST, host)));
        Box::new(Request {
            method: head.method,
            origin: self.origin,
            target: head.uri.into_parts().path_and_query.unwrap_or(PathAndQuery::from_static("/")),
            headers: head.headers,
            extensions: head.extensions,
            body,
            upgrade: self.upgrade,
            client: Default::default(),
            action: None,
            interims: self.interims,
            injections: Vec::new(),
        })
    }
}

fn absolute_uri(
    origin: &Origin,
    host: Option<&HeaderValue>,
    target: PathAndQuery,
) -> Result<Uri, Problem> {
    // A name that the client sent in Unicode is not a valid `:authority`.
    let as_sent = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let uri = match as_sent {
        Some(authority) => Uri::builder().authority(authority),
        None => Uri::builder().authority(origin.authority()),
    };
    uri.scheme(origin.scheme())
        .path_and_query(target)
        .build()
        .map_err(|_| Code::BadRequest.because("the request cannot be written as an absolute URL"))
}

/// Reads the head of the final HTTP/1 response, passing interim responses to `interims`.
pub(super) fn poll_http1_head(
    wire: &mut BufferedStream<Stream>,
    parser: &mut Parser,
    method: &Method,
    interims: Option<&Interims>,
    cx: &mut Context<'_>,
) -> Poll<Result<Parsed<http::Response<()>>, Error>> {
    loop {
        while !wire.input.is_empty()
            && let Some(parsed) = parser.response(&mut wire.input, method)?
        {
            let status = parsed.head.status();
            if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
                return Poll::Ready(Ok(parsed));
            } else if let Some(interims) = interims {
                interims.send(status, parsed.head.into_parts().0.headers);
            }
        }
        if !ready!(wire.poll_fill(false, cx))? {
            return Poll::Ready(Err(Error::Closed));
        }
    }
}
