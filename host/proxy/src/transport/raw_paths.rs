//! Carries a [`RawTarget`](outbound_message::RawTarget) past the h2 crate, which accepts only a `:path` that `http::Uri`
//! can hold. This module finds the `:path` in each header block (RFC 7541), and changes only the blocks that need it.
//!
//! From a client, such a path becomes `*`, and its bytes move to the header [`RAW_PATH`]. Toward an origin, h2 is given
//! an [escaped](escape) path, which is unescaped in its output.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use http::uri::PathAndQuery;
use percent_encoding::{AsciiSet, percent_decode, percent_encode};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::frames::{CONTINUATION, END_HEADERS, FrameHeader, HEADERS, PREFACE};

pub(crate) const RAW_PATH: &str = "outbound-raw-path";

/// The largest payload that every peer accepts.
const MAX_FRAME: usize = 16 * 1024;
const END_STREAM: u8 = 0x1;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
/// The index of the newest entry of HPACK's dynamic table, and the size of that table.
const NEWEST_ENTRY: usize = 62;
const TABLE_SIZE: usize = 4096;

/// Returns `None` if the result would be too long. No real path starts with `?`.
pub(crate) fn escape(path: &[u8]) -> Option<PathAndQuery> {
    const ESCAPED: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'%').add(b'<').add(b'>');
    format!("?{}", percent_encode(path, ESCAPED)).parse().ok()
}

/// Wraps a connection to an origin, so that escaped paths are written unescaped.
pub(crate) fn unescaping(
    origin: impl AsyncRead + AsyncWrite + Send + 'static,
) -> tokio::io::DuplexStream {
    let (ours, theirs) = tokio::io::duplex(4 * MAX_FRAME);
    let ((from_h2, mut to_h2), (mut from_origin, mut to_origin)) =
        (tokio::io::split(theirs), tokio::io::split(origin));
    let mut from_h2 = RawPaths { is_outgoing: true, ..RawPaths::new(from_h2, usize::MAX) };
    let copying = async move {
        tokio::select! {
            _ = tokio::io::copy(&mut from_origin, &mut to_h2) => {}
            _ = tokio::io::copy(&mut from_h2, &mut to_origin) => {}
        }
    };
    outbound_scheduler::spawn(copying).detach();
    ours
}

/// Reads what an HTTP/2 client sends.
pub(crate) struct RawPaths<S> {
    stream: S,
    is_outgoing: bool,
    max_block: usize,
    /// How many more bytes pass unchanged before the next frame.
    passing: usize,
    /// Input that has not been processed: the start of a frame header or of a header block, or more if `is_behind`.
    incomplete: Vec<u8>,
    is_behind: bool,
    output: BytesMut,
    /// How many entries have been added to the dynamic table, and the raw paths among the latest, each with its number.
    entries: usize,
    indexed: VecDeque<(usize, Vec<u8>)>,
}

impl<S> RawPaths<S> {
    /// After a header block of more than `max_block` bytes, or a malformed one, the input is left to h2 to refuse.
    pub fn new(stream: S, max_block: usize) -> Self {
        Self {
            stream,
            is_outgoing: false,
            max_block,
            passing: PREFACE,
            incomplete: Vec::new(),
            is_behind: false,
            output: BytesMut::new(),
            entries: 0,
            indexed: VecDeque::new(),
        }
    }

    /// Processes as much of `input` as it can. Returns how many bytes that was, and how many of the first are unchanged,
    /// if `in_place`. The others are added to the output.
    fn process(&mut self, input: &[u8], in_place: bool) -> (usize, usize) {
        let (mut done, mut unchanged) = (0, 0);
        self.is_behind = false;
        while !self.is_behind
            && let Some((length, replacement)) = self.next(&input[done..])
        {
            match replacement {
                None if in_place && unchanged == done => unchanged += length,
                None => self.output.extend_from_slice(&input[done..done + length]),
                Some(frames) => self.output.extend_from_slice(&frames),
            }
            done += length;
            // A few bytes can refer to a long path, so the output is limited.
            self.is_behind = self.output.len() > MAX_FRAME;
        }
        (done, unchanged)
    }

