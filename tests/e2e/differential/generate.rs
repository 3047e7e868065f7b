//! Generates exchanges that both ends of a route can express.

use fastrand::Rng;

use super::case::{
    Case, Expectation, Fields, Framing, Message, Plan, RequestLine, Response, StatusLine, Text,
};
use super::coding::{self, SEARCHABLE};
use super::route::{Route, SECRET, Version};

const METHODS: &str = "GET GET GET POST POST PUT PATCH DELETE HEAD HEAD OPTIONS TRACE PROPFIND M-SEARCH get A_LONG.METHOD+OF~OURS";
const STATUSES: [u16; 20] = [
    200, 200, 200, 200, 200, 201, 204, 205, 206, 299, 301, 304, 304, 401, 404, 407, 418, 503, 599,
    999,
];
const REASONS: [&[u8]; 6] =
    [b"OK", b"Not Found", b"", b"quite  \tFine ", b"200 (again)", b"Tr\xe8s bien"];
const IN_TARGETS: &str = "a Zz 0 / // /./ /../ . .. %2f %2F %2e%2E %00 %c3%A9 % %zz é 日本 ;p=1 :@ !$&'()*+,= ~_- [] {} | ^ \\";
/// Headers that a proxy might be tempted to change.
const IN_REQUESTS: &str = "accept authorization cache-control cookie cookie forwarded if-none-match max-forwards range user-agent via x-forwarded-for";
const IN_RESPONSES: &str = "age alt-svc content-type date etag link location proxy-status server set-cookie set-cookie vary via www-authenticate";
const IN_TRAILERS: &str = "grpc-status grpc-message server-timing content-digest";
const IN_NAMES: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789-_.!#$%&'*+^`|~";

pub fn case(rng: &mut Rng, route: Route) -> Case {
    let mut request = request(rng, route);
    let expectation = match rng.u8(..12) {
        _ if request.message.body.0.is_empty() => Expectation::Absent,
        0 | 1 => Expectation::Met,
        2 => Expectation::Refused,
        _ => Expectation::Absent,
    };
    let mut early = interim(rng, &[102, 103]);
    if expectation != Expectation::Absent {
        add(rng, &mut request.message.headers, "expect", "100-continue");
    }
    if expectation == Expectation::Met {
        early.push(response_head(rng, 100));
    }
    let late = match expectation {
        Expectation::Absent => interim(rng, &[100, 102, 103]),
        _ => interim(rng, &[102, 103]),
    };
    let response = response(rng, route, &request.message.line.method, expectation);
    Case { request, expectation, early, late, response }
}

fn request(rng: &mut Rng, route: Route) -> Plan<RequestLine> {
    let method = word(rng, METHODS).to_owned();
    let target = if method == "OPTIONS" && rng.bool() { "*".into() } else { target(rng, route) };
    let mut headers = headers(rng, IN_REQUESTS);
    let port = if rng.bool() { format!(":{}", route.port()) } else { String::new() };
    let host = respell(rng, &route.host()) + &port;
    add(rng, &mut headers, "host", host);
    // Without TLS, the server uses HTTP/2 upstream only for gRPC.
    if route.origin == Version::Http2 && !route.tls {
        add(rng, &mut headers, "content-type", "application/grpc");
    }
    if one_in(rng, 4) {
        add(rng, &mut headers, "te", "trailers");
    }
    if one_in(rng, 3) {
        let mut codings = vec![pick(rng, &SEARCHABLE)];
        codings.extend(some(rng, 3, |rng| word(rng, "gzip;q=0.5 br zstd compress dcb;q=0.1")));
        rng.shuffle(&mut codings);
        let offer = codings.join(pick(rng, &[",", ", "]));
        add(rng, &mut headers, "accept-encoding", offer);
    }
    let mut message = Message::new(RequestLine { method, target }, headers);
    let framing = pick(rng, &[Framing::HeadOnly, Framing::Length, Framing::Chunked]);
    if framing != Framing::HeadOnly {
        fill(rng, &mut message, false);
    }
    plan(rng, message, framing, route.client)
}

fn response(
    rng: &mut Rng,
    route: Route,
    method: &str,
    expectation: Expectation,
) -> Plan<StatusLine> {
    let statuses = if expectation == Expectation::Refused { &[401, 417][..] } else { &STATUSES };
    let status = pick(rng, statuses);
    let mut message = response_head(rng, status);
    if !message.line.allows_body(method) {
        if rng.bool() {
            let length = if status == 204 { 0 } else { pick(rng, &[0, 7, 5_000_000_000_u64]) };
            add(rng, &mut message.headers, "content-length", length.to_string());
        }
        if one_in(rng, 3) {
            add(rng, &mut message.headers, "content-encoding", "gzip");
        }
        return plan(rng, message, Framing::HeadOnly, route.origin);
    }
    let other =
        if route.origin == Version::Http1 { Framing::UntilClose } else { Framing::HeadOnly };
    let framing =
        pick(rng, &[Framing::Length, Framing::Length, Framing::Chunked, Framing::Chunked, other]);
    if framing != Framing::HeadOnly && status != 205 {
        fill(rng, &mut message, route.has_secret);
    }
    if let (206, length @ 1..) = (status, message.body.0.len()) {
        add(rng, &mut message.headers, "content-range", format!("bytes 0-{}/*", length - 1));
    }
    plan(rng, message, framing, route.origin)
}

fn interim(rng: &mut Rng, statuses: &[u16]) -> Vec<Response> {
    let most = if one_in(rng, 5) { 3 } else { 0 };
    some(rng, most, |rng| {
        let status = pick(rng, statuses);
        response_head(rng, status)
    })
}

