//! Masks secrets in WebSocket messages (RFC 6455), even across fragments. Frame boundaries are
//! kept, and validating the frames is left to the client.

use std::collections::VecDeque;
use std::io;

use bytes::{Bytes, BytesMut};

use crate::filter::{FilterOutput, StreamFilter};
use crate::{Masker, Scrubber};

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;
/// Only extensions use these bits, and none was negotiated.
const RESERVED: u8 = 0x70;
const MAX_CONTROL: u64 = 125;
/// How many frames can wait behind a partial match: enough for the longest secret at one byte per
/// frame.
const MAX_QUEUED: usize = 128 * 1024;

pub struct WebSocketMasker {
    scrubber: Scrubber,
    /// Masks the payloads of data frames.
    masker: Masker,
    /// The header that is being read, and also the payload if it is a control frame.
    start: BytesMut,
    /// For the current data frame: the remaining payload length, and whether the frame ends its
    /// message.
    payload: Option<(u64, bool)>,
    /// Frame headers and control frames, each with the number of payload bytes that come before it.
    queued: VecDeque<(u64, Bytes)>,
    fed: u64,
    passed: u64,
}

impl WebSocketMasker {
    pub fn new(scrubber: &Scrubber) -> Self {
        Self {
            scrubber: scrubber.clone(),
            masker: Masker::new(scrubber),
            start: BytesMut::new(),
            payload: None,
            queued: VecDeque::new(),
            fed: 0,
            passed: 0,
        }
    }

    /// Moves bytes from `chunk` to `start`, and queues the header or control frame once it is
    /// complete.
    fn read_start(&mut self, chunk: &mut Bytes) {
        loop {
            let (header, length) = frame_lengths(&self.start);
            let is_control = self.start.first().is_some_and(|first| first & CONTROL != 0);
            let is_malformed = self.start.first().is_some_and(|first| first & RESERVED != 0)
                || is_control && length > Some(MAX_CONTROL);
            // Mask the rest of the stream as plain bytes.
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
                self.queued.push_back((self.fed, start.freeze()));
                return;
            } else if chunk.is_empty() {
                return;
            }
            self.start
                .extend_from_slice(&chunk.split_to(chunk.len().min(wanted - self.start.len())));
        }
    }

    /// Outputs masked payload, with the queued headers and control frames at their original
    /// positions.
    fn pass(&mut self, mut payload: Bytes, output: &mut FilterOutput) {
        let end = self.passed + payload.len() as u64;
        while let Some((at, bytes)) = self.queued.pop_front_if(|(at, _)| *at <= end) {
            output.push(payload.split_to((at - self.passed) as usize));
            output.push(bytes);
            self.passed = at;
        }
        output.push(payload);
        self.passed = end;
    }
}

/// Returns the header's length, as far as `start` shows it, and the payload's length once the
/// header is complete.
fn frame_lengths(start: &[u8]) -> (usize, Option<u64>) {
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

impl StreamFilter for WebSocketMasker {
    fn feed(&mut self, mut chunk: Bytes, output: &mut FilterOutput) -> io::Result<()> {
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
            if self.queued.len() > MAX_QUEUED {
                return Err(io::Error::other("a message has too many empty fragments"));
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
        let held = self.masker.release();
        self.pass(held, output);
    }

    fn finish(&mut self, _: &mut FilterOutput) -> io::Result<()> {
        Ok(())
    }
}
