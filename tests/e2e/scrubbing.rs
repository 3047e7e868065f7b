//! Secrets are masked in responses from their hosts, and nothing else changes.

use std::io::Write;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::differential::coding::encode;
use crate::lab::{ALL_PROTOCOLS, Lab, Output, Request, reply};

const VALUE: &str = "s3cr3t/value+0123456789";
const MASK: &str = "***********************";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n";

fn lab() -> Lab {
    let lab = Lab::with_probe();
    lab.export("TOKEN", VALUE).configure(
        "secrets.TOKEN = { fromEnv = 'TOKEN', hosts = ['*.own.test'], allowPlaintext = true }",
    );
    lab
}

#[track_caller]
fn run(lab: &Lab, script: &str) -> Output {
    lab.run(&["--allow", "*.test"], script)
}

fn with_length(headers: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

#[test]
fn no_part_of_a_response_carries_the_value() {
    let lab = lab();
    let response = format!(
        "HTTP/1.1 103 Early Hints\r\nLink: <{VALUE}>\r\n\r\n\
         HTTP/1.1 200 for {VALUE}\r\nSet-Cookie: a={VALUE}\r\nTransfer-Encoding: chunked\r\n\r\n\
         18\r\n{VALUE}\n\r\n0\r\nx-last: {VALUE}\r\n\r\n"
    );
    lab.answering("a.own.test", response.clone());
    lab.answering("foreign.test", response);
    let fetch = |host: &str| run(&lab, &format!("curl -sS -D - http://{host}/")).stdout;
    let plain = fetch("foreign.test");
    assert_eq!(plain.matches(VALUE).count(), 5, "{plain}");
    assert_eq!(fetch("a.own.test"), plain.replace(VALUE, MASK));
}

#[test]
fn each_way_of_injecting_is_masked_as_it_was_sent() {
    let lab = lab();
    let origin = lab.origin_with("a.own.test", ALL_PROTOCOLS, |request: Request| async move {
        let sent = request.headers().get("authorization").map(|value| value.to_str().unwrap());
        reply(format!("{}{}", request.uri().query().unwrap_or_default(), sent.unwrap_or_default()))
    });
    for (way, echo) in [
        (r#""prefix": "Bearer ""#, format!("Bearer {MASK}")),
        (r#""basicUser": "me""#, format!("Basic {}", "*".repeat(36))),
        (r#""query": "key""#, format!("key={MASK}****")),
    ] {
        let params = format!(r#"{{"secret": "TOKEN", {way}}}"#);
        lab.run(&["--handler", "injectSecret", "--params", &params], "get https://a.own.test/")
            .prints(&[&echo]);
    }
    assert_eq!(origin.headers("authorization")[0], format!("Bearer {VALUE}"));
}

#[test]
fn a_handler_sees_only_the_mask() {
    let lab = lab();
    lab.answering(
        "a.own.test",
        with_length(
            "Content-Encoding: gzip\r\n",
            &encode("gzip", format!("is {VALUE}").as_bytes()),
        ),
    );
    lab.run(&["--handler", "probe.wasm"], "get -H 'x-do: shout-response' http://a.own.test/")
        .prints(&[&format!("IS {MASK}")]);
}

#[test]
fn an_echo_is_masked_inside_each_encoding_and_across_chunks() {
    let lab = lab();
    for coding in ["identity", "gzip", "deflate", "br", "zstd"] {
        let plain = format!("before {VALUE} after");
        let body =
            if coding == "identity" { plain.into() } else { encode(coding, plain.as_bytes()) };
        lab.answering(
            &format!("{coding}.own.test:80"),
            with_length(&format!("Content-Encoding: {coding}\r\n"), &body),
        );
        lab.scripted(&format!("{coding}.own.test:81"), move |peer| {
            peer.head();
            peer.send(format!("{CHUNKED}Content-Encoding: {coding}\r\n\r\n"));
            for piece in body.chunks(body.len().div_ceil(2)).chain([&[][..]]) {
                peer.chunk(piece);
                std::thread::sleep(Duration::from_millis(100));
            }
        });
    }
    let script = "for coding in identity gzip deflate br zstd; do for port in 80 81; do
        get --compressed http://$coding.own.test:$port/; done; done";
    run(&lab, script).prints(&[&*format!("before {MASK} after"); 10]);
}

#[test]
fn an_encoded_body_without_an_echo_keeps_its_bytes_and_its_length() {
    let lab = lab();
    for (name, length) in [("small", 1000), ("large", 3 << 20)] {
        let body = encode(
            "zstd",
            &std::iter::repeat_with(|| fastrand::u8(..)).take(length).collect::<Vec<_>>(),
        );
        lab.write(name, &body);
        lab.answering(
            &format!("{name}.own.test"),
            with_length("Content-Encoding: zstd\r\n", &body),
        );
    }
    let script = r#"for name in small large; do
        length=$(curl -sS -o got -w '%header{content-length}' http://$name.own.test/)
        cmp got $name && [ "$length" = "$(wc -c <$name)" ] && echo same; done"#;
    run(&lab, script).prints(&["same"; 2]);
}

#[test]
fn a_large_encoded_body_with_a_length_is_cut_off_before_its_echo() {
    let lab = lab();
    let mut plain: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(3 << 20).collect();
    plain.extend(VALUE.bytes());
    lab.answering("a.own.test", with_length("Content-Encoding: zstd\r\n", &encode("zstd", &plain)));
    run(&lab, "can curl -o got http://a.own.test/; grep -ac s3cr3t got").prints(&["no", "0"]);
}

#[test]
fn an_unsearchable_encoding_is_neither_requested_nor_delivered() {
    let lab = lab();
    let origins = [("unknown", "compress"), ("stacked", "gzip, br"), ("damaged", "gzip")].map(
        |(name, coding)| {
            let response =
                with_length(&format!("Content-Encoding: {coding}\r\n"), VALUE.as_bytes());
            lab.answering(&format!("{name}.test"), response.clone());
            lab.answering(&format!("{name}.own.test"), response)
        },
    );
    let script = "for name in unknown stacked damaged; do
        status -H 'Accept-Encoding: dcb, gzip;q=0.5, *' http://$name.own.test/; status http://$name.test/; done";
    run(&lab, script).prints(&["502 unscrubbable-response", "200"].repeat(3));
    assert!(origins[0].notes()[0].contains("Accept-Encoding: gzip;q=0.5\r\n"));
}

#[test]
fn an_event_is_not_delayed_even_if_it_ends_with_a_prefix_of_the_secret() {
    for is_gzip in [false, true] {
        let (lab, barrier) = (lab(), Arc::new(Barrier::new(2)));
        let waiting = barrier.clone();
        lab.scripted("a.own.test", move |peer| {
            peer.head();
            peer.send(format!(
                "{CHUNKED}{}\r\n",
                if is_gzip { "Content-Encoding: gzip\r\n" } else { "" }
            ));
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            for event in ["first\n", "second s3", &format!("{}\n", &VALUE[2..])] {
                encoder.write_all(event.as_bytes()).and_then(|()| encoder.flush()).unwrap();
                peer.chunk(if is_gzip { std::mem::take(encoder.get_mut()) } else { event.into() });
                waiting.wait();
            }
        });
        let run = lab.start(&["--allow", "*.test"], "curl -sN --compressed http://a.own.test/");
        for seen in ["first\n", "second s3", &format!("s3{}\n", &MASK[2..])] {
            run.wait_for(seen);
            barrier.wait();
        }
    }
}

#[test]
fn a_value_stays_masked_after_it_has_been_replaced() {
    let lab = Lab::new();
    let _origin = lab.origin_with("a.test", ALL_PROTOCOLS, |_| async {
        reply("old-value new-value other-value")
    });
    let server = lab.configure("policy.enableInternet = true").serve();
    let secret = |value| json!({"value": value, "hosts": ["a.test"]});
    server.call("PUT /secrets/TOKEN", secret("other-value"));
    let mut workload = server.register("box", json!({"secrets": {"TOKEN": secret("old-value")}}));
    server.call("PUT /containers/box/secrets/TOKEN", secret("new-value"));
    assert_eq!(workload.get("https://a.test/").body, "********* ********* ***********");
}

#[test]
fn an_open_stream_masks_a_value_that_is_set_later() {
    let (lab, barrier) = (Lab::new(), Arc::new(Barrier::new(2)));
    let waiting = barrier.clone();
    lab.scripted("a.test", move |peer| {
        peer.head();
        peer.send(format!("{CHUNKED}\r\n"));
        peer.chunk("old-value\n");
        waiting.wait();
        peer.chunk("old-value new-value\n");
    });
    let server = lab.configure("policy.enableInternet = true").serve();
    let set =
        |value| server.call("PUT /secrets/TOKEN", json!({"value": value, "hosts": ["a.test"]}));
    set("old-value");
    let mut run = lab.join("box", &[]);
    assert_eq!(run.ask("curl -sN http://a.test/"), "*********");
    set("new-value");
    barrier.wait();
    run.wait_for("********* *********\n");
}