fn response_head(rng: &mut Rng, status: u16) -> Response {
    let line = StatusLine { status, reason: pick(rng, &REASONS).into() };
    let headers = if status < 200 { fields(rng, "link", 3) } else { headers(rng, IN_RESPONSES) };
    Message::new(line, headers)
}

fn plan<Line>(
    rng: &mut Rng,
    mut message: Message<Line>,
    framing: Framing,
    sender: Version,
) -> Plan<Line> {
    let length = message.body.0.len();
    if framing == Framing::Length {
        add(rng, &mut message.headers, "content-length", length.to_string());
    }
    let can_trail =
        framing == Framing::Chunked || framing == Framing::Length && sender == Version::Http2;
    if can_trail && rng.bool() {
        message.trailers = fields(rng, IN_TRAILERS, 5);
        // The `trailer` header announces none, some or all of them.
        let announced = message.trailers.0.iter().take(rng.usize(..6));
        let names: Vec<_> = announced.map(|(name, _)| &**name).collect();
        if !names.is_empty() {
            add(rng, &mut message.headers, "trailer", names.join(", "));
        }
    }
    let mut cuts = some(rng, 8, |rng| rng.usize(..=length));
    cuts.sort_unstable();
    Plan { message, framing, cuts, has_hop_headers: one_in(rng, 6) }
}

fn target(rng: &mut Rng, route: Route) -> Text {
    // This test's HTTP/2 library refuses these. The test with nginx covers them.
    let raw = if [route.client, route.origin] == [Version::Http1; 2] { "< > \" `" } else { "" };
    let mut part = |more: &'static str| {
        let most = if one_in(rng, 20) { 5000 } else { 6 };
        let pieces: Vec<_> =
            IN_TARGETS.split(' ').chain(more.split(' ')).chain(raw.split(' ')).collect();
        some(rng, most, |rng| pick(rng, &pieces)).concat()
    };
    let (path, query) = (part("\""), part("? ` &&"));
    match rng.u8(..5) {
        0 => format!("/{path}?"),
        1 | 2 => format!("/{path}?{query}"),
        _ => format!("/{path}"),
    }
    .into()
}

/// Within the limits of a request's head: 256 lines and 256 KiB.
fn headers(rng: &mut Rng, known: &'static str) -> Fields {
    let most = if one_in(rng, 12) { 240 } else { 8 };
    let mut headers = fields(rng, known, most);
    if one_in(rng, 12) {
        let most = pick(rng, &[10_000, 100_000]);
        let long = value(rng, most);
        add(rng, &mut headers, "x-long", long.0);
    }
    headers
}

fn fields(rng: &mut Rng, known: &'static str, most: usize) -> Fields {
    Fields(some(rng, most, |rng| {
        let name = match rng.u8(..3) {
            0 => word(rng, known).to_owned(),
            1 => word(rng, "x-again x-more").to_owned(),
            _ => {
                format!("y{}", String::from_iter(some(rng, 20, |rng| pick(rng, IN_NAMES) as char)))
            }
        };
        (respell(rng, &name), value(rng, 24))
    }))
}

fn value(rng: &mut Rng, most: usize) -> Text {
    let most = if one_in(rng, 10) { 0 } else { most };
    let mut value = some(rng, most, |rng| match rng.u8(..12) {
        0 => pick(rng, b"  \t,;\""),
        1 => rng.u8(0x80..),
        _ => rng.u8(b'!'..=b'~'),
    });
    if one_in(rng, 20) {
        value.extend(near_miss(rng));
    }
    // White space around a value is not part of it.
    value.trim_ascii().into()
}

/// Gives a message a body, and perhaps a content coding. The body has to match the coding only if
/// the server searches it for a secret.
fn fill<Line>(rng: &mut Rng, message: &mut Message<Line>, is_searched: bool) {
    let most = pick(rng, &[0, 0, 1, 50, 50, 50, 2000, 2000, 2000, 20_000, 70_000, 400_000]);
    let (length, mut body) = (rng.usize(most / 2..=most), Vec::new());
    while body.len() < length {
        let mut run = vec![rng.u8(..); rng.usize(..=length / 8 + 1)];
        match rng.u8(..4) {
            0 => {}
            1 => rng.fill(&mut run),
            2 => run = near_miss(rng).to_vec(),
            _ => run = b"\r\n0\r\n\r\nHTTP/1.1 200 OK\r\n\r\n".to_vec(),
        }
        body.extend(run);
    }
    body.truncate(length);
    if one_in(rng, 3) {
        let is_true = is_searched || rng.bool();
        let coding = pick(rng, if is_true { &SEARCHABLE } else { &["gzip", "compress", "br, x"] });
        if is_true {
            body = coding::encode(coding, &body);
        }
        add(rng, &mut message.headers, "content-encoding", coding);
    }
    message.body = body.into();
}

/// Returns a prefix of the secret, which the scrubber must buffer and then release.
fn near_miss(rng: &mut Rng) -> &'static [u8] {
    &SECRET.as_bytes()[..rng.usize(1..SECRET.len() / 2)]
}

fn add(rng: &mut Rng, fields: &mut Fields, name: &str, value: impl Into<Text>) {
    fields.0.insert(rng.usize(..=fields.0.len()), (respell(rng, name), value.into()));
}

fn respell(rng: &mut Rng, name: &str) -> String {
    let capitals = rng.u8(..3);
    name.chars().map(|c| if rng.u8(..2) < capitals { c.to_ascii_uppercase() } else { c }).collect()
}

fn some<T>(rng: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..=most)).map(|_| make(rng)).collect()
}

fn word(rng: &mut Rng, words: &'static str) -> &'static str {
    pick(rng, &words.split(' ').collect::<Vec<_>>())
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn one_in(rng: &mut Rng, number: u8) -> bool {
    rng.u8(..number) == 0
}
