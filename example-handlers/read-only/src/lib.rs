//! `readOnly`: forwards what only reads, git's fetches included, and answers the rest with 405.

use outbound_sdk::{Action, Context, Denial, Handler, Request, Result, log};

/// Many frameworks act on these in place of the request's own method.
const OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadOnly {}

impl Handler for ReadOnly {
    fn handle(&self, mut request: Request, _: &Context) -> Result<Action> {
        let Some(write) = what_writes(&mut request) else {
            return Ok(Action::Forward(request));
        };
        // Without the query, which may hold a credential.
        log::warn(format_args!("refused {write} {}{}", request.host(), request.path()));
        let message =
            format!("this container may only read from {}, and {write} can write", request.host());
        Ok(Denial::new("read-only", message)
            .with_status(405)?
            .with_header("allow", "GET, HEAD, OPTIONS")?
            .into())
    }
}

/// What makes the request more than a read.
fn what_writes(request: &mut Request) -> Option<String> {
    let reads = |method: &str| matches!(method, "GET" | "HEAD" | "OPTIONS");
    let method = request.method();
    if !(reads(&method) || method == "POST" && is_git_fetch(request)) {
        return Some(method);
    }
    let query = request.query().unwrap_or_default();
    let in_query =
        query.split('&').filter_map(|pair| pair.strip_prefix("_method=")).map(str::to_owned);
    let overridden = OVERRIDES
        .iter()
        .filter_map(|name| request.header(name))
        .chain(in_query)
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

outbound_sdk::export!(ReadOnly);
