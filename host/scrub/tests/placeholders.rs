//! Checks that an echoed secret becomes its placeholder, and that this never exposes a secret.

#![allow(clippy::unwrap_used, reason = "a test should panic on an unexpected error")]

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use outbound_message::{Body, PolledFrame, Response};
use outbound_scrub::{FilterOutput, Masker, Restorer, Scrubber, SecretPatterns, StreamFilter};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const VALUE: &str = "s3cr3t/value+1";
/// Has no placeholder, and contains the value that has one.
const OUTER: &str = "<<s3cr3t/value+1-and-more>>";
const SAME_LENGTH: &str = "PLACEHOLDER-14";
const LONGER: &str = "A-LONGER-PLACEHOLDER-1";

fn scrubber(placeholder: &str) -> Scrubber {
    let [value, outer] = [VALUE, OUTER].map(|text| Arc::new(SecretPatterns::new(text, 0)));
    Scrubber::new([value.clone(), outer]).with_placeholders(vec![(value, placeholder.into())])
}

/// The ways in which an origin may repeat `text`.
fn echoes(text: &str) -> String {
    let base64 = ["", "a:", "me:", "you:"].map(|user| STANDARD.encode(format!("{user}{text}")));
    let (url, json) = (text.replace('/', "%2F").replace('+', "%2B"), text.replace('/', "\\/"));
    let inside = STANDARD.encode(format!("{{'key': '{text}', 'n': 1}}"));
    format!("{text} ?key={url} '{json}' {} {inside}", base64.join(" Basic "))
}

/// Yields its chunks one by one, with or without stating its length.
struct Chunks(VecDeque<Bytes>, bool);

impl http_body::Body for Chunks {
    type Data = Bytes;
    type Error = outbound_message::BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> PolledFrame {
        Poll::Ready(self.0.pop_front().map(Frame::data).map(Ok))
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.0.iter().map(|chunk| chunk.len() as u64).sum();
        if self.1 { SizeHint::with_exact(length) } else { SizeHint::default() }
    }
}

async fn received(placeholder: &str, text: &str, piece: usize, has_length: bool) -> String {
    let chunks = text.as_bytes().chunks(piece).map(Bytes::copy_from_slice).collect();
    let mut response = Response::new(Body::stream(Chunks(chunks, has_length)));
    let headers = response.headers_mut();
    headers.insert("content-type", "application/vnd.git-lfs+json".parse().unwrap());
    headers.extend(has_length.then(|| (http::header::CONTENT_LENGTH, text.len().into())));
    let (head, body) = scrubber(placeholder).mask_response(response).await.unwrap().into_parts();
    let stated = body.size_hint().exact();
    let body = body.collect().await.unwrap().to_bytes();
    let length = has_length.then_some(body.len() as u64);
    assert_eq!([stated, outbound_message::framing::content_length(&head.headers)], [length; 2]);
    String::from_utf8(body.into()).unwrap()
}

#[tokio::test]
async fn each_form_is_restored_however_the_body_is_split() {
    for (piece, has_length) in (1..40).flat_map(|piece| [(piece, true), (piece, false)]) {
        for placeholder in [SAME_LENGTH, LONGER] {
            assert_eq!(
                received(placeholder, &echoes(VALUE), piece, has_length).await,
                echoes(placeholder)
            );
        }
    }
}

#[tokio::test]
async fn a_large_body_keeps_its_stated_length() {
    let (filler, mask) = (" ".repeat(2 << 20), "*".repeat(VALUE.len()));
    for (placeholder, expected) in [(SAME_LENGTH, SAME_LENGTH), (LONGER, &mask)] {
        let body = received(placeholder, &format!("{filler}{VALUE}"), 1 << 16, true).await;
        assert_eq!(body.trim_start(), expected);
    }
}

#[test]
fn a_header_gets_the_placeholder() {
    let value = format!("/next?key=s3cr3t%2Fvalue%2B1&{OUTER}").parse().unwrap();
    let mut headers = HeaderMap::from_iter([(http::header::LOCATION, value)]);
    scrubber(LONGER).mask_headers(&mut headers);
    assert_eq!(headers["location"], format!("/next?key={LONGER}&{}", "*".repeat(OUTER.len())));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_pause_exposes_the_rest_of_a_secret(
        words in vec(proptest::sample::select(&["s", "<", " ", "x", VALUE, OUTER][..]), 0..12),
        piece in 1..40_usize,
    ) {
        let (scrubber, mut output) = (scrubber(LONGER), FilterOutput::default());
        let mut restorer = Restorer::new(&scrubber, &HeaderMap::new(), false);
        for chunk in words.concat().as_bytes().chunks(piece) {
            restorer.feed(Bytes::copy_from_slice(chunk), &mut output).unwrap();
            if restorer.can_flush_held() {
                restorer.flush_held(&mut output);
            }
        }
        restorer.finish(&mut output).unwrap();
        let mut masker = Masker::new(&scrubber);
        let masked = [masker.mask(output.take().unwrap_or_default()), masker.end()].concat();
        let masked = String::from_utf8(masked).unwrap();
        prop_assert!(!masked.contains("cr3t") && !masked.contains("more"), "{}", masked);
    }
}
