//! Keeps the start and the end of what a job prints. That is done inside, so a flood costs only the job.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Of the start, and of the end.
const KEPT: usize = 32 * 1024;

pub struct Stream {
    pipe: Option<File>,
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: u64,
}

impl Stream {
    pub fn new(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Self> {
        let pipe = pipe.map(|pipe| File::from(pipe.into()));
        pipe.iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(Self { pipe, start: Vec::new(), end: VecDeque::new(), left_out: 0 })
    }

    /// While it is open.
    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Says whether there was anything.
    pub fn read(&mut self) -> bool {
        let mut buffer = [0; 2 * KEPT];
        match self.pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(count @ 1..)) => {
                let (start, rest) = buffer[..count].split_at(count.min(KEPT - self.start.len()));
                self.start.extend(start);
                self.end.extend(rest);
                self.left_out += self.end.drain(..self.end.len().saturating_sub(KEPT)).len() as u64;
                return true;
            }
            Some(Ok(0)) => self.pipe = None,
            _ => {}
        }
        false
    }

    /// The text, and whether any was left out. Nothing may be writing any more.
    pub fn finish(mut self) -> (String, bool) {
        while self.read() {}
        if self.left_out > 0 {
            self.start.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        self.start.extend(self.end);
        (String::from_utf8_lossy(&self.start).into_owned(), self.left_out > 0)
    }
}
