//! Distinguishes read-only requests from requests that may write.

use crate::Request;

/// Many frameworks let these headers override the request's method.
const OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

impl Request {
    /// Returns the reason why this request may write: its method, a method override, or the
    /// protocol that it upgrades to. Returns `None` for GET, HEAD, OPTIONS and git fetches that
    /// have no such override or upgrade. This may wait for the start of the body.
    pub fn what_writes(&mut self) -> Option<String> {
        what_writes(self)
    }
}

fn what_writes(request: &mut Request) -> Option<String> {
    let reads = |method: &str| matches!(method, "GET" | "HEAD" | "OPTIONS");
    let method = request.method();
    if !(reads(&method) || method == "POST" && is_git_fetch(request)) {
        return Some(method);
    }
    let overridden = OVERRIDES
        .iter()
        .filter_map(|name| request.header(name))
        .chain(request.query_values("_method"))
        .find(|method| !reads(method));
    overridden.or_else(|| request.upgrade())
}

/// Git fetches with a POST. The path must be unambiguous, so that no other endpoint can match.
fn is_git_fetch(request: &mut Request) -> bool {
    let path = request.path();
    path.ends_with("/git-upload-pack")
        && !path.contains(';')
        && request.path_within("/")
        && request.query().is_none()
        && request.header("content-type").as_deref()
            == Some("application/x-git-upload-pack-request")
        && request.peek(12).is_ok_and(|start| starts_a_fetch(&start.bytes))
}

/// A fetch starts with a four-digit length and then `command=` or `want `. Before a large fetch,
/// git probes with a flush packet.
fn starts_a_fetch(body: &[u8]) -> bool {
    body == b"0000"
        || body
            .get(4..)
            .is_some_and(|line| line.starts_with(b"command=") || line.starts_with(b"want "))
}
