//! Handles one request and its response on a workload's connection.

use http::header::{CONTENT_LENGTH, EXPECT};
use http::{Method, StatusCode};
use http_body::Body as _;
use outbound_budget::{Memory, Reservation, Wait};
use outbound_message::{Body, Code, Interims, Problem, Request, Response, framing};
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
        reserved
            .map(|()| memory)
            .map_err(no_memory)
            .inspect_err(|problem| downstream.refuse(problem))
    }
}

pub(super) fn headers_cost(headers: &http::HeaderMap) -> usize {
    headers.iter().map(|(name, value)| HEADER_COST + name.as_str().len() + value.len()).sum()
}

pub(super) fn exchange(
    downstream: &Downstream,
    mut request: http::Request<Body>,
    interims: Option<Interims>,
) -> impl Future<Output = Response> {
    let id = downstream.container.next_request_id();
    let is_head = request.method() == Method::HEAD;
    let format = reply::Format::of(&request);
    if let Some(interims) = interims.as_ref().filter(|_| expects_continue(&request)) {
        request = request.map(|body| interims.expect_continue(body));
    }
    let admitted =
        downstream.admit(request, interims).inspect_err(|problem| downstream.refuse(problem));
    async move {
        let response = answer(downstream, id, admitted)
            .await
            .unwrap_or_else(|problem| format.explain(&problem, id));
        frame(response, is_head)
    }
}

fn expects_continue(request: &http::Request<Body>) -> bool {
    !request.body().is_end_stream() && framing::has_token(request.headers(), EXPECT, "100-continue")
}

async fn answer(
    downstream: &Downstream,
    id: RequestId,
    admitted: Result<Box<Request>, Problem>,
) -> Result<Response, Problem> {
    let request = admitted?;
    if request.origin.destination.host.name() == Some(internal::INTERNAL_HOST) {
        downstream.check_load().inspect_err(|problem| downstream.refuse(problem))?;
        return Box::pin(internal::answer(&downstream.container, request)).await;
    }
    let may_switch = request.websocket;
    decide(downstream, id, request, |response| check_switch(response, may_switch)).await
}

/// Runs a request through the policy and its response through `accept`, and records the result.
pub(super) async fn decide<T>(
    downstream: &Downstream,
    id: RequestId,
    request: Box<Request>,
    accept: impl FnOnce(Response) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let (container, destination) = (&downstream.container, request.origin.destination.clone());
    // The query is omitted because it may hold a credential.
    let asked = tracing::enabled!(Level::DEBUG).then(|| match request.method {
        Method::CONNECT => (Method::CONNECT, destination.to_string()),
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
    result
        .map(|(_, accepted)| accepted)
        .inspect_err(|problem| container.refusals.refused(&destination, problem))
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

fn check_switch(mut response: Response, may_switch: bool) -> Result<Response, Problem> {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        if !may_switch || !UpgradedConnection::is_in(&response) {
            return Err(Code::UpstreamError
                .because("the response switches to a protocol that was not asked for"));
        }
        framing::set_websocket_upgrade(response.headers_mut());
    }
    Ok(response)
}
