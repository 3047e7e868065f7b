//! Tells requests that only read from those that may write.

use crate::Request;

/// Many frameworks act on these in place of the request's own method.
const OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

impl Request {
    /// What makes this more than a read, such as its method. None for GET, HEAD, OPTIONS and git's
    /// fetches, unless they override their method or ask for a WebSocket. It may wait for the body.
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

/// Git fetches with a POST. The path must be beyond doubt, so that no other endpoint passes for it.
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

/// A fetch starts with a command or a wish, after four digits of length. Before a large one, git
/// probes with an empty packet.
fn starts_a_fetch(body: &[u8]) -> bool {
    body == b"0000"
        || body
            .get(4..)
            .is_some_and(|line| line.starts_with(b"command=") || line.starts_with(b"want "))
}
