//! Masks a stream of bytes, however it is cut up.

use std::io;

use bytes::Bytes;

use crate::Scrubber;
use crate::sieve::{Output, Sieve};

pub struct Masker {
    scrubber: Scrubber,
    /// The last bytes of the stream, as they came, while they may be the start of an echo.
    tail: Vec<u8>,
    /// The end of `tail` that has not been passed on, masked.
    held: Bytes,
    has_found: bool,
}

impl Masker {
    pub fn new(scrubber: &Scrubber) -> Self {
        Self { scrubber: scrubber.clone(), tail: Vec::new(), held: Bytes::new(), has_found: false }
    }

    /// Whether there has been an echo.
    pub fn has_found(&self) -> bool {
        self.has_found
    }

    /// Takes the next bytes, and returns those that can be passed on.
    pub fn mask(&mut self, chunk: Bytes) -> Bytes {
        let text = match self.tail.is_empty() {
            true => chunk,
            false => [&self.tail, &*chunk].concat().into(),
        };
        let passed = self.tail.len() - self.held.len();
        let masked = self.scrubber.mask(&text);
        self.has_found |= masked.is_some();
        // An echo that ended in the tail is not found again, and must stay masked.
        let mut output = match masked.or_else(|| self.held.contains(&b'*').then(|| text.to_vec())) {
            Some(mut masked) => {
                let stars =
                    masked[passed..].iter_mut().zip(&self.held).filter(|(_, old)| **old == b'*');
                stars.for_each(|(new, _)| *new = b'*');
                Bytes::from(masked).slice(passed..)
            }
            None => text.slice(passed..),
        };
        let begun = self.scrubber.needles().map(|needle| needle.begun_in(&text)).max().unwrap_or(0);
        self.tail = text[text.len() - begun..].to_vec();
        let passing = output.len().saturating_sub(begun);
        self.held = Bytes::copy_from_slice(&output[passing..]);
        output.truncate(passing);
        output
    }

    /// Ends a text, and returns its last bytes. Another may follow.
    pub fn end(&mut self) -> Bytes {
        self.tail.clear();
        self.release()
    }

    /// What is held back. If the echo does go on, its rest is still masked.
    pub(crate) fn release(&mut self) -> Bytes {
        std::mem::take(&mut self.held)
    }
}

impl Sieve for Masker {
    fn feed(&mut self, chunk: Bytes, output: &mut Output) -> io::Result<()> {
        output.push(self.mask(chunk));
        Ok(())
    }

    fn renew(&mut self, scrubber: &Scrubber) {
        self.scrubber = scrubber.clone();
    }

    fn could_relent(&self) -> bool {
        !self.held.is_empty()
            && self.scrubber.needles().all(|needle| needle.may_release(needle.begun_in(&self.tail)))
    }

    fn relent(&mut self, output: &mut Output) {
        output.push(self.release());
    }

    fn finish(&mut self, output: &mut Output) -> io::Result<()> {
        output.push(self.end());
        Ok(())
    }
}
