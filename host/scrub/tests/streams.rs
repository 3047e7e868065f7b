//! Checks that masking gives the same result however a stream is split and wherever it pauses.

#![allow(clippy::unwrap_used, reason = "a test should panic on an unexpected error")]

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::BodyExt;
use outbound_message::{Coding, Encoder, Response};
use outbound_scrub::{
    FilterOutput, GrpcMasker, Masker, Scrubber, SecretPatterns, StreamFilter, WebSocketMasker,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// These values overlap themselves and each other.
const VALUES: [&str; 2] = ["abababab-abab", "bab-ababx"];

fn scrubber_of(values: &[&str]) -> Scrubber {
    Scrubber::new(values.iter().map(|value| SecretPatterns::new(value, 0).into()))
}

fn text() -> impl Strategy<Value = Vec<u8>> {
    let words = proptest::sample::select(
        &["a", "b", "ab", "-", "x", "*", "abab", VALUES[0], VALUES[1]][..],
    );
    vec(words, 0..12).prop_map(|words| words.concat().into())
}

/// A reference implementation of masking.
fn masked(text: &[u8]) -> Vec<u8> {
    let mut masked = text.to_vec();
    for (at, value) in (0..text.len()).flat_map(|at| VALUES.map(|value| (at, value))) {
        if text[at..].starts_with(value.as_bytes()) {
            masked[at..at + value.len()].fill(b'*');
        }
    }
    masked
}

fn run_filter(mut filter: impl StreamFilter, input: &[u8], piece: usize, pauses: bool) -> Vec<u8> {
    let mut output = FilterOutput::default();
    for chunk in input.chunks(piece) {
        filter.feed(Bytes::copy_from_slice(chunk), &mut output).unwrap();
        if pauses && filter.can_flush_held() {
            filter.flush_held(&mut output);
        }
    }
    output.take().unwrap_or_default().into()
}

/// A message in fragments of `size`, with a ping between them.
fn fragments(payload: &[u8], size: usize, ping: &[u8]) -> Vec<u8> {
    let frame = |first: u8, payload: &[u8]| match payload.len() {
        short @ ..126 => [&[first, short as u8], payload].concat(),
        long => [&[first, 126][..], &(long as u16).to_be_bytes(), payload].concat(),
    };
    let data =
        payload.chunks(size).enumerate().map(|(index, part)| frame(u8::from(index == 0), part));
    data.flat_map(|data| [data, frame(0x89, ping)]).chain([frame(0x80, &[])]).flatten().collect()
}

fn grpc_message(payload: &[u8], is_compressed: bool) -> Vec<u8> {
    let payload = if is_compressed { encode(Coding::Gzip, payload) } else { payload.to_vec() };
    [&[is_compressed.into()][..], &(payload.len() as u32).to_be_bytes(), &payload].concat()
}

fn encode(coding: Coding, plain: &[u8]) -> Vec<u8> {
    let mut encoder = Encoder::new(coding);
    encoder.write(plain).and_then(|()| encoder.finish()).unwrap();
    encoder.take().into()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn bytes(text in text(), piece in 1..40_usize) {
        let text = [&text, &b"\n"[..]].concat();
        prop_assert_eq!(run_filter(Masker::new(&scrubber_of(&VALUES)), &text, piece, false), masked(&text));
    }

    #[test]
    fn pauses_reveal_only_a_short_prefix(text in text(), piece in 1..40_usize) {
        let text = [&text, &b"\n"[..]].concat();
        let (output, expected) = (run_filter(Masker::new(&scrubber_of(&VALUES)), &text, piece, true), masked(&text));
        prop_assert_eq!(output.len(), expected.len());
        let shown: Vec<_> = output.iter().zip(&expected).map(|(got, right)| got != right).collect();
        prop_assert!(!shown.windows(VALUES[0].len() / 4 + 1).any(|run| run.iter().all(|shown| *shown)));
    }

    #[test]
    fn websocket_messages(messages in vec(text(), 1..4), size in 1..200_usize, piece in 1..40_usize) {
        let framed = |mask: fn(&[u8]) -> Vec<u8>| -> Vec<u8> {
            messages.iter().flat_map(|text| fragments(&mask(text), size, &mask(VALUES[1].as_bytes()))).collect()
        };
        prop_assert_eq!(run_filter(WebSocketMasker::new(&scrubber_of(&VALUES)), &framed(<[u8]>::to_vec), piece, false), framed(masked));
    }

    #[test]
    fn grpc_messages(messages in vec((text(), any::<bool>()), 1..4), piece in 1..40_usize) {
        let input: Vec<_> = messages.iter().flat_map(|(text, is_compressed)| grpc_message(text, *is_compressed)).collect();
        let expected = messages.iter().flat_map(|(text, is_compressed)| grpc_message(&masked(text), *is_compressed && masked(text) == *text));
        let filter = GrpcMasker::new(&scrubber_of(&VALUES), Some(Coding::Gzip));
        prop_assert_eq!(run_filter(filter, &input, piece, false), expected.collect::<Vec<_>>());
    }
}

#[test]
fn invalid_framing_is_still_masked() {
    let (scrubber, text) = (scrubber_of(&VALUES), format!("hello {}\n", VALUES[0]).into_bytes());
    assert_eq!(run_filter(WebSocketMasker::new(&scrubber), &text, 3, false), masked(&text));
    assert_eq!(run_filter(GrpcMasker::new(&scrubber, None), &text, 3, false), masked(&text));
}

#[test]
fn the_common_encodings_are_found() {
    let scrubber = scrubber_of(&["pa/ss w+rd&\"é=1"]);
    for form in [
        "pa%2Fss%20w%2Brd%26%22%C3%A9%3D1",
        "pa%2fss+w%2brd%26%22%c3%a9%3d1",
        "pa/ss%20w%2Brd%26%22%C3%A9%3D1",
        r#"pa/ss w+rd&\"\u00e9=1"#,
        r#"pa\/ss w+rd&\"\u00e9=1"#,
        r#"pa/ss w+rd\u0026\"é=1"#,
        "pa/ss w+rd&amp;&quot;é=1",
        "pa/ss w&#43;rd&amp;&#34;é=1",
        "pa%252Fss%2520w%252Brd%2526%2522%25C3%25A9%253D1",
    ] {
        assert_eq!(scrubber.mask(form.as_bytes()), Some(vec![b'*'; form.len()]), "{form}");
    }
    for user in ["", "a", "ab"] {
        let masked =
            scrubber.mask(STANDARD.encode(format!("{user}:pa/ss w+rd&\"é=1")).as_bytes()).unwrap();
        assert!(masked.iter().filter(|&&byte| byte == b'*').count() >= 20);
    }
    assert_eq!(scrubber_of(&["abcd"]).mask(b"abcd"), None);
}

#[test]
fn a_header_whose_name_contains_a_secret_is_dropped() {
    let mut headers = HeaderMap::from_iter(
        ["x-mixedcasevalue", "x-token"]
            .map(|name| (HeaderName::from_static(name), HeaderValue::from(1))),
    );
    scrubber_of(&["MixedCaseValue", "token"]).mask_headers(&mut headers);
    assert_eq!(Vec::from_iter(headers.keys()), ["x-token"]);
}

#[tokio::test]
async fn a_secret_in_a_skippable_frame_is_removed() {
    let skippable =
        [&[0x50, 0x2a, 0x4d, 0x18, VALUES[0].len() as u8, 0, 0, 0], VALUES[0].as_bytes()].concat();
    let mut response =
        Response::new(Bytes::from([skippable, encode(Coding::Zstd, b"text")].concat()).into());
    response.headers_mut().insert("content-encoding", HeaderValue::from_static("zstd"));
    let body = scrubber_of(&VALUES)
        .mask_response(response)
        .await
        .unwrap()
        .collect()
        .await
        .unwrap()
        .to_bytes();
    assert_eq!(masked(&body), body);
    let mut decoder = Coding::Zstd.decoder();
    decoder.push(body);
    assert_eq!(decoder.pull().unwrap().unwrap(), "text");
}
