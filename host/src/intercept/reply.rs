//! The one place where a problem becomes a response.

use bytes::Bytes;
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use outbound_message::{Problem, Response};

use crate::container::RequestId;

pub(super) fn explain(problem: &Problem, id: RequestId) -> Response {
    let error = serde_json::json!({"error": {"code": problem.code, "message": problem.message, "requestId": id.to_string()}});
    let body = Bytes::from(format!("{error}\n"));
    let length = body.len();
    let mut response = Response::new(body.into());
    *response.status_mut() = problem.status;
    let headers = response.headers_mut();
    // A handler's headers are bounded by its memory, and a header map by a count.
    for (name, value) in problem.headers.iter().take(outbound_message::MAX_HEADERS) {
        headers.insert(name, value.clone());
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(CONTENT_LENGTH, length.into());
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    let status =
        format!("outbound; error={}; details=\"{}\"", problem.kind.proxy_error(), problem.code);
    headers
        .insert("proxy-status", HeaderValue::try_from(status).expect("a code is printable ASCII"));
    response
}
