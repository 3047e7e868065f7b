//! Decodes a `content-encoding` in chunks of bounded size.

use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use http::HeaderValue;
use outbound_budget::{Memory, Reservation, Wait};

use crate::Coding;
use crate::codec::Codec;

/// The most bytes that one [`Decoder::pull`] returns, however well the input was compressed.
const CHUNK: usize = 32 * 1024;
/// Before each step, a codec reserves the most memory that it could need. A codec up to this size
/// releases the unused part after the step, because most bodies are far smaller than their window.
/// When memory is scarce it keeps everything, because codecs that each held a part could deadlock.
const SMALL_CODEC: usize = 1 << 20;

/// Takes encoded chunks and returns decoded chunks. The default decoder passes bytes through.
#[derive(Default)]
pub struct Decoder {
    coding: Option<Coding>,
    /// Created at the first byte, and charged to the container that is current at that time.
    codec: Option<(Codec, Reservation)>,
    /// Memory that the decoder's owner uses, which is reserved together with the codec's.
    extra: usize,
    input: Bytes,
    /// Whether more output requires more input.
    is_drained: bool,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unused,
    InStream,
    /// At the end of a stream. Another may follow, as gzip and zstd allow.
    BetweenStreams,
}

impl Coding {
    pub fn decoder(self) -> Decoder {
        Decoder { coding: Some(self), ..Decoder::default() }
    }
}

