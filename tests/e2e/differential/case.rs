//! An exchange, independent of the HTTP version: what to send, and what was observed.

use std::fmt;

use bytes::Bytes;

#[derive(Clone, Debug)]
pub struct Case {
    pub request: Plan<RequestLine>,
    pub expectation: Expectation,
    /// Interim responses, sent before the request's body is read.
    pub early: Vec<Response>,
    /// Interim responses, sent after the request's body is read.
    pub late: Vec<Response>,
    pub response: Plan<StatusLine>,
}

/// How the origin responds to `expect: 100-continue`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expectation {
    Absent,
    Met,
    /// The final response comes instead, and the body is never sent.
    Refused,
}

#[derive(Clone, Debug)]
pub struct Plan<Line> {
    pub message: Message<Line>,
    pub framing: Framing,
    /// Where the body is split into writes, chunks or frames.
    pub cuts: Vec<usize>,
    /// Whether to add hop-by-hop headers in HTTP/1.1.
    pub has_hop_headers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    /// There is no body, although the head may give a length.
    HeadOnly,
    Length,
    Chunked,
    UntilClose,
}

pub struct Seen {
    pub request: Request,
    pub interim: Vec<Response>,
    pub response: Response,
}

pub type Request = Message<RequestLine>;
pub type Response = Message<StatusLine>;

#[derive(Clone, Debug)]
pub struct Message<Line> {
    pub line: Line,
    /// `:authority` counts as `host`.
    pub headers: Fields,
    pub body: Text,
    pub trailers: Fields,
}

#[derive(Clone, Debug)]
pub struct RequestLine {
    pub method: String,
    pub target: Text,
}

#[derive(Clone, Debug)]
pub struct StatusLine {
    pub status: u16,
    pub reason: Text,
}

#[derive(Clone, Default)]
pub struct Fields(pub Vec<(String, Text)>);

/// Bytes with a short, readable `Debug` form.
#[derive(Clone, Default, PartialEq)]
pub struct Text(pub Bytes);

impl<Line> Plan<Line> {
    pub fn pieces(&self) -> impl Iterator<Item = Bytes> {
        let (body, mut start) = (&self.message.body.0, 0);
        let ends = self.cuts.iter().copied().chain([body.len()]);
        ends.map(move |end| body.slice(std::mem::replace(&mut start, end)..end))
            .filter(|piece| !piece.is_empty())
    }
}

impl<Line> Message<Line> {
    pub fn new(line: Line, headers: Fields) -> Self {
        Self { line, headers, body: Text::default(), trailers: Fields::default() }
    }
}

impl StatusLine {
    pub fn allows_body(&self, method: &str) -> bool {
        method != "HEAD" && !matches!(self.status, 100..200 | 204 | 304)
    }
}

impl Fields {
    pub fn push(&mut self, name: &str, value: impl Into<Text>) {
        self.0.push((name.to_owned(), value.into()));
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        let found = self.0.iter().find(|field| field.0.eq_ignore_ascii_case(name));
        found.map(|(_, value)| &*value.0)
    }

    /// Removes every field of that name.
    pub fn take(&mut self, name: &str) -> Vec<(String, Text)> {
        self.0.extract_if(.., |field| field.0.eq_ignore_ascii_case(name)).collect()
    }
}

impl<Source: AsRef<[u8]>> From<Source> for Text {
    fn from(source: Source) -> Self {
        Self(Bytes::copy_from_slice(source.as_ref()))
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.iter().map(|(name, value)| (name, value))).finish()
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.len() {
            0..=120 => write!(f, "\"{}\"", self.0.escape_ascii()),
            length => write!(f, "\"{}\"... ({length} bytes)", self.0[..100].escape_ascii()),
        }
    }
}
