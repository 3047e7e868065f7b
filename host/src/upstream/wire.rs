//! Writes a request in the origin's version of HTTP, and takes that version out of its response.

use http::header::HOST;
use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Method, StatusCode, Uri, Version};
use outbound_message::{Body, Code, Interims, Origin, Problem, Request, Response, framing};

/// What a request was besides the message that is written.
pub(super) struct Envelope {
    origin: Origin,
    websocket: bool,
    pub interims: Option<Interims>,
    /// In HTTP/2 it travels in the URI.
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
        method, origin, target, mut headers, extensions, body, websocket, interims, ..
    } = request;
    if method == Method::CONNECT {
        return Err(Code::NotHttp.because(
            "a handler cannot make a request into a CONNECT, as no handler could see into its tunnel",
        ));
    }
    framing::correct_length(&mut headers, &body);
    let mut host = None;
    if form == Form::Http2 {
        host = headers.remove(HOST);
        framing::state_length(&mut headers, &body);
    } else if websocket {
        framing::name_websocket(&mut headers);
    }
    let uri = match form {
        Form::Origin => Uri::from(target),
        Form::Absolute | Form::Http2 => absolute_uri(&origin, host.as_ref(), target)?,
    };
    let mut message = http::Request::new(body);
    *message.version_mut() = if form == Form::Http2 { Version::HTTP_2 } else { Version::HTTP_11 };
    (*message.method_mut(), *message.uri_mut()) = (method, uri);
    (*message.headers_mut(), *message.extensions_mut()) = (headers, extensions);
    Ok((message, Envelope { origin, websocket, interims, host }))
}

impl Envelope {
    pub(super) fn incoming(self, mut response: Response) -> Result<Response, Problem> {
        let bad = |why| Code::Upstream.because(format_args!("the origin's response {why}"));
        if response.status() == StatusCode::SWITCHING_PROTOCOLS
            && !(self.websocket && framing::names_websocket(response.headers()))
        {
            return Err(bad("switches to a protocol that was not asked for"));
        }
        framing::strip_connection_headers(response.headers_mut()).map_err(bad)?;
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }

    /// The request again, from an HTTP/2 message that was not sent.
    pub(super) fn restore(self, message: http::Request<Body>) -> Request {
        let (mut head, body) = message.into_parts();
        head.headers.extend(self.host.map(|host| (HOST, host)));
        Request {
            method: head.method,
            origin: self.origin,
            target: head.uri.into_parts().path_and_query.unwrap_or(PathAndQuery::from_static("/")),
            headers: head.headers,
            extensions: head.extensions,
            body,
            websocket: self.websocket,
            action: None,
            interims: self.interims,
            injections: Vec::new(),
        }
    }
}

fn absolute_uri(
    origin: &Origin,
    host: Option<&HeaderValue>,
    target: PathAndQuery,
) -> Result<Uri, Problem> {
    // A name that the client sent in Unicode is no valid `:authority`.
    let as_sent = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let uri = match as_sent {
        Some(authority) => Uri::builder().authority(authority),
        None => Uri::builder().authority(origin.authority()),
    };
    uri.scheme(origin.scheme())
        .path_and_query(target)
        .build()
        .map_err(|_| Code::BadRequest.because("the URL cannot be written whole"))
}
