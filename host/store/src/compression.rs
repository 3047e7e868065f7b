//! Compresses the lines of a row. A row is stored either uncompressed, or as the byte 1, a four-byte little-endian
//! length and one LZ4 block. Compressing takes less time than writing the bytes that it saves.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

const LZ4: u8 = 1;
/// A smaller row fits in one database page without compression.
const MIN_BYTES: usize = 2048;
/// The highest compression ratio that LZ4 can reach.
const MAX_RATIO: usize = 255;

pub fn compress(lines: &[u8]) -> Cow<'_, [u8]> {
    match lines.len() < MIN_BYTES {
        true => lines.into(),
        false => [&[LZ4][..], &lz4_flex::compress_prepend_size(lines)].concat().into(),
    }
}

pub fn decompress(stored: Vec<u8>) -> Result<Vec<u8>> {
    const CORRUPT: &str = "a row of the history is corrupt; restore a backup";
    let Some(compressed) = stored.strip_prefix(&[LZ4]) else { return Ok(stored) };
    let (length, block) = lz4_flex::block::uncompressed_size(compressed).context(CORRUPT)?;
    ensure!(length <= block.len() * MAX_RATIO, CORRUPT);
    lz4_flex::decompress(block, length).context(CORRUPT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_round_trip_and_corrupt_rows_are_rejected() {
        for count in [0, 1, 10_000] {
            let lines = "{\"position\":1}\n".repeat(count).into_bytes();
            assert_eq!(decompress(compress(&lines).into()).unwrap(), lines);
        }
        let compressed = compress(&[b'x'; 5000]).into_owned();
        assert!(compressed.len() < 100);
        assert!(decompress(compressed[..compressed.len() - 1].into()).is_err());
        assert!(decompress(vec![LZ4, 255, 255, 255, 255, 0]).is_err());
    }
}
