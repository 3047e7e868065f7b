//! Undoes a `content-encoding`, a bounded piece at a time.

use std::io;

use bytes::{Buf, Bytes};
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::{BrotliDecoder, DecodeV2, GzipDecoder, ZlibDecoder, ZstdDecoder};
use http::HeaderValue;

/// The most that one [`Decoder::pull`] yields, however well the input was compressed.
const CHUNK: usize = 32 * 1024;

/// Takes encoded chunks and yields decoded ones. The default passes bytes through.
#[derive(Default)]
pub struct Decoder {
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

impl Decoder {
    /// A decoder for the values of `content-encoding`.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a HeaderValue>) -> io::Result<Self> {
        let names =
            values.into_iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let names = names.map(|name| name.trim_ascii().to_ascii_lowercase());
        let names: Vec<_> = names.filter(|name| !name.is_empty() && name != b"identity").collect();
        let codec: Box<dyn DecodeV2 + Send> = match &*names.join(&b',') {
            b"" => return Ok(Self::default()),
            b"gzip" | b"x-gzip" => Box::new(GzipDecoder::new()),
            b"deflate" => Box::new(ZlibDecoder::new()),
            b"br" => Box::new(BrotliDecoder::new()),
            b"zstd" => Box::new(ZstdDecoder::new()),
            other => {
                return Err(io::Error::other(format!(
                    "the encoding \"{}\" is not supported",
                    other.escape_ascii()
                )));
            }
        };
        Ok(Self { codec: Some(codec), ..Self::default() })
    }

    /// Hands over the next encoded chunk, once [`pull`](Self::pull) has yielded none.
    pub fn push(&mut self, chunk: Bytes) {
        debug_assert!(self.input.is_empty());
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
    use compression_codecs::core::Level;
    use compression_codecs::{BrotliEncoder, EncodeV2, GzipEncoder, ZlibEncoder, ZstdEncoder};

    use super::*;

    fn encode(name: &str, plain: &[u8]) -> Vec<u8> {
        let mut encoder: Box<dyn EncodeV2> = match name {
            "gzip" => Box::new(GzipEncoder::new(Level::Fastest.into())),
            "deflate" => Box::new(ZlibEncoder::new(Level::Fastest.into())),
            "br" => Box::new(BrotliEncoder::new(
                compression_codecs::brotli::params::EncoderParams::default()
                    .quality(Level::Fastest),
            )),
            _ => Box::new(ZstdEncoder::new(1)),
        };
        let mut encoded = vec![0; plain.len() + 1024];
        let (mut input, mut output) =
            (PartialBuffer::new(plain), WriteBuffer::new_initialized(&mut encoded));
        while !input.unwritten().is_empty() {
            encoder.encode(&mut input, &mut output).unwrap();
        }
        while !encoder.finish(&mut output).unwrap() {}
        output.written().to_vec()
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
    fn a_second_member_is_not_hidden() {
        let encoded = [encode("gzip", b"harmless "), encode("gzip", b"and more")].concat();
        assert_eq!(decode("gzip", &encoded, 1000).unwrap(), b"harmless and more");
    }

    #[test]
    fn unknown_and_stacked_encodings_are_errors() {
        assert!(decode("compress", b"x", 1).is_err());
        assert!(decode("gzip, br", b"x", 1).is_err());
        assert_eq!(decode("Identity", b"x", 1).unwrap(), b"x");
    }
}
