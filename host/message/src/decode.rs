//! Undoes a `content-encoding`, a bounded piece at a time.

use std::io;

use bytes::{Buf, Bytes};
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::{
    BrotliDecoder, DecodeV2, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder,
};
use http::HeaderValue;

/// The most that one [`Decoder::pull`] yields, however well the input was compressed.
const CHUNK: usize = 32 * 1024;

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
    /// Made at the first byte.
    codec: Option<Box<dyn DecodeV2 + Send>>,
    input: Bytes,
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

    fn codec(self, first_byte: u8) -> Box<dyn DecodeV2 + Send> {
        match self {
            Self::Gzip => Box::new(GzipDecoder::new()),
            // Some servers leave zlib's header out, and clients have learnt to take both.
            Self::Deflate if first_byte & 0x8f == 0x08 => Box::new(ZlibDecoder::new()),
            Self::Deflate => Box::new(DeflateDecoder::new()),
            Self::Brotli => Box::new(BrotliDecoder::new()),
            Self::Zstd => Box::new(ZstdDecoder::new()),
        }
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
            self.codec = self.coding.zip(chunk.first()).map(|(coding, &first)| coding.codec(first));
        }
        self.input = chunk;
    }

    /// The next decoded chunk, or none if more input is needed.
    pub fn pull(&mut self) -> io::Result<Option<Bytes>> {
        let Some(codec) = &mut self.codec else {
            return Ok(Some(std::mem::take(&mut self.input)).filter(|chunk| !chunk.is_empty()));
        };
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
                codec.reinit()?;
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
        Ok((length > 0).then(|| chunk.into()))
    }

    /// Checks, after the last chunk, that the encoding came to its end.
    pub fn finish(&self) -> io::Result<()> {
        match self.state {
            State::Within => Err(io::Error::other("the encoded body ends too soon")),
            State::Unused | State::Between => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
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

    #[test]
    fn unknown_and_stacked_encodings_are_errors() {
        assert!(decode("compress", b"x", 1).is_err());
        assert!(decode("gzip, br", b"x", 1).is_err());
        assert_eq!(decode("Identity", b"x", 1).unwrap(), b"x");
    }
}
