//! Tells HTTP and TLS from everything else by a connection's first bytes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use outbound_message::MAX_HEAD_BYTES;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
/// Longer than any registered method.
const MAX_METHOD: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tls,
    Http1,
    Http2,
    Other,
    /// Nothing arrived in time.
    Silent,
    /// The client left without a word.
    Closed,
}

/// A stream that gives again the bytes that were looked at.
pub struct Sniffed<S> {
    seen: Bytes,
    stream: S,
}

pub async fn sniff<S: AsyncRead + Unpin>(
    mut stream: S,
    already: &[u8],
    patience: Duration,
) -> (Protocol, Sniffed<S>) {
    let mut seen = BytesMut::with_capacity(2048);
    seen.extend_from_slice(already);
    let reading = async {
        loop {
            if let Some(protocol) = classify(&seen) {
                return Some(protocol);
            }
            stream.read_buf(&mut seen).await.ok().filter(|&count| count > 0)?;
        }
    };
    let protocol = match tokio::time::timeout(patience, reading).await {
        Ok(Some(protocol)) => protocol,
        _ if !seen.is_empty() => Protocol::Other,
        Ok(None) => Protocol::Closed,
        Err(_) => Protocol::Silent,
    };
    (protocol, Sniffed { seen: seen.freeze(), stream })
}

/// None while more bytes could still make it HTTP or TLS.
fn classify(bytes: &[u8]) -> Option<Protocol> {
    match bytes {
        // A handshake record, of SSL 3 or any TLS.
        [0x16] => return None,
        [0x16, 0x03, ..] => return Some(Protocol::Tls),
        _ if bytes.starts_with(HTTP2_PREFACE) => return Some(Protocol::Http2),
        _ if HTTP2_PREFACE.starts_with(bytes) => return None,
        _ => {}
    }
    let mut request = httparse::Request::new(&mut []);
    let parsed = request.parse(bytes);
    match (request.version, request.method) {
        // The rest is for the HTTP server to judge, and to answer with a status.
        (Some(_), _) => Some(Protocol::Http1),
        (None, None) if bytes.trim_ascii_start().len() > MAX_METHOD => Some(Protocol::Other),
        _ if parsed.is_err() => Some(Protocol::Other),
        _ => (bytes.len() > MAX_HEAD_BYTES as usize).then_some(Protocol::Http1),
    }
}

impl<S> Sniffed<S> {
    pub fn inner_mut(&mut self) -> &mut S {
        &mut self.stream
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Sniffed<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.seen.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let count = self.seen.len().min(buffer.remaining());
        buffer.put_slice(&self.seen[..count]);
        self.seen.advance(count);
        if self.seen.is_empty() {
            self.seen = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Sniffed<S> {
    crate::pass_writes::pass_writes_to!(|this| &mut this.stream);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_prefix_of_a_real_opening_is_misjudged() {
        let openings: [(&[u8], _); 11] = [
            (b"GET /@scope%2fname?a=b HTTP/1.1\r\nHost: a.test\r\n\r\n", Protocol::Http1),
            (b"\r\nPROPFIND http://a.test/ HTTP/1.0\r\n\r\n", Protocol::Http1),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", Protocol::Http2),
            (b"\x16\x03\x01\x02\x00\x01", Protocol::Tls),
            (b"SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n", Protocol::Other),
            (b"SSH-2.0-Go\r\n", Protocol::Other),
            (b"\x00\x00\x00\x08\x04\xd2\x16\x2f", Protocol::Other),
            (b"*1\r\n$4\r\nPING\r\n", Protocol::Other),
            (b"GET key\r\n", Protocol::Other),
            (b"OPTIONS rtsp://a.test RTSP/1.0\r\n", Protocol::Other),
            (b"0032git-upload-pack /project.git\0host=a.test\0", Protocol::Other),
        ];
        for (opening, expected) in openings {
            assert_eq!(classify(opening), Some(expected), "{}", opening.escape_ascii());
            for length in 1..opening.len() {
                assert!(
                    classify(&opening[..length]).is_none_or(|early| early == expected),
                    "{}",
                    opening[..length].escape_ascii()
                );
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_waits_for_a_greeting_is_given_up_on() {
        let (_client, server) = tokio::io::duplex(64);
        assert_eq!(sniff(server, &[], Duration::from_secs(2)).await.0, Protocol::Silent);
    }
}
