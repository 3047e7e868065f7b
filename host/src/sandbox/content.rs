//! A staged file on its way to init. Inside the message, the roots would take milliseconds to encode
//! and decode, so init inherits a file in memory, and the message has only its descriptor.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub struct Content(pub(super) File);

impl Content {
    /// It must be made before init is started.
    pub fn new(bytes: &[u8]) -> io::Result<Self> {
        let mut file = File::from(memfd_create("staged", MemfdFlags::empty())?);
        file.write_all(bytes)?;
        file.rewind()?;
        Ok(Self(file))
    }
}

impl Serialize for Content {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.as_raw_fd().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let descriptor = RawFd::deserialize(deserializer)?;
        // SAFETY: only init reads a view, once, and from the launcher that left this open for it.
        Ok(Self(unsafe { File::from_raw_fd(descriptor) }))
    }
}
