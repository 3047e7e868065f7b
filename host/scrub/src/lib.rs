//! Masks the echoes of secrets in what an origin sends.
//!
//! Each byte of an echo becomes `*`, so lengths and offsets stay true. What holds no echo passes as
//! it came, and nothing waits but bytes that may be the start of one.

mod encoded;
mod envelopes;
mod frames;
mod masker;
mod needles;
mod sieve;
mod transcode;

use std::io;
use std::sync::Arc;

use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, SEC_WEBSOCKET_EXTENSIONS,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body::Body as _;
use outbound_message::{Body, Code, Coding, Problem, Response, framing};
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::envelopes::Envelopes;
pub use self::frames::Frames;
pub use self::masker::Masker;
pub use self::needles::Needles;
use self::sieve::Sieved;
pub use self::sieve::{Output, Sieve};

/// The values to look for in one exchange.
#[derive(Clone)]
pub struct Scrubber {
    values: Arc<[Arc<Needles>]>,
    source: Option<Arc<Source>>,
}

/// Gives the values as they are now.
type Source = dyn Fn() -> Arc<[Arc<Needles>]> + Send + Sync;

/// Takes out of a request the offers of encodings that could not be looked into.
pub fn narrow_offers(headers: &mut HeaderMap) {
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
    pub fn new(values: impl IntoIterator<Item = Arc<Needles>>) -> Self {
        Self { values: values.into_iter().collect(), source: None }
    }

    /// A stream asks `source` again whenever it has had to wait, as it can outlast a value.
    pub fn following(source: impl Fn() -> Arc<[Arc<Needles>]> + Send + Sync + 'static) -> Self {
        Self { values: source(), source: Some(Arc::new(source)) }
    }

    fn renewed(&mut self) -> &Self {
        if let Some(source) = &self.source {
            self.values = source();
        }
        self
    }

    /// `text` masked, unless it holds no echo.
    pub fn mask(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut masked = None;
        for found in self.needles().flat_map(|needle| needle.find_in(text)) {
            masked.get_or_insert_with(|| text.to_vec())[found].fill(b'*');
        }
        masked
    }

    /// Masks values, and drops a header whose name holds an echo.
    pub fn clean_headers(&self, headers: &mut HeaderMap) {
        let tells =
            |name: &&HeaderName| self.values.iter().any(|value| value.is_in_name(name.as_str()));
        while let Some(name) = headers.keys().find(tells).cloned() {
            headers.remove(name);
        }
        for (_, value) in headers.iter_mut().filter(|(name, _)| *name != CONTENT_LENGTH) {
            if let Some(masked) = self.mask(value.as_bytes()) {
                *value =
                    HeaderValue::try_from(masked).expect("a star may stand anywhere in a value");
            }
        }
    }

    /// The response with its headers, body and trailers masked. What follows a 101 is for
    /// [`copy_frames`](Self::copy_frames).
    pub async fn clean(&self, response: Response) -> Result<Response, Problem> {
        let (mut head, mut body) = response.into_parts();
        self.clean_headers(&mut head.headers);
        if head.status == StatusCode::SWITCHING_PROTOCOLS
            && head.headers.contains_key(SEC_WEBSOCKET_EXTENSIONS)
        {
            return Err(unreadable("it uses a WebSocket extension that was not offered"));
        }
        if body.is_end_stream() {
            return Ok(Response::from_parts(head, body));
        }
        let coding = Coding::of(head.headers.get_all(CONTENT_ENCODING)).map_err(unreadable)?;
        let body = match (coding, Envelopes::of(self, &mut head.headers).map_err(unreadable)?) {
            (Some(_), Some(envelopes)) if !envelopes.keeps_length() => {
                return Err(unreadable("its messages are compressed inside another encoding"));
            }
            (Some(coding), _) => {
                Box::pin(encoded::clean(self, coding, &mut head.headers, body)).await?
            }
            (None, Some(envelopes)) => self.sieve(body, envelopes),
            (None, None) => match body.only_chunk() {
                Some(chunk) => {
                    self.mask(chunk).into_iter().for_each(|masked| *chunk = masked.into());
                    body
                }
                None => self.sieve(body, Masker::new(self)),
            },
        };
        Ok(Response::from_parts(head, body))
    }

    /// Copies a WebSocket's frames from its origin, masked, until that side ends.
    pub async fn copy_frames(
        &self,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        sieve::copy(Frames::new(self), self.clone(), from, to).await
    }

    fn sieve(&self, body: Body, sieve: impl Sieve + Send + Unpin + 'static) -> Body {
        Body::stream(Sieved::new(body, sieve, self.clone()))
    }

    fn needles(&self) -> impl Iterator<Item = &needles::Needle> {
        self.values.iter().flat_map(|value| value.iter())
    }
}

fn is_of_type(headers: &HeaderMap, start: &str) -> bool {
    let found = headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..start.len()));
    found.is_some_and(|found| found.eq_ignore_ascii_case(start.as_bytes()))
}

fn unreadable(why: impl std::fmt::Display) -> Problem {
    Code::Unscrubbable.because(format_args!(
        "the origin answered, but its response cannot be searched for secrets, so it is withheld: {why}"
    ))
}