    /// Returns the length of the next piece of `input` and any replacement for it, or `None` if more input is needed.
    fn next(&mut self, input: &[u8]) -> Option<(usize, Option<Vec<u8>>)> {
        if self.passing > 0 {
            let length = self.passing.min(input.len());
            self.passing -= length;
            return (length > 0).then_some((length, None));
        }
        let first = FrameHeader::at(input)?;
        if first.kind != HEADERS {
            self.passing = first.length;
            return Some((FrameHeader::LENGTH, None));
        }
        let (mut end, mut payloads) = (0, Vec::new());
        loop {
            let (frame, start) = (FrameHeader::at(&input[end..])?, end + FrameHeader::LENGTH);
            let is_in_block = end == 0 || frame.kind == CONTINUATION;
            end = start + frame.length;
            // Each frame counts as at least 1 KiB, because the frames are searched again after each read.
            if !is_in_block || end.max(payloads.len() << 10) > self.max_block {
                self.passing = usize::MAX;
                return self.next(input);
            }
            payloads.push(input.get(start..end)?);
            if frame.flags & END_HEADERS != 0 {
                break;
            }
        }
        let block = without_padding_and_priority(payloads[0], first.flags).and_then(|fragment| {
            payloads[0] = fragment;
            self.rewrite(&payloads.concat())
        });
        Some((end, block.map(|block| frames_of(&block, first))))
    }

    /// Returns `None` if the block needs no change, or is malformed.
    fn rewrite(&mut self, block: &[u8]) -> Option<Vec<u8>> {
        let (mut rest, mut changed, mut raw) = (block, None, None);
        while let Some(&first) = rest.first() {
            if first >= 0x80 {
                let age = read_integer(&mut rest, 7)?.checked_sub(NEWEST_ENTRY);
                let entry = age.and_then(|age| self.entries.checked_sub(age));
                let found = self.indexed.iter().find(|(number, _)| Some(*number) == entry);
                raw = raw.or_else(|| found.map(|(_, path)| path.clone()));
                continue;
            } else if (0x20..0x40).contains(&first) {
                read_integer(&mut rest, 5)?;
                continue;
            }
            let is_indexed = first >= 0x40;
            self.entries += usize::from(is_indexed);
            let is_path = match read_integer(&mut rest, if is_indexed { 6 } else { 4 })? {
                0 => read_string(&mut rest).map(|name| {
                    name.1.len() <= 5 && decode(name).is_some_and(|name| *name == *b":path")
                })?,
                index => matches!(index, 4 | 5),
            };
            let (start, value) = (block.len() - rest.len(), read_string(&mut rest)?);
            if !is_path || changed.is_some() {
                continue;
            }
            let path = decode(value)?;
            let replacement = match &*path {
                [b'?', escaped @ ..] if self.is_outgoing => percent_decode(escaped).collect(),
                // A shorter value keeps h2's table in step, because it only makes old entries last longer.
                [_, ..] if !self.is_outgoing && PathAndQuery::try_from(&*path).is_err() => {
                    if is_indexed {
                        self.remember(&path);
                    }
                    raw = Some(path.into_owned());
                    b"*".to_vec()
                }
                _ => continue,
            };
            changed = Some([&block[..start], &string(&replacement), rest].concat());
        }
        let Some(raw) = raw else { return changed };
        let block = changed.as_deref().unwrap_or(block);
        Some([block, &[0], &string(RAW_PATH.as_bytes()), &string(&raw)].concat())
    }