impl Decoder {
    /// A decoder for the values of `content-encoding`.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a HeaderValue>) -> io::Result<Self> {
        Ok(Coding::of(values)?.map(Coding::decoder).unwrap_or_default())
    }

    /// Adds the next encoded chunk. Call this only after [`pull`](Self::pull) has returned `None`.
    pub fn push(&mut self, chunk: Bytes) {
        debug_assert!(self.input.is_empty());
        if self.codec.is_none() {
            let start = |(coding, &first)| (Codec::new(coding, first), Memory::current().buffer());
            self.codec = self.coding.zip(chunk.first()).map(start);
        }
        (self.input, self.is_drained) = (chunk, false);
    }

    /// Reserves `bytes` more at each step, for the owner's buffers, so that one wait covers both.
    pub fn set_extra_memory(&mut self, bytes: usize) {
        self.extra = bytes;
    }

    /// Returns the next decoded chunk, or `None` if more input is needed. Waits for memory if
    /// necessary.
    pub fn poll_pull(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if let Some((needed, memory)) = self.memory_needed() {
            ready!(memory.poll_resize(needed, Wait::ForRelease, cx))?;
        }
        Poll::Ready(self.decode())
    }

    /// Like [`poll_pull`](Self::poll_pull), but fails instead of waiting for memory.
    pub fn pull(&mut self) -> io::Result<Option<Bytes>> {
        if let Some((needed, memory)) = self.memory_needed() {
            memory.try_resize(needed)?;
        }
        self.decode()
    }

    /// The memory that the next step needs, if there is a next step.
    fn memory_needed(&mut self) -> Option<(usize, &mut Reservation)> {
        let (codec, memory) = self.codec.as_mut().filter(|_| !self.is_drained)?;
        Some((codec.largest_size(&self.input) + self.extra, memory))
    }

    fn decode(&mut self) -> io::Result<Option<Bytes>> {
        let Some((codec, memory)) = &mut self.codec else {
            return Ok(Some(std::mem::take(&mut self.input)).filter(|chunk| !chunk.is_empty()));
        };
        if self.is_drained {
            return Ok(None);
        }
        let mut chunk = vec![0; CHUNK];
        let mut output = WriteBuffer::new_initialized(&mut chunk);
        while !output.has_no_spare_space()
            && (self.state == State::InStream || !self.input.is_empty())
        {
            if self.state == State::BetweenStreams {
                // Clients skip padding between gzip members. No member starts with these bytes.
                if self.coding == Some(Coding::Gzip) && b"\0\r\n ".contains(&self.input[0]) {
                    self.input.advance(1);
                    continue;
                }
                codec.restart()?;
            }
            let (mut input, before) = (PartialBuffer::new(&*self.input), output.written_len());
            let result = codec.decode(&mut input, &mut output);
            let consumed = input.written_len();
            let stalled = consumed == 0 && output.written_len() == before;
            self.state = match result {
                Ok(true) => State::BetweenStreams,
                // Some codecs return an error when they are called with no input, which is
                // harmless.
                Err(error) if !self.input.is_empty() => return Err(error),
                Ok(false) | Err(_) => State::InStream,
            };
            self.input.advance(consumed);
            if stalled && !self.input.is_empty() && self.state == State::InStream {
                return Err(io::Error::other("the encoding is malformed"));
            } else if stalled && self.input.is_empty() {
                break;
            }
        }
        let length = output.written_len();
        chunk.truncate(length);
        self.is_drained = length < CHUNK;
        match codec.size() {
            size if (size > SMALL_CODEC || memory.is_scarce())
                && memory.amount() >= size + self.extra => {}
            size => memory.force_resize(size + self.extra),
        }
        Ok((length > 0).then(|| chunk.into()))
    }

    /// Checks, after the last chunk, that the encoded stream was complete.
    pub fn finish(&self) -> io::Result<()> {
        match self.state {
            State::InStream => Err(io::Error::other("the encoded body ends too soon")),
            State::Unused | State::BetweenStreams => Ok(()),
        }
    }

    /// Frees the codec, and returns its reservation, reduced to the extra memory.
    pub fn release(&mut self) -> Option<Reservation> {
        let (_, mut memory) = self.codec.take()?;
        memory.shrink_to(self.extra);
        Some(memory)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::sync::Arc;

    use outbound_budget::MemoryBudget;

    use super::*;
    use crate::Encoder;

    fn encode(name: &str, plain: &[u8]) -> Vec<u8> {
        let mut encoder = Encoder::new(Coding::named(name.as_bytes()).unwrap());
        encoder.write(plain).unwrap();
        encoder.finish().unwrap();
        encoder.take().into()
    }

    fn decode(name: &'static str, encoded: &[u8], piece: usize) -> io::Result<Vec<u8>> {
        let mut decoder = Decoder::new([&HeaderValue::from_static(name)])?;
        let mut plain = Vec::new();
        for piece in encoded.chunks(piece) {
            decoder.push(Bytes::copy_from_slice(piece));
            while let Some(chunk) = decoder.pull()? {
                assert!(chunk.len() <= CHUNK);
                plain.extend_from_slice(&chunk);
            }
        }
        decoder.finish().map(|()| plain)
    }

    #[test]
    fn each_encoding_decodes_however_it_is_split() {
        let plain = "all work and no play ".repeat(10_000).into_bytes();
        for name in ["gzip", "deflate", "br", "zstd"] {
            let encoded = encode(name, &plain);
            for piece in [1, 7, encoded.len()] {
                assert!(
                    decode(name, &encoded, piece).unwrap() == plain,
                    "{name} in pieces of {piece}"
                );
            }
        }
    }

    #[test]
    fn a_truncated_encoded_body_is_an_error() {
        for name in ["gzip", "deflate", "br", "zstd"] {
            let encoded = encode(name, b"a short text, a short text");
            for length in 1..encoded.len() {
                assert!(decode(name, &encoded[..length], 5).is_err(), "{name} cut at {length}");
            }
        }
    }

    #[test]
    fn deflate_is_read_without_its_header_too() {
        let encoded = encode("deflate", b"a short text, a short text");
        let bare = &encoded[2..encoded.len() - 4];
        assert_eq!(decode("deflate", bare, 1).unwrap(), b"a short text, a short text");
    }

    #[test]
    fn a_second_gzip_member_is_decoded() {
        let encoded =
            [encode("gzip", b"harmless "), b"\0\n".to_vec(), encode("gzip", b"and more")].concat();
        assert_eq!(decode("gzip", &encoded, 1000).unwrap(), b"harmless and more");
    }

    /// A zstd frame with a window of `1 << bits` that decodes to `blocks` times 128 KiB of zeros.
    fn zstd_zeros(bits: u8, blocks: usize) -> Bytes {
        let (header, block) = ([0x28, 0xb5, 0x2f, 0xfd, 0, (bits - 10) << 3], [2, 0, 0x10, 0]);
        [&header[..], &block.repeat(blocks), &[1, 0, 0]].concat().into()
    }

    fn brotli_zeros(length: usize) -> Bytes {
        let mut encoder = brotli::CompressorWriter::new(Vec::new(), 4096, 2, 22);
        io::Write::write_all(&mut encoder, &vec![0; length]).unwrap();
        encoder.into_inner().into()
    }

    #[tokio::test(start_paused = true)]
    async fn decoders_with_large_windows_wait_for_memory_and_all_finish() {
        for (coding, encoded) in
            [(Coding::Zstd, zstd_zeros(22, 40)), (Coding::Brotli, brotli_zeros(5 << 20))]
        {
            let budget = Arc::new(MemoryBudget::new(120 << 20));
            Memory::set_current(Some(budget.account(24 << 20)));
            let readers = [(); 12].map(|()| {
                let (mut decoder, budget) = (coding.decoder(), budget.clone());
                decoder.push(encoded.clone());
                tokio::spawn(async move {
                    let (mut length, mut peak) = (0, 0);
                    while let Some(chunk) = poll_fn(|cx| decoder.poll_pull(cx)).await.unwrap() {
                        (length, peak) = (length + chunk.len(), budget.used().max(peak));
                        tokio::task::yield_now().await;
                    }
                    (length, peak)
                })
            });
            for reader in readers {
                let (length, peak) = reader.await.unwrap();
                assert_eq!(length, 5 << 20);
                assert!((4 << 20..16 << 20).contains(&peak), "{coding:?} took {peak}");
            }
            assert_eq!(budget.used(), 0);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn slow_streams_that_each_hold_a_part_all_finish() {
        let budget = MemoryBudget::new(300 << 20);
        Memory::set_current(Some(budget.account(36 << 20)));
        let readers = [(); 60].map(|()| {
            tokio::spawn(async {
                let (mut decoder, mut length) = (Coding::Zstd.decoder(), 0);
                for piece in zstd_zeros(22, 12).chunks(6) {
                    decoder.push(Bytes::copy_from_slice(piece));
                    while let Some(chunk) = poll_fn(|cx| decoder.poll_pull(cx)).await.unwrap() {
                        length += chunk.len();
                    }
                    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                }
                length
            })
        });
        for reader in readers {
            assert_eq!(reader.await.unwrap(), 12 << 17);
        }
    }

    #[test]
    fn a_small_body_does_not_keep_a_reservation_for_its_window() {
        let budget = MemoryBudget::new(120 << 20);
        Memory::set_current(Some(budget.account(24 << 20)));
        for (coding, encoded) in
            [(Coding::Zstd, zstd_zeros(23, 1)), (Coding::Brotli, brotli_zeros(1000))]
        {
            let mut decoder = coding.decoder();
            decoder.push(encoded);
            while decoder.pull().unwrap().is_some() {}
            assert!((1..SMALL_CODEC).contains(&budget.used()), "{coding:?}");
        }
        let error = decode("zstd", &zstd_zeros(27, 100), 3).unwrap_err();
        assert!(error.to_string().contains("limits.bufferMb"), "{error}");
    }

    #[test]
    fn unknown_and_stacked_encodings_are_errors() {
        assert!(decode("compress", b"x", 1).is_err());
        assert!(decode("gzip, br", b"x", 1).is_err());
        assert_eq!(decode("Identity", b"x", 1).unwrap(), b"x");
    }
}
