//! Replaces the signature on each chunk of an `aws-chunked` body, and on its trailer. No length changes.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use aws_sigv4::sign::v4::calculate_signature;
use bytes::{Bytes, BytesMut};
use http_body::{Frame, SizeHint};
use outbound_budget::{Memory, Reservation};
use outbound_common::crypto::sha256;
use outbound_message::{Body, BodyError, PolledFrame};

/// A chunk is buffered, because its signature comes before it. Clients send chunks of about 100 KiB.
const MAX_CHUNK: usize = 16 << 20;
const MAX_LINES: usize = 16 << 10;
const SIGNATURE_LENGTH: usize = 64;
const MALFORMED: &str = "the signed chunks of the body are malformed, or one is over 16 MiB";

/// Each signature covers the one before it, starting with the request's.
pub(super) struct SignatureChain {
    pub key: Vec<u8>,
    /// The time and the credential scope, on two lines.
    pub scope: String,
    pub last: String,
}

impl SignatureChain {
    pub fn sign(self, body: Body) -> Body {
        let memory = Memory::current().buffer();
        Body::stream(SignedChunks {
            body,
            chain: self,
            input: BytesMut::new(),
            memory,
            is_in_trailer: false,
        })
    }

    fn next(&mut self, kind: &str, hashes: &str) -> &[u8] {
        let text = format!("AWS4-HMAC-SHA256-{kind}\n{}\n{}\n{hashes}", self.scope, self.last);
        self.last = calculate_signature(&self.key, text.as_bytes());
        self.last.as_bytes()
    }
}

struct SignedChunks {
    body: Body,
    chain: SignatureChain,
    input: BytesMut,
    memory: Reservation,
    /// Whether the last chunk, which is empty, has passed.
    is_in_trailer: bool,
}

impl SignedChunks {
    /// Returns `None` until `input` has an entire chunk: `SIZE;chunk-signature=HEX`, CRLF, the data, CRLF.
    fn take_chunk(&mut self) -> Result<Option<Bytes>, BodyError> {
        let Some(end) = memchr::memmem::find(&self.input, b"\r\n") else {
            return if self.input.len() > MAX_LINES { Err(MALFORMED.into()) } else { Ok(None) };
        };
        let line = str::from_utf8(&self.input[..end]).ok();
        let size = line
            .and_then(|line| line.split_once(";chunk-signature="))
            .filter(|(_, signature)| signature.len() == SIGNATURE_LENGTH)
            .and_then(|(size, _)| usize::from_str_radix(size, 16).ok())
            .filter(|size| *size <= MAX_CHUNK)
            .ok_or(MALFORMED)?;
        let (data, length) =
            (end + 2..end + 2 + size, end + 2 + size + if size == 0 { 0 } else { 2 });
        if self.input.len() < length {
            return Ok(None);
        }
        let mut chunk = self.input.split_to(length);
        let hashes = format!("{}\n{}", sha256(""), sha256(&chunk[data]));
        chunk[end - SIGNATURE_LENGTH..end].copy_from_slice(self.chain.next("PAYLOAD", &hashes));
        self.is_in_trailer = size == 0;
        Ok(Some(chunk.freeze()))
    }

    /// Takes all that follows the last chunk: an empty line, or fields that end with their signature.
    fn take_trailer(&mut self) -> Result<Bytes, BodyError> {
        const NAME: &[u8] = b"x-amz-trailer-signature:";
        let mut trailer = self.input.split();
        if let Some(at) = memchr::memmem::find(&trailer, NAME) {
            let lines = str::from_utf8(&trailer[..at])?.lines();
            let mut fields: Vec<_> = lines
                .filter_map(|line| line.split_once(':'))
                .map(|(name, value)| format!("{}:{}\n", name.to_ascii_lowercase(), value.trim()))
                .collect();
            fields.sort();
            let signature =
                trailer[at + NAME.len()..].get_mut(..SIGNATURE_LENGTH).ok_or(MALFORMED)?;
            signature.copy_from_slice(self.chain.next("TRAILER", &sha256(fields.concat())));
        }
        Ok(trailer.freeze())
    }
}

impl http_body::Body for SignedChunks {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        while !self.is_end_stream() {
            let signed = match (self.is_in_trailer, self.body.is_end_stream()) {
                (false, _) => self.take_chunk()?,
                (true, true) => Some(self.take_trailer()?),
                (true, false) => None,
            };
            if let Some(signed) = signed {
                return Poll::Ready(Some(Ok(Frame::data(signed))));
            } else if self.body.is_end_stream()
                || self.is_in_trailer && self.input.len() > MAX_LINES
            {
                return Poll::Ready(Some(Err(MALFORMED.into())));
            }
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
            let chunk = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
            let length = self.input.len() + chunk.len();
            self.memory.try_resize(length).map_err(std::io::Error::from)?;
            self.input.extend_from_slice(&chunk);
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.input.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.body.size_hint().exact();
        rest.map(|rest| SizeHint::with_exact(rest + self.input.len() as u64)).unwrap_or_default()
    }
}
