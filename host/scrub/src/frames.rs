//! Masks the messages of a WebSocket (RFC 6455), across their fragments. Frames keep their shape,
//! and it is for the client to judge them.

use std::collections::VecDeque;
use std::io;

use bytes::{Bytes, BytesMut};

use crate::sieve::{Output, Sieve};
use crate::{Masker, Scrubber};

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;
/// Only an extension gives them a meaning, and none was agreed.
const RESERVED: u8 = 0x70;
const MAX_CONTROL: u64 = 125;
/// Frames that can wait behind the start of an echo: enough for the longest, a byte in each.
const MAX_ASIDES: usize = 128 * 1024;

pub struct Frames {
    scrubber: Scrubber,
    /// Sees the payloads of data frames.
    masker: Masker,
    /// The header that is being read, and the payload too if it is of a control frame.
    start: BytesMut,
    /// Of a data frame: what is left of its payload, and whether that ends its message.
    payload: Option<(u64, bool)>,
    /// All else, each with the number of payload bytes that come before it.
    asides: VecDeque<(u64, Bytes)>,
    fed: u64,
    passed: u64,
}

impl Frames {
    pub fn new(scrubber: &Scrubber) -> Self {
        Self {
            scrubber: scrubber.clone(),
            masker: Masker::new(scrubber),
            start: BytesMut::new(),
            payload: None,
            asides: VecDeque::new(),
            fed: 0,
            passed: 0,
        }
    }

    /// Moves bytes from `chunk` to `start`, and acts on it once it is whole.
    fn read_start(&mut self, chunk: &mut Bytes) {
        loop {
            let (header, length) = measure(&self.start);
            let is_control = self.start.first().is_some_and(|first| first & CONTROL != 0);
            let is_malformed = self.start.first().is_some_and(|first| first & RESERVED != 0)
                || is_control && length > Some(MAX_CONTROL);
            // All that follows is then one text.
            if is_malformed {
                *chunk = [&self.start.split(), &**chunk].concat().into();
                self.payload = Some((u64::MAX, false));
                return;
            }
            let wanted = match length {
                Some(length) if is_control => header + length as usize,
                _ => header,
            };
            if let Some(length) = length.filter(|_| self.start.len() == wanted) {
                let mut start = self.start.split();
                if !is_control {
                    self.payload = Some((length, start[0] & FINAL != 0));
                } else if let Some(masked) = self.scrubber.mask(&start[header..]) {
                    start[header..].copy_from_slice(&masked);
                }
                self.asides.push_back((self.fed, start.freeze()));
                return;
            } else if chunk.is_empty() {
                return;
            }
            self.start
                .extend_from_slice(&chunk.split_to(chunk.len().min(wanted - self.start.len())));
        }
    }

    /// Passes on masked payload, with the asides in their places.
    fn pass(&mut self, mut payload: Bytes, output: &mut Output) {
        let end = self.passed + payload.len() as u64;
        while let Some((at, aside)) = self.asides.pop_front_if(|(at, _)| *at <= end) {
            output.push(payload.split_to((at - self.passed) as usize));
            output.push(aside);
            self.passed = at;
        }
        output.push(payload);
        self.passed = end;
    }
}

/// The length of a header that starts so, as far as that tells; and once it is whole, its payload's.
fn measure(start: &[u8]) -> (usize, Option<u64>) {
    let Some(&second) = start.get(1) else { return (2, None) };
    let extended = match second & 0x7f {
        126 => 2,
        127 => 8,
        _ => 0,
    };
    let header = 2 + extended + if second & 0x80 == 0 { 0 } else { 4 };
    let length = || match extended {
        0 => u64::from(second & 0x7f),
        _ => start[2..2 + extended].iter().fold(0, |length, &byte| length << 8 | u64::from(byte)),
    };
    (header, (start.len() >= header).then(length))
}

impl Sieve for Frames {
    fn feed(&mut self, mut chunk: Bytes, output: &mut Output) -> io::Result<()> {
        while !chunk.is_empty() {
            if self.payload.is_none() {
                self.read_start(&mut chunk);
            }
            let mut masked = Bytes::new();
            if let Some((left, is_final)) = self.payload.take() {
                let count = left.min(chunk.len() as u64);
                self.fed += count;
                masked = self.masker.mask(chunk.split_to(count as usize));
                if count < left {
                    self.payload = Some((left - count, is_final));
                } else if is_final {
                    self.pass(masked, output);
                    masked = self.masker.end();
                }
            }
            self.pass(masked, output);
            if self.asides.len() > MAX_ASIDES {
                return Err(io::Error::other("a message has too many empty fragments"));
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
        let held = self.masker.release();
        self.pass(held, output);
    }

    fn finish(&mut self, _: &mut Output) -> io::Result<()> {
        Ok(())
    }
}