    fn remember(&mut self, path: &[u8]) {
        self.indexed.push_back((self.entries, path.into()));
        while self.indexed.iter().map(|(_, path)| path.len() + 32).sum::<usize>() > TABLE_SIZE {
            self.indexed.pop_front();
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for RawPaths<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        while self.output.is_empty() {
            if !self.is_behind {
                ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
            }
            let (input, mut earlier) =
                (&buffer.filled()[before..], std::mem::take(&mut self.incomplete));
            if input.is_empty() && !self.is_behind {
                return Poll::Ready(Ok(()));
            } else if earlier.is_empty() {
                let (done, unchanged) = self.process(input, true);
                self.incomplete = input[done..].into();
                buffer.set_filled(before + unchanged);
                if unchanged > 0 {
                    return Poll::Ready(Ok(()));
                }
            } else {
                earlier.extend_from_slice(input);
                self.incomplete = match self.process(&earlier, false) {
                    (0, _) => earlier,
                    (done, _) => earlier[done..].into(),
                };
                buffer.set_filled(before);
            }
        }
        let count = self.output.len().min(buffer.remaining());
        buffer.put_slice(&self.output[..count]);
        self.output.advance(count);
        if self.output.is_empty() {
            self.output = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for RawPaths<S> {
    crate::pass_writes::pass_writes_to!(|this| &mut this.stream);
}

fn without_padding_and_priority(mut payload: &[u8], flags: u8) -> Option<&[u8]> {
    if flags & PADDED != 0 {
        let (padding, rest) = payload.split_first()?;
        payload = &rest[..rest.len().checked_sub((*padding).into())?];
    }
    payload.get(if flags & PRIORITY != 0 { 5 } else { 0 }..)
}

fn frames_of(block: &[u8], first: FrameHeader) -> Vec<u8> {
    let (mut frames, mut header) =
        (Vec::new(), FrameHeader { flags: first.flags & END_STREAM, ..first });
    let mut payloads = block.chunks(MAX_FRAME).peekable();
    while let Some(payload) = payloads.next() {
        header.length = payload.len();
        header.flags |= if payloads.peek().is_none() { END_HEADERS } else { 0 };
        frames.extend(header.to_bytes().iter().chain(payload));
        (header.kind, header.flags) = (CONTINUATION, 0);
    }
    frames
}

fn read_integer(input: &mut &[u8], prefix_bits: u8) -> Option<usize> {
    let most = (1 << prefix_bits) - 1;
    let mut value = usize::from(input.try_get_u8().ok()? & most);
    if value < most.into() {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = input.try_get_u8().ok()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Returns whether the string is in Huffman code, and its bytes.
fn read_string<'a>(input: &mut &'a [u8]) -> Option<(bool, &'a [u8])> {
    let (is_huffman, length) = (*input.first()? >= 0x80, read_integer(input, 7)?);
    Some((is_huffman, input.split_off(..length)?))
}

fn decode((is_huffman, bytes): (bool, &[u8])) -> Option<Cow<'_, [u8]>> {
    if !is_huffman {
        return Some(bytes.into());
    }
    let mut decoded = Vec::with_capacity(2 * bytes.len());
    httlib_huffman::decode(bytes, &mut decoded, httlib_huffman::DecoderSpeed::FourBits).ok()?;
    Some(decoded.into())
}

fn string(bytes: &[u8]) -> Vec<u8> {
    let mut encoded = vec![bytes.len().min(0x7f) as u8];
    let mut rest = bytes.len().checked_sub(0x7f);
    while let Some(value) = rest {
        rest = Some(value >> 7).filter(|higher| *higher > 0);
        encoded.push(value as u8 & 0x7f | if rest.is_some() { 0x80 } else { 0 });
    }
    encoded.extend_from_slice(bytes);
    encoded
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    /// Sends one request for each `:path` field, in writes of `piece` bytes. Returns the paths that h2 delivers.
    async fn received(fields: &[Vec<u8>], piece: usize) -> Vec<Vec<u8>> {
        let mut sent = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec();
        for (field, stream) in fields.iter().zip((1..).step_by(2)) {
            let header = FrameHeader { length: 0, kind: HEADERS, flags: END_STREAM, stream };
            // GET, http, the path, and a header that is added to the table.
            sent.extend(frames_of(&[b"\x82\x86", &field[..], b"\x40\x01a\x01b"].concat(), header));
        }
        let (mut client, server) = tokio::io::duplex(piece.max(64));
        tokio::spawn(async move {
            let (mut from, mut to) = tokio::io::split(&mut client);
            let writing = async {
                for bytes in sent.chunks(piece) {
                    to.write_all(bytes).await.unwrap();
                    tokio::task::yield_now().await;
                }
            };
            tokio::join!(writing, async {
                tokio::io::copy(&mut from, &mut tokio::io::sink()).await
            })
            .1
        });
        let mut server = h2::server::handshake(RawPaths::new(server, 1 << 20)).await.unwrap();
        let (mut paths, mut open) = (Vec::new(), Vec::new());
        for _ in fields {
            let (request, respond) = server.accept().await.unwrap().unwrap();
            assert_eq!(request.headers()["a"], "b");
            let raw = request.headers().get(RAW_PATH).filter(|_| request.uri() == "*");
            paths.push(
                raw.map_or_else(|| request.uri().to_string().into(), |raw| raw.as_bytes().into()),
            );
            open.push(respond);
        }
        paths
    }

    #[tokio::test]
    async fn a_raw_path_arrives_however_it_is_coded_and_split() {
        let long = [&b"/"[..], &[b'<'; 20_000]].concat();
        let mut huffman = Vec::new();
        httlib_huffman::encode(b"/?q=\"\xe9\"", &mut huffman).unwrap();
        let (fields, paths): (Vec<_>, Vec<&[u8]>) = [
            ([&[0x04][..], &string(b"/plain")].concat(), &b"/plain"[..]),
            ([&[0x44][..], &string(b"/?a>1")].concat(), b"/?a>1"),
            // The previous path, which is now the second newest entry.
            (vec![0x80 | 63], b"/?a>1"),
            (vec![0x80 | 64], b"/?a>1"),
            ([&[0x14, 0x80 | huffman.len() as u8][..], &huffman].concat(), b"/?q=\"\xe9\""),
            ([&[0x00][..], &string(b":path"), &string(b"/`")].concat(), b"/`"),
            ([&[0x05][..], &string(&long)].concat(), &long),
            (vec![0x84], b"/"),
        ]
        .into_iter()
        .unzip();
        for piece in [1, 13, 1 << 20] {
            assert_eq!(received(&fields, piece).await, paths);
        }
    }
}
