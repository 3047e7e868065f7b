//! Handles one request and its response on a workload's connection.

use http::header::{CONTENT_LENGTH, EXPECT};
use http::{HeaderValue, Method, StatusCode};
use http_body::Body as _;
use outbound_budget::{Memory, Reservation, Wait};
use outbound_message::{
    Body, ClientConnection, Code, Interims, Problem, Request, Response, framing,
};
use tracing::Level;

use super::downstream::Downstream;
use super::{internal, reply};
use crate::budgets::{FIXED_COST, no_memory};
use crate::container::RequestId;
use crate::dispatch::{UpgradedConnection, dispatch, shed};

/// The memory that a header uses in addition to its name and value.
const HEADER_COST: usize = 128;

/// Reserves the memory that a request uses until its response has been sent.
pub(super) fn memory_for<'a, B>(
    downstream: &'a Downstream,
    request: &http::Request<B>,
) -> impl Future<Output = Result<Reservation, Problem>> + use<'a, B> {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let head = target + headers_cost(request.headers());
    async move {
        let mut memory = Memory::current().required().reservation();
        let reserved = match head {
            // The request is about to be refused anyway.
            _ if downstream.is_excess => Ok(()),
            0..FIXED_COST => memory.resize(FIXED_COST, Wait::ForIdle).await,
            // A large head must not wait, because it would hold unreserved memory meanwhile.
            _ => memory.try_resize(FIXED_COST + head),
        };
        reserved.map(|()| memory).map_err(no_memory)
    }
}

pub(super) fn headers_cost(headers: &http::HeaderMap) -> usize {
    headers.iter().map(|(name, value)| HEADER_COST + name.as_str().len() + value.len()).sum()
}

pub(super) fn exchange(
    downstream: &Downstream,
    mut request: http::Request<Body>,
    interims: Option<Interims>,
    client: ClientConnection,
) -> impl Future<Output = Response> {
    let is_head = request.method() == Method::HEAD;
    let format = reply::Format::of(&request);
    if let Some(interims) = interims.as_ref().filter(|_| expects_continue(&request)) {
        request = request.map(|body| interims.expect_continue(body));
    }
    let admitted = downstream.admit(request, interims, client);
    async move {
        let response = answer(downstream, admitted)
            .await
            .unwrap_or_else(|(problem, id)| format.explain(&problem, id));
        frame(response, is_head)
    }
}

fn expects_continue(request: &http::Request<Body>) -> bool {
    !request.body().is_end_stream() && framing::has_token(request.headers(), EXPECT, "100-continue")
}

/// An error comes with the ID of its history entry.
async fn answer(
    downstream: &Downstream,
    admitted: Result<Box<Request>, Problem>,
) -> Result<Response, (Problem, RequestId)> {
    let (problem, recorded) = match admitted {
        Ok(request) if request.origin.destination.host.name() == Some(internal::INTERNAL_HOST) => {
            let answering = async {
                downstream.check_load()?;
                internal::answer(&downstream.container, request).await
            };
            let problem = match Box::pin(answering).await {
                Ok(response) => return Ok(response),
                Err(problem) => problem,
            };
            // This message may quote the body, which the history must not store.
            let is_malformed = problem.kind == Code::BadRequest;
            (
                problem,
                is_malformed
                    .then(|| Code::BadRequest.because("the action or its outcome is malformed")),
            )
        }
        Ok(request) => {
            let (id, upgrade) = (downstream.container.next_request_id(), request.upgrade.clone());
            let result =
                decide(downstream, id, request, |response| check_switch(response, upgrade));
            return result.await.map_err(|problem| (problem, id));
        }
        Err(problem) => (problem, None),
    };
    let id = downstream.refuse(recorded.as_ref().unwrap_or(&problem)).await;
    Err((problem, id))
}

/// Runs a request through the policy and its response through `accept`, and records the result.
pub(super) async fn decide<T>(
    downstream: &Downstream,
    id: RequestId,
    request: Box<Request>,
    accept: impl FnOnce(Response) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let destination = request.origin.destination.clone();
    let result = attempt(downstream, id, request, accept).await;
    result.inspect_err(|problem| downstream.container.refusals.refused(&destination, problem))
}

/// Like [`decide`], but leaves a failure out of the summary of a run.
pub(super) async fn attempt<T>(
    downstream: &Downstream,
    id: RequestId,
    request: Box<Request>,
    accept: impl FnOnce(Response) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let container = &downstream.container;
    // The query is omitted because it may hold a credential.
    let asked = tracing::enabled!(Level::DEBUG).then(|| match request.method {
        Method::CONNECT => (Method::CONNECT, request.origin.destination.to_string()),
        _ => (request.method.clone(), format!("{}{}", request.origin, request.target.path())),
    });
    let result = match downstream.check_load() {
        Ok(()) => dispatch(container.clone(), id, request).await,
        Err(problem) => Err(Box::pin(shed(container, id, request, problem)).await),
    };
    let result = result.and_then(|response| Ok((response.status(), accept(response)?)));
    if let Some((method, url)) = asked {
        let (url, problem) = (container.redact(&url), result.as_ref().err());
        let status =
            result.as_ref().map_or_else(|problem| problem.status, |(status, _)| *status).as_u16();
        let why = problem.map(|problem| format!(" {problem}")).unwrap_or_default();
        let code = problem.map(|problem| &*problem.code);
        tracing::debug!(container = %container.id, requestId = %id, %method, url, status, code, "{id} {method} {url} {status}{why}");
    }
    result.map(|(_, accepted)| accepted)
}

/// Corrects `Content-Length`, and drops the body if the response must not have one, so that handlers need not know
/// these rules.
fn frame(response: Response, is_head: bool) -> Response {
    let (mut head, mut body) = response.into_parts();
    if head.status == StatusCode::NO_CONTENT {
        body = Body::default();
        framing::correct_content_length(&mut head.headers, &body);
    } else if is_head || head.status == StatusCode::NOT_MODIFIED {
        // These responses state the length of a body without sending it.
        if let Some(length @ 1..) = std::mem::take(&mut body).size_hint().exact() {
            head.headers.insert(CONTENT_LENGTH, length.into());
        }
    } else {
        framing::correct_content_length(&mut head.headers, &body);
    }
    // `TE` is valid only in requests, and HTTP/2 refuses to send a response that has it.
    head.headers.remove(http::header::TE);
    Response::from_parts(head, body)
}

fn check_switch(mut response: Response, asked: Option<HeaderValue>) -> Result<Response, Problem> {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let protocol = asked.filter(|_| UpgradedConnection::is_in(&response)).ok_or_else(|| {
            Code::UpstreamError
                .because("the response switches to a protocol that was not asked for")
        })?;
        framing::set_upgrade(response.headers_mut(), protocol);
    }
    Ok(response)
}
