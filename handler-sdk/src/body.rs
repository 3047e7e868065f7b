use crate::bindings::outbound::handler::http;
use crate::{Error, Headers, Result};

/// A stream of bytes. Moved from one message to another unread, it never enters Wasm and keeps its
/// `content-encoding`.
#[derive(Debug)]
pub struct Body(pub(crate) http::Body);

/// Feeds a body. Dropped without [`finish`](Self::finish), it cuts the stream off.
#[derive(Debug)]
pub struct Writer(http::Writer);

impl Body {
    /// A body that yields what is written to the writer.
    pub fn pipe() -> (Self, Writer) {
        let (body, writer) = http::Body::pipe();
        (Self(body), Writer(writer))
    }

    /// The next chunk, decoded from gzip, deflate, br or zstd; `None` at the end.
    pub fn read(&mut self) -> Result<Option<Vec<u8>>> {
        self.0.read()
    }

    /// The rest of the body, decoded. Fails if that is more than `limit` bytes.
    pub fn read_to_end(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.read()? {
            if chunk.len() > limit - bytes.len() {
                return Err(Error::new(
                    "body-too-large",
                    format!("the body has more than {limit} bytes"),
                ));
            }
            bytes.extend(chunk);
        }
        Ok(bytes)
    }

    /// The trailers, once the body has been read to its end.
    pub fn trailers(&self) -> Headers {
        self.0.trailers()
    }
}

impl<T: AsRef<[u8]>> From<T> for Body {
    fn from(bytes: T) -> Self {
        Self(http::Body::new(bytes.as_ref()))
    }
}

impl Writer {
    /// Waits while the reader is behind. Fails once it has gone.
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.0.write(bytes.as_ref())
    }

    /// Ends the body.
    pub fn finish(self) -> Result<()> {
        self.finish_with_trailers(&[])
    }

    /// Ends the body with trailers. Over HTTP/1.1 the message's `trailer` header must name them.
    pub fn finish_with_trailers(self, trailers: &[(String, Vec<u8>)]) -> Result<()> {
        http::Writer::finish(self.0, trailers)
    }
}
