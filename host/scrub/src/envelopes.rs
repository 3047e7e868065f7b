//! Masks the messages of gRPC, gRPC-Web and Connect: a byte of flags, four of length, and a payload
//! that may be compressed by itself.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use outbound_budget::{Memory, Reservation};
use outbound_message::Coding;

use crate::sieve::{Output, Sieve};
use crate::{Masker, Scrubber, is_of_type};

const HEADER: usize = 5;
const COMPRESSED: u8 = 0x01;
/// With those that mark the last message in Connect and in gRPC-Web.
const KNOWN_FLAGS: u8 = COMPRESSED | 0x02 | 0x80;
/// A compressed message is held whole. This bounds it before and after decoding, at sixteen times
/// what gRPC's clients take by default.
const MAX_MESSAGE: usize = 64 << 20;

pub struct Envelopes {
    scrubber: Scrubber,
    masker: Masker,
    coding: Option<Coding>,
    /// The header that is being read, and the payload too if it is compressed.
    start: BytesMut,
    /// For a compressed message in `start`.
    memory: Option<Reservation>,
    /// What is left of a payload that streams.
    left: u64,
}

impl Envelopes {
    pub fn new(scrubber: &Scrubber, coding: Option<Coding>) -> Self {
        let (scrubber, masker) = (scrubber.clone(), Masker::new(scrubber));
        Self { scrubber, masker, coding, start: BytesMut::new(), memory: None, left: 0 }
    }

    /// None unless a response with these headers is made of such messages.
    pub(crate) fn of(scrubber: &Scrubber, headers: &mut HeaderMap) -> io::Result<Option<Self>> {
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

    /// Moves bytes from `chunk` to `start` until that has `length`, and says whether it has.
    fn fill(&mut self, chunk: &mut Bytes, length: usize) -> bool {
        let wanted = length.saturating_sub(self.start.len());
        self.start.extend_from_slice(&chunk.split_to(wanted.min(chunk.len())));
        self.start.len() >= length
    }

    /// The message as it came, or, if it holds an echo, masked and no longer compressed.
    fn inspect(
        &self,
        message: Bytes,
        coding: Coding,
        mut memory: Reservation,
    ) -> io::Result<Bytes> {
        let (mut decoder, mut plain) = (coding.decoder(), Vec::new());
        decoder.push(message.slice(HEADER..));
        while let Some(chunk) = decoder.pull()? {
            // With an echo there are two copies.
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
        memory.force(rewritten.len());
        Ok(Memory::attach(rewritten.into(), memory))
    }
}

fn check_size(size: usize) -> io::Result<()> {
    match size <= MAX_MESSAGE {
        true => Ok(()),
        false => Err(io::Error::other("a compressed message is too large to search")),
    }
}

impl Sieve for Envelopes {
    fn feed(&mut self, mut chunk: Bytes, output: &mut Output) -> io::Result<()> {
        while !chunk.is_empty() {
            self.feed_some(&mut chunk, output)?;
        }
        Ok(())
    }

    /// Up to the end of one compressed message, as a chunk can hold gigabytes in such.
    fn feed_some(&mut self, chunk: &mut Bytes, output: &mut Output) -> io::Result<()> {
        while !chunk.is_empty() {
            if self.left == 0 {
                // What is not framed as its type says is one text to its end.
                if self.start.is_empty() && chunk[0] & !KNOWN_FLAGS != 0 {
                    self.left = u64::MAX;
                    continue;
                } else if !self.fill(chunk, HEADER) {
                    break;
                }
                let length = bytes::Buf::get_u32(&mut &self.start[1..]);
                if let Some(coding) = self.coding.filter(|_| self.start[0] & COMPRESSED != 0) {
                    check_size(length as usize)?;
                    let whole = HEADER + length as usize;
                    let mut memory =
                        self.memory.take().unwrap_or_else(|| Memory::current().buffer());
                    memory.try_resize(whole.min(self.start.len() + chunk.len()))?;
                    if self.fill(chunk, whole) {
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

    fn renew(&mut self, scrubber: &Scrubber) {
        self.scrubber = scrubber.clone();
        self.masker.renew(scrubber);
    }

    fn could_relent(&self) -> bool {
        self.masker.could_relent()
    }

    fn relent(&mut self, output: &mut Output) {
        self.masker.relent(output);
    }

    fn finish(&mut self, output: &mut Output) -> io::Result<()> {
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
