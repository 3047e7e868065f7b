//! A staged file on its way to init. Inside the message, the roots would take milliseconds to encode
//! and decode, so they are sent beside it, as a file in memory.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, memfd_create};

pub struct Content(pub(super) OwnedFd);

impl Content {
    pub fn new(bytes: &[u8]) -> io::Result<Self> {
        let mut file = File::from(memfd_create("staged", MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        file.rewind()?;
        Ok(Self(file.into()))
    }
}
