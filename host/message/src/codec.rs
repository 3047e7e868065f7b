//! The decompressors, and how much memory each uses.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use brotli::enc::StandardAlloc;
use brotli::{Allocator, BrotliDecompressStream, BrotliResult, BrotliState, SliceWrapper};
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::{DecodeV2, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};

use crate::Coding;

/// A window of 32 KiB, and tables.
const DEFLATE_SIZE: usize = 64 << 10;
/// Memory besides the window: tables, and input and output blocks of 128 KiB.
const ZSTD_OVERHEAD: usize = 512 << 10;
/// The zstd library rejects a larger window.
const ZSTD_MAX_WINDOW: usize = 128 << 20;
/// The maximum length of a frame header (RFC 8878, section 3.1.1).
const ZSTD_HEADER: usize = 18;
/// Memory besides the window: the tables of a typical stream.
const BROTLI_OVERHEAD: usize = 512 << 10;

pub(crate) enum Codec {
    Deflate(Box<dyn DecodeV2 + Send>),
    Brotli(Box<Brotli>),
    Zstd(Box<Zstd>),
}

/// The brotli library fills its window before it produces output, so its allocations are counted.
pub(crate) struct Brotli {
    state: BrotliState<CountingAllocator, CountingAllocator, CountingAllocator>,
    allocated: CountingAllocator,
    window: usize,
}

/// The zstd library allocates its entire window at once, but touches only as much as it has
/// decoded.
pub(crate) struct Zstd {
    decoder: ZstdDecoder,
    /// The first consumed bytes of the current frame.
    header: Vec<u8>,
    /// The largest window of any frame so far.
    window: usize,
    decoded: usize,
}

#[derive(Clone, Default)]
struct CountingAllocator(Arc<AtomicUsize>);

impl Codec {
    pub fn new(coding: Coding, first_byte: u8) -> Self {
        match coding {
            Coding::Gzip => Self::Deflate(Box::new(GzipDecoder::new())),
            // Some origins omit the zlib header, and clients accept both forms.
            Coding::Deflate if first_byte & 0x8f == 0x08 => {
                Self::Deflate(Box::new(ZlibDecoder::new()))
            }
            Coding::Deflate => Self::Deflate(Box::new(DeflateDecoder::new())),
            Coding::Brotli => Self::Brotli(Brotli::new(first_byte)),
            Coding::Zstd => Self::Zstd(Box::new(Zstd {
                decoder: ZstdDecoder::new(),
                header: Vec::new(),
                window: 0,
                decoded: 0,
            })),
        }
    }

    /// Prepares for another stream after one has ended.
    pub fn restart(&mut self) -> io::Result<()> {
        match self {
            Self::Deflate(decoder) => decoder.reinit(),
            Self::Brotli(_) => {
                Err(io::Error::other("there is extra data after the end of the encoded body"))
            }
            Self::Zstd(zstd) => {
                zstd.header.clear();
                zstd.decoder.reinit()
            }
        }
    }

    /// Returns whether the stream has ended.
    pub fn decode(
        &mut self,
        input: &mut PartialBuffer<&[u8]>,
        output: &mut WriteBuffer<'_>,
    ) -> io::Result<bool> {
        match self {
            Self::Deflate(decoder) => decoder.decode(input, output),
            Self::Brotli(brotli) => brotli.decode(input, output),
            Self::Zstd(zstd) => zstd.decode(input, output),
        }
    }

    /// The memory in use now, in bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Deflate(_) => DEFLATE_SIZE,
            Self::Brotli(brotli) => brotli.allocated.0.load(Relaxed) + size_of::<Brotli>(),
            Self::Zstd(zstd) => zstd.window.min(zstd.decoded) + ZSTD_OVERHEAD,
        }
    }

    /// The most memory that the current stream can need. `input` is the stream's next bytes.
    pub fn largest_size(&self, input: &[u8]) -> usize {
        match self {
            Self::Deflate(_) => DEFLATE_SIZE,
            Self::Brotli(brotli) => self.size().max(brotli.window + BROTLI_OVERHEAD),
            Self::Zstd(zstd) => {
                let header = [&zstd.header, &input[..input.len().min(ZSTD_HEADER)]].concat();
                zstd.window.max(zstd_window(&header).unwrap_or(0)) + ZSTD_OVERHEAD
            }
        }
    }
}

