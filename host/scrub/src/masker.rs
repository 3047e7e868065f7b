//! Masks secrets in a byte stream, however it is split into chunks.

use std::io;

use bytes::Bytes;

use crate::Scrubber;
use crate::filter::{FilterOutput, StreamFilter};

pub struct Masker {
    scrubber: Scrubber,
    /// The last bytes of the stream, unmasked, if they may be the start of a secret.
    tail: Vec<u8>,
    /// The masked end of `tail` that has not been forwarded yet.
    held: Bytes,
    has_found: bool,
}

impl Masker {
    pub fn new(scrubber: &Scrubber) -> Self {
        Self { scrubber: scrubber.clone(), tail: Vec::new(), held: Bytes::new(), has_found: false }
    }

    /// Whether a secret has been found.
    pub(crate) fn has_found(&self) -> bool {
        self.has_found
    }

    /// Takes the next chunk, and returns the bytes that can be forwarded.
    pub fn mask(&mut self, chunk: Bytes) -> Bytes {
        let text = match self.tail.is_empty() {
            true => chunk,
            false => [&self.tail, &*chunk].concat().into(),
        };
        let passed = self.tail.len() - self.held.len();
        let masked = self.scrubber.mask(&text);
        self.has_found |= masked.is_some();
        // A secret that ended within the tail is not found again, and must stay masked.
        let mut output = match masked.or_else(|| self.held.contains(&b'*').then(|| text.to_vec())) {
            Some(mut masked) => {
                let stars =
                    masked[passed..].iter_mut().zip(&self.held).filter(|(_, old)| **old == b'*');
                stars.for_each(|(new, _)| *new = b'*');
                Bytes::from(masked).slice(passed..)
            }
            None => text.slice(passed..),
        };
        let partial = self
            .scrubber
            .patterns()
            .map(|pattern| pattern.partial_match_len(&text))
            .max()
            .unwrap_or(0);
        self.tail = text[text.len() - partial..].to_vec();
        let passing = output.len().saturating_sub(partial);
        self.held = Bytes::copy_from_slice(&output[passing..]);
        output.truncate(passing);
        output
    }

    /// Ends a message and returns its last bytes. Another message may follow.
    pub fn end(&mut self) -> Bytes {
        self.tail.clear();
        self.release()
    }

    /// Returns the bytes that are held back. If they do turn out to start a secret, the rest of it
    /// is still masked.
    pub(crate) fn release(&mut self) -> Bytes {
        std::mem::take(&mut self.held)
    }
}

impl StreamFilter for Masker {
    fn feed(&mut self, chunk: Bytes, output: &mut FilterOutput) -> io::Result<()> {
        output.push(self.mask(chunk));
        Ok(())
    }

    fn set_scrubber(&mut self, scrubber: &Scrubber) {
        self.scrubber = scrubber.clone();
    }

    fn can_flush_held(&self) -> bool {
        !self.held.is_empty()
            && self
                .scrubber
                .patterns()
                .all(|pattern| pattern.may_release(pattern.partial_match_len(&self.tail)))
    }

    fn flush_held(&mut self, output: &mut FilterOutput) {
        output.push(self.release());
    }

    fn finish(&mut self, output: &mut FilterOutput) -> io::Result<()> {
        output.push(self.end());
        Ok(())
    }
}
