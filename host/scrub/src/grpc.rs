//! Masks gRPC, gRPC-Web and Connect messages. Each has one byte of flags, four bytes of length, and
//! a payload that may be compressed.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use outbound_budget::{Memory, Reservation};
use outbound_message::Coding;

use crate::filter::{FilterOutput, StreamFilter};
use crate::{Masker, Scrubber, is_of_type};

const HEADER: usize = 5;
const COMPRESSED: u8 = 0x01;
/// Includes the flags that mark the last message in Connect and in gRPC-Web.
const KNOWN_FLAGS: u8 = COMPRESSED | 0x02 | 0x80;
/// A compressed message is buffered completely. This limits its size before and after decoding, to
/// sixteen times the default limit of gRPC clients.
const MAX_MESSAGE: usize = 64 << 20;

pub struct GrpcMasker {
    scrubber: Scrubber,
    masker: Masker,
    coding: Option<Coding>,
    /// The header that is being read, and the payload too if it is compressed.
    start: BytesMut,
    /// The reservation for a compressed message in `start`.
    memory: Option<Reservation>,
    /// The remaining bytes of an uncompressed payload.
    left: u64,
}

impl GrpcMasker {
    pub fn new(scrubber: &Scrubber, coding: Option<Coding>) -> Self {
        let (scrubber, masker) = (scrubber.clone(), Masker::new(scrubber));
        Self { scrubber, masker, coding, start: BytesMut::new(), memory: None, left: 0 }
    }

    /// Returns `None` unless the content type is gRPC, binary gRPC-Web or streaming Connect.
    pub(crate) fn for_headers(
        scrubber: &Scrubber,
        headers: &mut HeaderMap,
    ) -> io::Result<Option<Self>> {
        let coding = match () {
            () if is_of_type(headers, "application/grpc-web-text") => return Ok(None),
            () if is_of_type(headers, "application/grpc") => "grpc-encoding",
            () if is_of_type(headers, "application/connect+") => "connect-content-encoding",
            () => return Ok(None),
        };
        let coding = Coding::of(headers.get_all(coding))?;
        if coding.is_some() {
            headers.remove(CONTENT_LENGTH);
        }
        Ok(Some(Self::new(scrubber, coding)))
    }

    /// Moves bytes from `chunk` to `start`, up to a total of `length`. Returns whether `length` was
    /// reached.
    fn fill(&mut self, chunk: &mut Bytes, length: usize) -> bool {
        let wanted = length.saturating_sub(self.start.len());
        self.start.extend_from_slice(&chunk.split_to(wanted.min(chunk.len())));
        self.start.len() >= length
    }

    /// Returns the message unchanged or, if it contains a secret, masked and uncompressed.
    fn inspect(
        &self,
        message: Bytes,
        coding: Coding,
        mut memory: Reservation,
    ) -> io::Result<Bytes> {
        let (mut decoder, mut plain) = (coding.decoder(), Vec::new());
        decoder.push(message.slice(HEADER..));
        while let Some(chunk) = decoder.pull()? {
            // Masking a secret needs a second copy.
            memory.try_resize(message.len() + 2 * (plain.len() + chunk.len()))?;
            plain.extend_from_slice(&chunk);
            check_size(plain.len())?;
        }
        decoder.finish()?;
        let masked = self.scrubber.mask(&plain);
        let Some(payload) = masked.or_else(|| self.scrubber.mask(&message).map(|_| plain)) else {
            memory.shrink_to(message.len());
            return Ok(Memory::attach(message, memory));
        };
        let mut rewritten = vec![message[0] & !COMPRESSED];
        rewritten.put_u32(payload.len() as u32);
        rewritten.extend(payload);
        memory.force_resize(rewritten.len());
        Ok(Memory::attach(rewritten.into(), memory))
    }
}

fn check_size(size: usize) -> io::Result<()> {
    match size <= MAX_MESSAGE {
        true => Ok(()),
        false => Err(io::Error::other("a compressed message is too large to search")),
    }
}

impl StreamFilter for GrpcMasker {
    fn feed(&mut self, mut chunk: Bytes, output: &mut FilterOutput) -> io::Result<()> {
        while !chunk.is_empty() {
            self.feed_some(&mut chunk, output)?;
        }
        Ok(())
    }

    /// Stops after one compressed message, because the messages in one chunk can decode to
    /// gigabytes.
    fn feed_some(&mut self, chunk: &mut Bytes, output: &mut FilterOutput) -> io::Result<()> {
        while !chunk.is_empty() {
            if self.left == 0 {
                // If the framing is invalid, mask the rest of the body as plain bytes.
                if self.start.is_empty() && chunk[0] & !KNOWN_FLAGS != 0 {
                    self.left = u64::MAX;
                    continue;
                } else if !self.fill(chunk, HEADER) {
                    break;
                }
                let length = bytes::Buf::get_u32(&mut &self.start[1..]);
                if let Some(coding) = self.coding.filter(|_| self.start[0] & COMPRESSED != 0) {
                    check_size(length as usize)?;
                    let total = HEADER + length as usize;
                    let mut memory =
                        self.memory.take().unwrap_or_else(|| Memory::current().buffer());
                    memory.try_resize(total.min(self.start.len() + chunk.len()))?;
                    if self.fill(chunk, total) {
                        let message = std::mem::take(&mut self.start).freeze();
                        output.push(self.inspect(message, coding, memory)?);
                    } else {
                        self.memory = Some(memory);
                    }
                    break;
                }
                self.left = length.into();
                output.push(self.masker.mask(self.start.split().freeze()));
            }
            let count = self.left.min(chunk.len() as u64);
            self.left -= count;
            output.push(self.masker.mask(chunk.split_to(count as usize)));
            if self.left == 0 {
                output.push(self.masker.end());
            }
        }
        Ok(())
    }

    fn set_scrubber(&mut self, scrubber: &Scrubber) {
        self.scrubber = scrubber.clone();
        self.masker.set_scrubber(scrubber);
    }

    fn can_flush_held(&self) -> bool {
        self.masker.can_flush_held()
    }

    fn flush_held(&mut self, output: &mut FilterOutput) {
        self.masker.flush_held(output);
    }

    fn finish(&mut self, output: &mut FilterOutput) -> io::Result<()> {
        if self.start.len() >= HEADER {
            return Err(io::Error::other("a compressed message ends too soon"));
        }
        output.push(self.masker.end());
        output.push(self.start.split().freeze());
        Ok(())
    }

    fn keeps_length(&self) -> bool {
        self.coding.is_none()
    }
}
