//! The content of a staged file, sent to init as a memfd. Root certificates would take milliseconds
//! to encode and decode if they were inside the message.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, memfd_create};

pub struct StagedFile(pub(super) OwnedFd);

impl StagedFile {
    pub fn new(bytes: &[u8]) -> io::Result<Self> {
        let mut file = File::from(memfd_create("staged", MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        file.rewind()?;
        Ok(Self(file.into()))
    }
}
