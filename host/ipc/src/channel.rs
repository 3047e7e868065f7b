//! Sends messages and file descriptors over a Unix socket: between a launcher and its init, and between a launcher and
//! the server.
//!
//! A message is a four-byte little-endian length followed by JSON. Descriptors are attached to the length.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};

/// The kernel's limit for one message (`SCM_MAX_FD`).
const MAX_DESCRIPTORS: usize = 253;
/// Large enough for the biggest environment and arguments that the kernel accepts.
const MAX_MESSAGE: usize = 64 << 20;

/// A blocking channel. Several threads may send on it at once.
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
        let (length, json) = encode(message)?;
        let _guard = self.sending.lock();
        send_with_descriptors(&self.stream, &length, descriptors, SendFlags::empty())?;
        (&self.stream).write_all(&json)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (mut json, descriptors) = receive_head(&self.stream, MAX_MESSAGE)?;
        (&self.stream).read_exact(&mut json)?;
        Ok((serde_json::from_slice(&json)?, descriptors))
    }

    /// Closes the sending direction. The other side can still reply.
    pub fn finish(&self) {
        let _ = self.stream.shutdown(std::net::Shutdown::Write);
    }
}

pub async fn send(stream: &mut tokio::net::UnixStream, message: &impl Serialize) -> io::Result<()> {
    let (length, json) = encode(message)?;
    stream.write_all(&[&length[..], &json].concat()).await
}

pub async fn receive<T: DeserializeOwned>(
    stream: &mut tokio::net::UnixStream,
) -> io::Result<(T, Vec<OwnedFd>)> {
    receive_up_to(stream, MAX_MESSAGE).await
}

pub async fn receive_up_to<T: DeserializeOwned>(
    stream: &mut tokio::net::UnixStream,
    limit: usize,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let (mut json, descriptors) =
        stream.async_io(Interest::READABLE, || receive_head(&*stream, limit)).await?;
    stream.read_exact(&mut json).await?;
    Ok((serde_json::from_slice(&json)?, descriptors))
}

/// Sends a few bytes and the descriptors in a single `sendmsg` call.
pub(crate) fn send_with_descriptors(
    socket: impl AsFd,
    bytes: &[u8],
    descriptors: &[OwnedFd],
    flags: SendFlags,
) -> io::Result<()> {
    let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&descriptors)) {
        return Err(io::Error::other("too many descriptors"));
    }
    retry_on_intr(|| {
        rustix::net::sendmsg(
            &socket,
            &[IoSlice::new(bytes)],
            &mut control,
            flags | SendFlags::NOSIGNAL,
        )
    })?;
    Ok(())
}

/// Returns the number of bytes received, and the attached descriptors.
pub(crate) fn receive_with_descriptors(
    socket: impl AsFd,
    bytes: &mut [u8],
) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        rustix::net::recvmsg(
            &socket,
            &mut [IoSliceMut::new(bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received);
        }
    }
    Ok((received.bytes, descriptors))
}

fn encode(message: &impl Serialize) -> io::Result<([u8; 4], Vec<u8>)> {
    let json = serde_json::to_vec(message)?;
    Ok((u32::try_from(json.len()).map_err(io::Error::other)?.to_le_bytes(), json))
}

/// Reads the length, which is always sent in one call. Returns a buffer of that size, and the message's descriptors.
fn receive_head(stream: impl AsFd, limit: usize) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut length = [0; 4];
    let (received, descriptors) = receive_with_descriptors(stream, &mut length)?;
    match u32::from_le_bytes(length) as usize {
        _ if received < length.len() => Err(io::ErrorKind::UnexpectedEof.into()),
        length if length <= limit => Ok((vec![0; length], descriptors)),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
