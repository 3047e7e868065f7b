//! The only place where a [`Problem`] becomes a response.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use outbound_message::{Problem, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::container::RequestId;

/// The most headers that a denial may add.
const MAX_HEADERS: usize = 256;

pub fn explain(problem: &Problem, id: RequestId) -> Response {
    let (status, content_type, body) = problem.reply.clone().unwrap_or_else(|| {
        let error = serde_json::json!({"error": {"code": problem.code, "message": problem.message, "requestId": id.to_string()}});
        (problem.status, HeaderValue::from_static("application/json"), Bytes::from(format!("{error}\n")))
    });
    let length = body.len();
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    // Only memory limits a handler's headers, but a `HeaderMap` has a maximum count.
    for (name, value) in problem.headers.iter().take(MAX_HEADERS) {
        headers.insert(name, value.clone());
    }
    headers.insert(CONTENT_TYPE, content_type);
    headers.insert(CONTENT_LENGTH, length.into());
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    let status =
        format!("outbound; error={}; details=\"{}\"", problem.kind.proxy_error(), problem.code);
    headers
        .insert("proxy-status", HeaderValue::try_from(status).expect("a code is printable ASCII"));
    response
}

/// gRPC clients do not show a body. They read the status and message from the headers of an empty response.
pub(super) fn explain_to_grpc(problem: &Problem, id: RequestId) -> Response {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let (mut head, _) = explain(problem, id).into_parts();
    let status: u16 = match problem.status {
        StatusCode::UNAUTHORIZED => 16,
        StatusCode::TOO_MANY_REQUESTS => 8,
        StatusCode::GATEWAY_TIMEOUT => 4,
        status if status.is_client_error() => 7,
        _ => 14,
    };
    // gRPC clients accept 8 KiB of headers.
    let message =
        utf8_percent_encode(&format!("{:.600} (request {id})", problem.to_string()), ESCAPED)
            .to_string();
    head.headers.remove(CONTENT_LENGTH);
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    head.headers.insert("grpc-status", status.into());
    head.headers.insert("grpc-message", message.try_into().expect("it is printable ASCII"));
    Response::from_parts(head, Default::default())
}
