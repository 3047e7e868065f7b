//! The content codings in which the server can search for a secret.

use std::io::{self, Read};

use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder};

pub const SEARCHABLE: [&str; 5] = ["gzip", "deflate", "br", "zstd", "identity"];

pub fn encode(coding: &str, plain: &[u8]) -> Vec<u8> {
    match coding {
        "gzip" => all(GzEncoder::new(plain, Compression::fast())),
        "deflate" => all(ZlibEncoder::new(plain, Compression::fast())),
        "br" => all(brotli::CompressorReader::new(plain, 4096, 1, 18)),
        "zstd" => zstd::encode_all(plain, 1),
        _ => all(plain),
    }
    .unwrap()
}

pub fn decode(coding: &[u8], encoded: &[u8]) -> io::Result<Vec<u8>> {
    match coding {
        b"gzip" => all(MultiGzDecoder::new(encoded)),
        b"deflate" => all(ZlibDecoder::new(encoded)),
        b"br" => all(brotli::Decompressor::new(encoded, 4096)),
        b"zstd" => zstd::decode_all(encoded),
        _ => all(encoded),
    }
}

fn all(mut reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).map(|_| bytes)
}
