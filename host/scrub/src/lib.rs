//! Masks secrets that an origin sends back in its responses.
//!
//! A secret becomes its placeholder where that is possible. Otherwise each of its bytes becomes `*`,
//! so lengths and offsets do not change. Other data is forwarded unchanged, and bytes are held back
//! only if a secret may follow.

mod encoded;
mod filter;
mod grpc;
mod masker;
mod patterns;
mod restore;
mod transcode;
mod websocket;

use std::io;
use std::sync::Arc;

use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, SEC_WEBSOCKET_EXTENSIONS,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body::Body as _;
use outbound_message::{Body, Code, Coding, Problem, Response, framing};
use tokio::io::{AsyncRead, AsyncWrite};

use self::filter::FilteredBody;
pub use self::filter::{FilterOutput, StreamFilter};
pub use self::grpc::GrpcMasker;
pub use self::masker::Masker;
pub use self::patterns::SecretPatterns;
pub use self::restore::Restorer;
pub use self::websocket::WebSocketMasker;

/// The secrets to search for in one response.
#[derive(Clone)]
pub struct Scrubber {
    values: Arc<[Arc<SecretPatterns>]>,
    source: Option<Arc<SecretSource>>,
    placeholders: Arc<[(Arc<SecretPatterns>, String)]>,
}

/// Returns the current secrets.
type SecretSource = dyn Fn() -> Arc<[Arc<SecretPatterns>]> + Send + Sync;

/// Removes from a request the accepted encodings and WebSocket extensions that the scrubber cannot
/// decode.
pub fn restrict_encodings(headers: &mut HeaderMap) {
    const OFFERS: [HeaderName; 3] = [
        ACCEPT_ENCODING,
        HeaderName::from_static("grpc-accept-encoding"),
        HeaderName::from_static("connect-accept-encoding"),
    ];
    let is_readable = |offer: &&[u8]| {
        let name = offer.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
        name.is_empty() || name.eq_ignore_ascii_case(b"identity") || Coding::named(name).is_some()
    };
    for name in OFFERS {
        if !framing::tokens(headers, name.clone()).all(|offer| is_readable(&offer)) {
            let kept: Vec<_> = framing::tokens(headers, name.clone()).filter(is_readable).collect();
            let kept =
                HeaderValue::try_from(kept.join(&b", "[..])).ok().filter(|kept| !kept.is_empty());
            headers.insert(name, kept.unwrap_or(HeaderValue::from_static("identity")));
        }
    }
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
}

impl Scrubber {
    pub fn new(values: impl IntoIterator<Item = Arc<SecretPatterns>>) -> Self {
        Self { values: values.into_iter().collect(), source: None, placeholders: Arc::default() }
    }

    /// A stream can outlive a secret's value, so it calls `source` again each time it has waited
    /// for data.
    pub fn with_source(
        source: impl Fn() -> Arc<[Arc<SecretPatterns>]> + Send + Sync + 'static,
    ) -> Self {
        Self { values: source(), source: Some(Arc::new(source)), placeholders: Arc::default() }
    }

    /// Gives some of the values a placeholder, which replaces them in headers and bodies.
    #[must_use]
    pub fn with_placeholders(self, placeholders: Vec<(Arc<SecretPatterns>, String)>) -> Self {
        Self { placeholders: placeholders.into(), ..self }
    }

    fn refresh(&mut self) -> &Self {
        if let Some(source) = &self.source {
            self.values = source();
        }
        self
    }

    /// Returns a masked copy of `text`, or `None` if it contains no secret.
    pub fn mask(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut masked = None;
        for found in self.patterns().flat_map(|pattern| pattern.find_in(text)) {
            masked.get_or_insert_with(|| text.to_vec())[found].fill(b'*');
        }
        masked
    }

    /// Masks header values, and removes any header whose name contains a secret.
    pub fn mask_headers(&self, headers: &mut HeaderMap) {
        let has_secret =
            |name: &&HeaderName| self.values.iter().any(|value| value.is_in_name(name.as_str()));
        while let Some(name) = headers.keys().find(has_secret).cloned() {
            headers.remove(name);
        }
        for (_, value) in headers.iter_mut().filter(|(name, _)| *name != CONTENT_LENGTH) {
            if let Some(masked) = self.mask(value.as_bytes()) {
                let restored = self.restore(value.as_bytes());
                let text = restored.map_or(masked, |text| self.mask(&text).unwrap_or(text));
                *value = HeaderValue::try_from(text)
                    .expect("`*` and placeholders are valid anywhere in a header value");
            }
        }
    }

    /// Masks the response's headers, body and trailers. After a 101 response, use
    /// [`copy_frames`](Self::copy_frames).
    pub async fn mask_response(&self, response: Response) -> Result<Response, Problem> {
        let (mut head, body) = response.into_parts();
        self.mask_headers(&mut head.headers);
        if head.status == StatusCode::SWITCHING_PROTOCOLS
            && head.headers.contains_key(SEC_WEBSOCKET_EXTENSIONS)
        {
            return Err(unscrubbable("it uses a WebSocket extension that was not offered"));
        }
        if body.is_end_stream() {
            return Ok(Response::from_parts(head, body));
        }
        let coding = Coding::of(head.headers.get_all(CONTENT_ENCODING)).map_err(unscrubbable)?;
        let body =
            match (coding, GrpcMasker::for_headers(self, &mut head.headers).map_err(unscrubbable)?)
            {
                (Some(_), Some(grpc)) if !grpc.keeps_length() => {
                    return Err(unscrubbable(
                        "its messages are compressed inside another encoding",
                    ));
                }
                (Some(coding), _) => {
                    Box::pin(encoded::mask_body(self, coding, &mut head.headers, body)).await?
                }
                (None, Some(grpc)) => self.filter_body(body, grpc),
                (None, None) => self.mask_body(self.restore_body(&mut head.headers, body).await),
            };
        Ok(Response::from_parts(head, body))
    }

    /// Copies and masks WebSocket frames from the origin until the origin closes its side.
    pub async fn copy_frames(
        &self,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        filter::copy(WebSocketMasker::new(self), self.clone(), from, to).await
    }

    /// Like [`copy_frames`](Self::copy_frames), after a switch to a protocol other than WebSocket.
    pub async fn copy_bytes(
        &self,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        filter::copy(Masker::new(self), self.clone(), from, to).await
    }

    fn mask_body(&self, mut body: Body) -> Body {
        match body.only_chunk() {
            Some(chunk) => {
                self.mask(chunk).into_iter().for_each(|masked| *chunk = masked.into());
                body
            }
            None => self.filter_body(body, Masker::new(self)),
        }
    }

    fn filter_body(&self, body: Body, filter: impl StreamFilter + Send + Unpin + 'static) -> Body {
        Body::stream(FilteredBody::new(body, filter, self.clone()))
    }

    fn patterns(&self) -> impl Iterator<Item = &patterns::Pattern> {
        self.values.iter().flat_map(|value| value.iter())
    }
}

fn is_of_type(headers: &HeaderMap, start: &str) -> bool {
    let found = headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..start.len()));
    found.is_some_and(|found| found.eq_ignore_ascii_case(start.as_bytes()))
}

fn unscrubbable(why: impl std::fmt::Display) -> Problem {
    Code::UnscrubbableResponse.because(format_args!(
        "the origin answered, but its response cannot be searched for secrets, so it is withheld: {why}"
    ))
}
