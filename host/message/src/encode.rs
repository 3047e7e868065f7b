//! Applies a `content-encoding`. The client is on this machine, so speed matters more than size.

use std::io;

use bytes::Bytes;
use compression_codecs::brotli::params::EncoderParams;
use compression_codecs::core::Level;
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::zstd::params::CParameter;
use compression_codecs::{BrotliEncoder, EncodeV2, GzipEncoder, ZlibEncoder, ZstdEncoder};

use crate::Coding;

/// A window of 64 KiB, which keeps an open stream's memory small.
const WINDOW_BITS: u8 = 16;

pub struct Encoder {
    codec: Box<dyn EncodeV2 + Send>,
    output: Vec<u8>,
}

impl Encoder {
    /// The approximate memory that an encoder uses, in bytes.
    pub fn size(coding: Coding) -> usize {
        match coding {
            Coding::Gzip | Coding::Deflate => 384 << 10,
            Coding::Zstd => 512 << 10,
            Coding::Brotli => 1 << 20,
        }
    }

    pub fn new(coding: Coding) -> Self {
        let codec: Box<dyn EncodeV2 + Send> = match coding {
            Coding::Gzip => Box::new(GzipEncoder::new(Level::Fastest.into())),
            Coding::Deflate => Box::new(ZlibEncoder::new(Level::Fastest.into())),
            Coding::Brotli => Box::new(BrotliEncoder::new(
                EncoderParams::default().quality(Level::Precise(2)).window_size(WINDOW_BITS.into()),
            )),
            Coding::Zstd => Box::new(ZstdEncoder::new_with_params(
                1,
                &[CParameter::window_log(WINDOW_BITS.into())],
            )),
        };
        Self { codec, output: Vec::new() }
    }

    pub fn write(&mut self, plain: &[u8]) -> io::Result<()> {
        let mut input = PartialBuffer::new(plain);
        self.run(|codec, output| {
            if !input.unwritten().is_empty() {
                codec.encode(&mut input, output)?;
            }
            Ok(input.unwritten().is_empty())
        })
    }

    /// Makes everything written so far decodable from the output of [`take`](Self::take).
    pub fn flush(&mut self) -> io::Result<()> {
        self.run(|codec, output| codec.flush(output))
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.run(|codec, output| codec.finish(output))
    }

    /// Returns the bytes encoded since the last call.
    pub fn take(&mut self) -> Bytes {
        std::mem::take(&mut self.output).into()
    }

    /// Calls `step` with an empty output buffer until it returns true.
    fn run(
        &mut self,
        mut step: impl FnMut(&mut dyn EncodeV2, &mut WriteBuffer<'_>) -> io::Result<bool>,
    ) -> io::Result<()> {
        let mut buffer = [0; 8 * 1024];
        loop {
            let mut output = WriteBuffer::new_initialized(&mut buffer);
            let is_done = step(&mut *self.codec, &mut output)?;
            self.output.extend_from_slice(output.written());
            if is_done {
                return Ok(());
            }
        }
    }
}
