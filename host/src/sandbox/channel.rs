//! Messages and descriptors between the launcher and init.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_DESCRIPTORS: usize = 8;

/// A message is its length, which carries the descriptors, and then JSON. Any thread may send.
pub struct Channel {
    stream: UnixStream,
    sending: Mutex<()>,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, sending: Mutex::new(()) }
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &impl Serialize, descriptors: &[OwnedFd]) -> io::Result<()> {
        let json = serde_json::to_vec(message)?;
        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&descriptors)) {
            return Err(io::Error::other("too many descriptors"));
        }
        let _turn = self.sending.lock();
        let length = json.len().to_ne_bytes();
        rustix::io::retry_on_intr(|| {
            rustix::net::sendmsg(
                &self.stream,
                &[IoSlice::new(&length)],
                &mut control,
                SendFlags::NOSIGNAL,
            )
        })?;
        (&self.stream).write_all(&json)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; size_of::<usize>()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        let received = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(
                &self.stream,
                &mut [IoSliceMut::new(&mut length)],
                &mut control,
                flags,
            )
        })?;
        if received.bytes < length.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
        let mut json = vec![0; usize::from_ne_bytes(length)];
        (&self.stream).read_exact(&mut json)?;
        Ok((serde_json::from_slice(&json)?, descriptors))
    }
}
