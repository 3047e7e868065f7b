//! Keeps the start and end of a job's stdout or stderr. This runs inside the container, so a flood
//! of output uses only the job's resources.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// How many bytes are kept from the start, and again from the end.
const KEPT_BYTES: usize = 32 * 1024;

pub struct LogBuffer {
    pipe: Option<File>,
    start: Vec<u8>,
    end: VecDeque<u8>,
    omitted: u64,
}

impl LogBuffer {
    pub fn new(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Self> {
        let pipe = pipe.map(|pipe| File::from(pipe.into()));
        pipe.iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(Self { pipe, start: Vec::new(), end: VecDeque::new(), omitted: 0 })
    }

    /// Returns `None` once the pipe is closed.
    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Returns whether any bytes were read.
    pub fn read(&mut self) -> bool {
        let mut buffer = [0; 2 * KEPT_BYTES];
        match self.pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(count @ 1..)) => {
                let (start, rest) =
                    buffer[..count].split_at(count.min(KEPT_BYTES - self.start.len()));
                self.start.extend(start);
                self.end.extend(rest);
                self.omitted +=
                    self.end.drain(..self.end.len().saturating_sub(KEPT_BYTES)).len() as u64;
                return true;
            }
            Some(Ok(0)) => self.pipe = None,
            _ => {}
        }
        false
    }

    /// Returns the text and whether it was truncated. Every writer must have exited.
    pub fn finish(mut self) -> (String, bool) {
        while self.read() {}
        if self.omitted > 0 {
            self.start.extend(format!("\n[{} bytes left out]\n", self.omitted).bytes());
        }
        self.start.extend(self.end);
        (String::from_utf8_lossy(&self.start).into_owned(), self.omitted > 0)
    }
}
