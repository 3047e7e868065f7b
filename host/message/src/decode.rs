//! Undoes a `content-encoding`, a bounded piece at a time.

use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use http::HeaderValue;
use outbound_budget::{Memory, Reservation, Wait};

use crate::codec::Codec;

/// The most that one [`Decoder::pull`] yields, however well the input was compressed.
const CHUNK: usize = 32 * 1024;
/// A codec takes a step only when it has a reservation for all that it could come to need. Up to this size it
/// gives back the unused part after the step, as most bodies are far smaller than their window. It keeps all
/// when memory is scarce, or codecs could wait for each other with a part each.
const SMALL_CODEC: usize = 1 << 20;

/// A content coding that the host can undo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// Takes encoded chunks and yields decoded ones. The default passes bytes through.
#[derive(Default)]
pub struct Decoder {
    coding: Option<Coding>,
    /// Made at the first byte, and counted against the container that is current then.
    codec: Option<(Codec, Reservation)>,
    /// What its owner holds, which is reserved together with the codec.
    extra: usize,
    input: Bytes,
    /// Whether it can yield nothing more without input.
    is_drained: bool,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unused,
    Within,
    /// At the end of a stream. Another may follow, as gzip and zstd allow.
    Between,
}

impl Coding {
    /// What the values of `content-encoding` name. None if the body is as it is.
    pub fn of<'a>(values: impl IntoIterator<Item = &'a HeaderValue>) -> io::Result<Option<Self>> {
        /// What servers and stored objects say by mistake, and clients ignore.
        const NO_CODING: [&str; 7] =
            ["", "identity", "none", "binary", "utf8", "utf-8", "aws-chunked"];
        let mut names = values
            .into_iter()
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
            .map(<[u8]>::trim_ascii)
            .filter(|name| {
                !NO_CODING.iter().any(|none| name.eq_ignore_ascii_case(none.as_bytes()))
            });
        match (names.next(), names.next()) {
            (None, _) => Ok(None),
            (Some(_), Some(_)) => {
                Err(io::Error::other("one encoding inside another is not supported"))
            }
            (Some(name), None) => Self::named(name).map(Some).ok_or_else(|| {
                io::Error::other(format!(
                    "the encoding \"{}\" is not supported",
                    name.escape_ascii()
                ))
            }),
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        match &*name.to_ascii_lowercase() {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            b"br" => Some(Self::Brotli),
            b"zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn decoder(self) -> Decoder {
        Decoder { coding: Some(self), ..Decoder::default() }
    }
}

impl Decoder {
    /// A decoder for the values of `content-encoding`.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a HeaderValue>) -> io::Result<Self> {
        Ok(Coding::of(values)?.map(Coding::decoder).unwrap_or_default())
    }

    /// Hands over the next encoded chunk, once [`pull`](Self::pull) has yielded none.
    pub fn push(&mut self, chunk: Bytes) {
        debug_assert!(self.input.is_empty());
        if self.codec.is_none() {
            let start = |(coding, &first)| (Codec::new(coding, first), Memory::current().buffer());
            self.codec = self.coding.zip(chunk.first()).map(start);
        }
        (self.input, self.is_drained) = (chunk, false);
    }

    /// Reserves `bytes` more whenever it decodes, for what its owner keeps. One wait is then enough for both.
    pub fn set_extra_memory(&mut self, bytes: usize) {
        self.extra = bytes;
    }

    /// The next decoded chunk, or none if more input is needed. It waits for memory.
    pub fn poll_pull(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if let Some((needed, memory)) = self.memory_needed() {
            ready!(memory.poll_resize(needed, Wait::ForRelease, cx))?;
        }
        Poll::Ready(self.decode())
    }

    /// The same, but it fails where that would wait.
    pub fn pull(&mut self) -> io::Result<Option<Bytes>> {
        if let Some((needed, memory)) = self.memory_needed() {
            memory.try_resize(needed)?;
        }
        self.decode()
    }

    /// For the next step, if there is one.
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
            && (self.state == State::Within || !self.input.is_empty())
        {
            if self.state == State::Between {
                // Clients pass over padding, with which no gzip member starts.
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
                Ok(true) => State::Between,
                // Some codecs call it an error to be asked for more when they have no input.
                Err(error) if !self.input.is_empty() => return Err(error),
                Ok(false) | Err(_) => State::Within,
            };
            self.input.advance(consumed);
            if stalled && !self.input.is_empty() && self.state == State::Within {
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
            size => memory.force(size + self.extra),
        }
        Ok((length > 0).then(|| chunk.into()))
    }

    /// Checks, after the last chunk, that the encoding came to its end.
    pub fn finish(&self) -> io::Result<()> {
        match self.state {
            State::Within => Err(io::Error::other("the encoded body ends too soon")),
            State::Unused | State::Between => Ok(()),
        }
    }

    /// Frees the codec, and returns the reservation, cut down to the extra memory.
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
    fn each_encoding_decodes_however_it_is_cut_up() {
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
    fn no_prefix_of_an_encoded_body_passes_for_whole() {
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
    fn a_second_member_is_not_hidden() {
        let encoded =
            [encode("gzip", b"harmless "), b"\0\n".to_vec(), encode("gzip", b"and more")].concat();
        assert_eq!(decode("gzip", &encoded, 1000).unwrap(), b"harmless and more");
    }

    /// A zstd frame with a window of `1 << bits`, and of `blocks` times 128 KiB of zeros.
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
    async fn decoders_with_large_windows_take_turns_and_all_finish() {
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
