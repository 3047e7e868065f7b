//! `outbound.internal`: where a workload asks about actions of its own, such as its tools'.
//!
//! It has the two routes of the API for that. Nothing that is said here is trusted, and nothing leaves.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use outbound_budget::Wait;
use outbound_message::{Code, Decoder, Problem, Request, Response};

use crate::budgets;
use crate::container::Container;
use crate::dispatch::actions::WORKLOAD;
use crate::gateway::Rejection;

pub const OWN_HOST: &str = "outbound.internal";
const MAX_BODY: usize = 4 << 20;
/// How many times its length a body takes in memory: it is there several times over, and once parsed.
const WEIGHT: usize = 32;

pub(super) async fn answer(
    container: &Arc<Container>,
    mut request: Box<Request>,
) -> Result<Response, Problem> {
    let bad = |why: &dyn std::fmt::Display| Code::BadRequest.because(why);
    let refused = |rejection| match rejection {
        Rejection::Unwritable(why) => Code::HistoryUnwritable.because(why),
        rejection => bad(&rejection),
    };
    let length = http_body::Body::size_hint(&request.body).exact().unwrap_or(u64::MAX);
    let mut memory = budgets::buffer(length.min(MAX_BODY as u64) as usize * 2).await?;
    let body =
        request.body.peek(MAX_BODY, Decoder::default()).await.map_err(|error| bad(&error))?.bytes;
    memory.resize(body.len() * WEIGHT, Wait::ForIdle).await.map_err(budgets::no_memory)?;
    let mut response = Response::default();
    match (&request.method, request.target.path().strip_prefix("/outcomes/")) {
        (&Method::POST, _) if request.target == "/actions" => {
            let action = serde_json::from_slice(&body).map_err(|error| bad(&error))?;
            let verdict = container.ask(action, WORKLOAD).await.map_err(refused)?;
            *response.body_mut() =
                Bytes::from(serde_json::to_vec(&verdict).map_err(|error| bad(&error))?).into();
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        (&Method::PUT, Some(id)) => {
            let outcome = serde_json::from_slice(&body).map_err(|error| bad(&error))?;
            let id = percent_encoding::percent_decode_str(id).decode_utf8_lossy();
            container.report(&id, outcome, WORKLOAD).await.map_err(refused)?;
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
        _ => return Err(bad(&"this host has only POST /actions and PUT /outcomes/ID")),
    }
    Ok(response)
}
