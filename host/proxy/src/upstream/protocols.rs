//! Chooses the HTTP versions that a request may use to reach its origin.

use outbound_message::{Request, framing};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Protocols {
    Http1,
    /// HTTP/1.1 that needs a `CONNECT` tunnel through a parent proxy, which could not forward it.
    Http1EndToEnd,
    Http2,
    /// The origin chooses with ALPN.
    Either,
}

impl Protocols {
    pub(crate) fn for_request(request: &Request) -> Self {
        match request.origin.tls {
            _ if request.upgrade.is_some() => Self::Http1EndToEnd,
            true => Self::Either,
            // Without TLS there is no ALPN. gRPC needs HTTP/2, and HTTP/1.1 is safer for everything else.
            false if framing::is_grpc(&request.headers) => Self::Http2,
            // A parent proxy would echo its own credentials in the response to TRACE.
            false
                if request.target == "*"
                    || request.method.as_str().eq_ignore_ascii_case("TRACE") =>
            {
                Self::Http1EndToEnd
            }
            false => Self::Http1,
        }
    }

    pub(super) fn has_http2(self) -> bool {
        matches!(self, Self::Http2 | Self::Either)
    }
}