impl Brotli {
    fn new(first_byte: u8) -> Box<Self> {
        let allocated = CountingAllocator::default();
        // Strict, so that a window is at most 16 MiB.
        let state =
            BrotliState::new_strict(allocated.clone(), allocated.clone(), allocated.clone());
        // RFC 7932, section 9.1. The other bit patterns mean 17 bits or fewer.
        let bits = 17 + if first_byte & 1 == 1 { (first_byte >> 1) & 7 } else { 0 };
        Box::new(Self { state, allocated, window: 1 << bits })
    }

    fn decode(
        &mut self,
        input: &mut PartialBuffer<&[u8]>,
        output: &mut WriteBuffer<'_>,
    ) -> io::Result<bool> {
        let (from, to) = (input.unwritten(), output.initialize_unwritten());
        let (mut read, mut written) = (0, 0);
        let result = BrotliDecompressStream(
            &mut from.len(),
            &mut read,
            from,
            &mut to.len(),
            &mut written,
            to,
            &mut 0,
            &mut self.state,
        );
        if matches!(result, BrotliResult::ResultFailure) {
            return Err(io::Error::other("the encoding is malformed"));
        }
        input.advance(read);
        output.advance(written);
        Ok(matches!(result, BrotliResult::ResultSuccess))
    }
}

impl Zstd {
    fn decode(
        &mut self,
        input: &mut PartialBuffer<&[u8]>,
        output: &mut WriteBuffer<'_>,
    ) -> io::Result<bool> {
        let (read, written) = (input.written_len(), output.written_len());
        let result = self.decoder.decode(input, output);
        self.header.extend(input.written()[read..].iter().take(ZSTD_HEADER - self.header.len()));
        self.window = self.window.max(zstd_window(&self.header).unwrap_or(0));
        self.decoded = self.decoded.saturating_add(output.written_len() - written);
        result
    }
}

/// Returns `None` if the header is incomplete or belongs to a skippable frame.
fn zstd_window(header: &[u8]) -> Option<usize> {
    let window = match *header {
        [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => return None,
        [0x28, 0xb5, 0x2f, 0xfd, flags, window, ..] if flags & 0x20 == 0 => {
            (8 + u64::from(window & 7)) << (7 + (window >> 3))
        }
        // A single segment, whose window is as large as its content.
        [0x28, 0xb5, 0x2f, 0xfd, flags, ref rest @ ..] => {
            let dictionary = [0, 1, 2, 4][usize::from(flags & 3)];
            let size = rest.get(dictionary..dictionary + (1 << (flags >> 6)))?;
            size.iter().rfold(0, |size, &byte| size << 8 | u64::from(byte))
        }
        // A legacy format from before the standard.
        [_, _, _, _, _, ..] => u64::MAX,
        _ => return None,
    };
    Some(window.min(ZSTD_MAX_WINDOW as u64) as usize)
}

impl<T: Clone + Default> Allocator<T> for CountingAllocator {
    type AllocatedMemory = <StandardAlloc as Allocator<T>>::AllocatedMemory;

    fn alloc_cell(&mut self, length: usize) -> Self::AllocatedMemory {
        self.0.fetch_add(length * size_of::<T>(), Relaxed);
        StandardAlloc::default().alloc_cell(length)
    }

    fn free_cell(&mut self, cell: Self::AllocatedMemory) {
        self.0.fetch_sub(size_of_val::<[T]>(cell.slice()), Relaxed);
    }
}
