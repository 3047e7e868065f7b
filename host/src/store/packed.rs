//! How the lines of a row are stored: as they are, or as a byte 1, their length in four bytes with the
//! lowest first, and one LZ4 block. Packing costs less than writing the bytes that it saves.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

const LZ4: u8 = 1;
/// Less fits a page as it is.
const SMALLEST: usize = 2048;
/// LZ4 shrinks nothing by more.
const BEST_RATIO: usize = 255;

pub fn pack(lines: &[u8]) -> Cow<'_, [u8]> {
    match lines.len() < SMALLEST {
        true => lines.into(),
        false => [&[LZ4][..], &lz4_flex::compress_prepend_size(lines)].concat().into(),
    }
}

pub fn unpack(stored: Vec<u8>) -> Result<Vec<u8>> {
    const DAMAGED: &str = "a row of the history is damaged; restore a backup";
    let Some(packed) = stored.strip_prefix(&[LZ4]) else { return Ok(stored) };
    let (length, block) = lz4_flex::block::uncompressed_size(packed).context(DAMAGED)?;
    ensure!(length <= block.len() * BEST_RATIO, DAMAGED);
    lz4_flex::decompress(block, length).context(DAMAGED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_come_back_whole_or_not_at_all() {
        for count in [0, 1, 10_000] {
            let lines = "{\"position\":1}\n".repeat(count).into_bytes();
            assert_eq!(unpack(pack(&lines).into()).unwrap(), lines);
        }
        let packed = pack(&[b'x'; 5000]).into_owned();
        assert!(packed.len() < 100);
        assert!(unpack(packed[..packed.len() - 1].into()).is_err());
        assert!(unpack(vec![LZ4, 255, 255, 255, 255, 0]).is_err());
    }
}
