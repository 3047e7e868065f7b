//! The start of a request's body, as an approver sees it.

use std::io;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use outbound_message::{Coding, Request};

const MAX_DECODED: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct ShownBody {
    pub start: Vec<u8>,
    pub is_decoded: bool,
    pub is_cut: bool,
}

impl ShownBody {
    /// A body that cannot be decoded is shown as it was sent.
    pub fn of(request: &Request) -> Self {
        let Some(held) = &request.body.summary else { return Self::default() };
        let is_cut = held.length > held.start.len() as u64;
        let coding = Coding::of(request.headers.get_all(CONTENT_ENCODING)).ok().flatten();
        let decoded = coding.and_then(|coding| Self::decode(coding, &held.start, is_cut).ok());
        decoded.unwrap_or_else(|| Self { start: held.start.clone(), is_decoded: false, is_cut })
    }

    fn decode(coding: Coding, encoded: &[u8], is_cut: bool) -> io::Result<Self> {
        let (mut decoder, mut start) = (coding.decoder(), Vec::new());
        decoder.push(Bytes::copy_from_slice(encoded));
        while start.len() <= MAX_DECODED
            && let Some(chunk) = decoder.pull()?
        {
            start.extend_from_slice(&chunk);
        }
        let is_cut = is_cut || start.len() > MAX_DECODED;
        if !is_cut {
            decoder.finish()?;
        }
        start.truncate(MAX_DECODED);
        Ok(Self { start, is_decoded: true, is_cut })
    }
}
