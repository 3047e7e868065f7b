//! What the project parses itself, and what must hold of it for any input. `FUZZ_TARGET` names one.

#![no_main]
#![allow(clippy::unwrap_used, reason = "a surprise is a finding")]

// The host's crate has no interface but its command, and would bring wasmtime along.
#[path = "../../host/src/dns/answer.rs"]
mod answer;
#[allow(dead_code, reason = "only its look-ups are reached from a query")]
#[path = "../../host/src/dns/names.rs"]
mod names;

use std::future::ready;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use bytes::{Bytes, BytesMut};
use outbound_http1::{HeadLimits, Parser};
use outbound_message::{Coding, Opening};
use outbound_policy::config::{ProxyUrl, Source};
use outbound_policy::{Applies, Destination, PathPattern, Pattern};
use outbound_scrub::{Envelopes, Frames, Masker, Needles, Output, Scrubber, Sieve};

use self::names::Names;

const VALUE: &str = "secret/value";

static SCRUBBER: LazyLock<Scrubber> =
    LazyLock::new(|| Scrubber::new([Needles::of(VALUE, 0).into()]));
static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match &*std::env::var("FUZZ_TARGET").unwrap() {
        "opening" => opening,
        "http1" => http1,
        "dns" => dns,
        "patterns" => patterns,
        "configuration" => configuration,
        "codings" => codings,
        "bytes" => |input| {
            drop(sift(|| Masker::new(&SCRUBBER), input).inspect(|out| assert!(!has_echo(out))))
        },
        "websocket" => |input| {
            drop(sift(|| Frames::new(&SCRUBBER), input).inspect(|out| is_masked_start(out, input)))
        },
        "grpc" => |input| drop(sift(|| Envelopes::new(&SCRUBBER, Some(Coding::Gzip)), input)),
        other => panic!("there is no target {other}"),
    });

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

/// More bytes never change a verdict.
fn opening(input: &[u8]) {
    let early = Opening::of(&input[..input.len() / 2]);
    assert!(early.is_none_or(|early| early == Opening::Other || Some(early) == Opening::of(input)));
}

/// Heads and bodies do not depend on where the input is cut.
fn http1(input: &[u8]) {
    let read = |piece: usize, is_request: bool| {
        let mut parser = Parser::new(HeadLimits { bytes: 4096, lines: 100 });
        let (mut buffer, mut body, mut found) = (BytesMut::new(), None, Vec::new());
        for bytes in input.chunks(piece) {
            buffer.extend_from_slice(bytes);
            loop {
                let Some((_, decoder)) = &mut body else {
                    body = match is_request {
                        true => parser
                            .request(&mut buffer)
                            .ok()?
                            .map(|all| (format!("{:?}", all.head), all.body)),
                        false => parser
                            .response(&mut buffer, &http::Method::GET)
                            .ok()?
                            .map(|all| (format!("{:?}", all.head), all.body)),
                    };
                    let Some((head, _)) = &body else { break };
                    found.extend(head.bytes());
                    continue;
                };
                match decoder.next(&mut buffer).ok()? {
                    Some(frame) => found.extend(frame.into_data().unwrap_or_default()),
                    None if decoder.is_done() => body = None,
                    None => break,
                }
            }
        }
        buffer.is_empty().then_some(found)
    };
    for is_request in [true, false] {
        assert_eq!(read(usize::MAX, is_request), read(input.len() % 7 + 1, is_request));
    }
}

fn dns(input: &[u8]) {
    let resolve = |name| ready(names::addresses_of(Names::default().slot_for(name, false)));
    let answered =
        pin!(answer::answer(input, resolve)).poll(&mut Context::from_waker(Waker::noop()));
    if let Poll::Ready(Some(reply)) = answered {
        assert_eq!(reply[..2], input[..2]);
        simple_dns::Packet::parse(&reply).unwrap();
    }
}

/// A canonical form reads as itself, and no path with a dot segment is taken to be inside.
fn patterns(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(pattern) = text.parse::<Pattern>() {
        assert_eq!(pattern.to_string().parse::<Pattern>().unwrap(), pattern);
    }
    if let Ok(destination) = Destination::parse(&text, 443) {
        assert_eq!(Destination::parse(&destination.to_string(), 1).unwrap(), destination);
    }
    if "/pub/*".parse::<PathPattern>().unwrap().covers(&text) == Applies::Yes {
        assert!(!text.split('/').any(|segment| segment == ".."));
    }
    let _ = (text.parse::<ProxyUrl>(), text.parse::<PathPattern>(), Needles::of(&text, 0));
}

fn configuration(input: &[u8]) {
    let _ = Source::new("fuzz", input).and_then(|source| source.parse());
}

/// Decoding ends, and does not depend on where the input is cut.
fn codings(input: &[u8]) {
    let Some((&first, input)) = input.split_first() else { return };
    let coding =
        [Coding::Gzip, Coding::Deflate, Coding::Brotli, Coding::Zstd][usize::from(first % 4)];
    let decode = |piece: usize| {
        let (mut decoder, mut plain) = (coding.decoder(), Vec::new());
        for chunk in input.chunks(piece) {
            decoder.push(Bytes::copy_from_slice(chunk));
            while let Some(chunk) = decoder.pull().ok().filter(|_| plain.len() < 1 << 18)? {
                plain.extend(chunk);
            }
        }
        decoder.finish().ok().map(|()| plain)
    };
    if let Some((whole, cut)) = decode(usize::MAX).zip(decode(usize::from(first / 4) + 1)) {
        assert_eq!(whole, cut);
    }
}

/// The output, which does not depend on where the input is cut. None if the input is refused.
fn sift<S: Sieve>(sieve: impl Fn() -> S, input: &[u8]) -> Option<Bytes> {
    let [whole, cut] = [usize::MAX, input.len() % 7 + 1].map(|piece| {
        let (mut sieve, mut output) = (sieve(), Output::default());
        input
            .chunks(piece)
            .try_for_each(|chunk| sieve.feed(Bytes::copy_from_slice(chunk), &mut output))
            .ok()?;
        sieve.finish(&mut output).ok().map(|()| output.take().unwrap_or_default())
    });
    whole.zip(cut).map(|(whole, cut)| {
        assert_eq!(whole, cut);
        whole
    })
}

fn has_echo(output: &[u8]) -> bool {
    output.windows(VALUE.len()).any(|window| window == VALUE.as_bytes())
}

/// Nothing is added, moved or changed but by masking.
fn is_masked_start(output: &[u8], input: &[u8]) {
    assert!(output.len() <= input.len());
    assert!(output.iter().zip(input).all(|(out, sent)| out == sent || *out == b'*'));
}
