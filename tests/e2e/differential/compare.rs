//! Finds differences, ignoring the changes that docs/reference/http.md documents.

use std::collections::BTreeSet;
use std::fmt::Debug;

use anyhow::Result;

use super::case::{Fields, Message, Response, Seen, Text};
use super::coding::{self, SEARCHABLE};
use super::http1::HOP_HEADERS;
use super::route::{Route, Version};

pub struct Difference {
    pub kind: String,
    pub detail: String,
}

struct Comparison {
    /// The case of names and the reason phrase exist only in HTTP/1.
    is_all_http1: bool,
    found: Vec<Difference>,
}

pub fn differences(route: Route, mut direct: Seen, through: Result<Seen>) -> Vec<Difference> {
    let mut through = match through {
        Ok(seen) => seen,
        Err(error) => {
            let detail = format!("{error:#}");
            return vec![Difference { kind: format!("failure ({detail:.40})"), detail }];
        }
    };
    allow_for_hops(route, &mut direct, &mut through);
    if route.has_secret {
        allow_for_scrubbing(&mut direct, &mut through);
    }
    if route.awaits {
        direct.response.headers.push("x-mark", "awaited");
    }

    let is_all_http1 = [route.client, route.origin] == [Version::Http1; 2];
    let mut it = Comparison { is_all_http1, found: Vec::new() };
    it.values("method", &direct.request.line.method, &through.request.line.method);
    it.bytes("target", &direct.request.line.target, &through.request.line.target);
    it.messages("request", &direct.request, &through.request);
    let statuses = |seen: &Seen| Vec::from_iter(seen.interim.iter().map(|head| head.line.status));
    if it.values("interim statuses", statuses(&direct), statuses(&through)) {
        for (direct, through) in direct.interim.iter().zip(&through.interim) {
            it.responses("interim", direct, through);
        }
    }
    it.responses("response", &direct.response, &through.response);
    it.found
}

fn allow_for_hops(route: Route, direct: &mut Seen, through: &mut Seen) {
    for headers in [&mut direct.request.headers, &mut direct.response.headers] {
        headers.take("transfer-encoding");
        HOP_HEADERS.iter().for_each(|(name, _)| drop(headers.take(name)));
    }
    for headers in [&mut through.request.headers, &mut through.response.headers] {
        headers.take("transfer-encoding");
        if headers.get("connection") == Some(b"close") {
            headers.take("connection");
        }
    }
    // HTTP/1.1 needs a header to say that there is no body.
    if [route.client, route.origin] == [Version::Http1, Version::Http2]
        && direct.response.headers.get("content-length").is_none()
        && through.response.headers.get("content-length") == Some(b"0")
    {
        through.response.headers.take("content-length");
    }
    if route.client == Version::Http2 {
        let crumbs = direct.request.headers.take("cookie");
        let crumbs: Vec<_> = crumbs.iter().map(|(_, crumb)| &*crumb.0).collect();
        if !crumbs.is_empty() {
            // In HTTP/1.1 an empty last cookie leaves trailing white space, which is trimmed.
            let joined = crumbs.join(&b"; "[..]);
            let is_trimmed = route.origin == Version::Http1;
            let joined = if is_trimmed { joined.trim_ascii() } else { &joined };
            direct.request.headers.push("cookie", joined);
        }
    } else if direct.response.headers.get("content-length").is_some() {
        direct.response.trailers = Fields::default();
    }
}

fn allow_for_scrubbing(direct: &mut Seen, through: &mut Seen) {
    let is_searchable = |offer: &str| SEARCHABLE.contains(&offer.split(';').next().unwrap());
    if !offers(&direct.request.headers).iter().all(|offer| is_searchable(offer)) {
        keep_offers(&mut direct.request.headers, is_searchable);
        keep_offers(&mut through.request.headers, |_| true);
    }
    let Message { headers, body, .. } = &mut direct.response;
    if let [Some(coding), None] = ["content-encoding", "content-length"].map(|it| headers.get(it))
        && !body.0.is_empty()
    {
        *body = coding::decode(coding, &body.0).unwrap().into();
        let decoded = coding::decode(coding, &through.response.body.0);
        through.response.body = decoded.unwrap_or_else(|error| error.to_string().into()).into();
    }
}

fn offers(headers: &Fields) -> Vec<String> {
    let Some(list) = headers.get("accept-encoding") else { return Vec::new() };
    String::from_utf8_lossy(list).split(',').map(|offer| offer.trim().to_owned()).collect()
}

/// Also normalizes the list's white space.
fn keep_offers(headers: &mut Fields, keep: impl Fn(&str) -> bool) {
    let kept: Vec<_> = offers(headers).into_iter().filter(|offer| keep(offer)).collect();
    for (name, _) in headers.take("accept-encoding") {
        headers.push(&name, kept.join(","));
    }
}

impl Comparison {
    fn responses(&mut self, part: &str, direct: &Response, through: &Response) {
        let (one, other) = (&direct.line, &through.line);
        if !self.values(&format!("{part} status"), one.status, other.status) {
            // The server probably answered itself, and the body gives the reason.
            self.bytes(&format!("body of another {part}"), &direct.body, &through.body);
            return;
        }
        if self.is_all_http1 && one.status >= 200 {
            self.values(&format!("{part} reason"), &one.reason, &other.reason);
        }
        self.messages(part, direct, through);
    }

    fn messages<Line>(&mut self, part: &str, direct: &Message<Line>, through: &Message<Line>) {
        self.fields(&format!("{part} header"), &direct.headers, &through.headers);
        self.bytes(&format!("{part} body"), &direct.body, &through.body);
        self.fields(&format!("{part} trailer"), &direct.trailers, &through.trailers);
    }

    /// Order matters only among fields with the same name.
    fn fields(&mut self, part: &str, direct: &Fields, through: &Fields) {
        let names = direct.0.iter().chain(&through.0).map(|(name, _)| name.to_lowercase());
        let is_head = matches!(part, "request header" | "response header");
        for name in names.collect::<BTreeSet<_>>() {
            let [one, other] = [direct, through].map(|fields| {
                let repeats = fields.0.iter().filter(|field| field.0.eq_ignore_ascii_case(&name));
                repeats.map(|(name, value)| (name, value)).collect::<Vec<_>>()
            });
            let pairs = || one.iter().zip(&other);
            let change = match () {
                () if one.len() > other.len() => "lost",
                () if one.len() < other.len() => "added",
                () if pairs().any(|(one, other)| one.1 != other.1) => "changed",
                () if self.is_all_http1 && is_head && one != other => "respelled",
                () => continue,
            };
            let length = if name == "content-length" { " (the length)" } else { "" };
            self.values(&format!("{part}{length} {change}"), one, other);
        }
    }

    fn bytes(&mut self, kind: &str, direct: &Text, through: &Text) {
        if direct != through {
            let at =
                direct.0.iter().zip(&through.0).take_while(|(one, other)| one == other).count();
            let [one, other] = [direct, through].map(|text| Text(text.0.slice(at..)));
            let detail = format!("from byte {at}, {one:?} directly, {other:?} through the host");
            self.found.push(Difference { kind: kind.to_owned(), detail });
        }
    }

    /// Returns whether the values are equal.
    fn values<T: PartialEq + Debug>(&mut self, kind: &str, direct: T, through: T) -> bool {
        if direct != through {
            let detail = format!("{direct:?} directly, {through:?} through the host");
            self.found.push(Difference { kind: kind.to_owned(), detail });
        }
        direct == through
    }
}
