//! One request and its response, as the workload's connection sees them.

use http::header::{CONTENT_LENGTH, EXPECT};
use http::{Method, StatusCode};
use http_body::Body as _;
use outbound_budget::{Memory, Reservation, Wait};
use outbound_message::{Body, Code, Interims, Problem, Request, Response, framing};

use super::inbound::Inbound;
use super::{own, reply};
use crate::budgets::{FIXED_COST, no_memory};
use crate::container::RequestId;
use crate::dispatch::{Switch, dispatch, shed};
use crate::log::{self, Level};

/// What a header takes besides its name and value.
const HEADER_COST: usize = 128;

/// Reserves what a request holds until its response has been sent.
pub(super) fn memory_for<'a, B>(
    inbound: &'a Inbound,
    request: &http::Request<B>,
) -> impl Future<Output = Result<Reservation, Problem>> + use<'a, B> {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let head = target + headers_cost(request.headers());
    async move {
        let mut memory = Memory::current().required().reservation();
        let reserved = match head {
            // It is about to be refused anyway.
            _ if inbound.is_excess => Ok(()),
            0..FIXED_COST => memory.resize(FIXED_COST, Wait::ForIdle).await,
            // While it waited, it would hold that much unreserved.
            _ => memory.try_resize(FIXED_COST + head),
        };
        reserved.map(|()| memory).map_err(no_memory).inspect_err(|problem| inbound.refuse(problem))
    }
}

/// The memory that they take.
pub(super) fn headers_cost(headers: &http::HeaderMap) -> usize {
    headers.iter().map(|(name, value)| HEADER_COST + name.as_str().len() + value.len()).sum()
}

pub(super) fn exchange(
    inbound: &Inbound,
    mut request: http::Request<Body>,
    interims: Option<Interims>,
) -> impl Future<Output = Response> {
    let id = inbound.container.next_request_id();
    let is_head = request.method() == Method::HEAD;
    let is_grpc = framing::is_grpc(request.headers());
    if let Some(interims) = interims.as_ref().filter(|_| expects_continue(&request)) {
        request = request.map(|body| interims.expecting(body));
    }
    let admitted = inbound.admit(request, interims).inspect_err(|problem| inbound.refuse(problem));
    async move {
        let response = answer(inbound, id, admitted).await.unwrap_or_else(|problem| {
            if is_grpc {
                reply::explain_to_grpc(&problem, id)
            } else {
                reply::explain(&problem, id)
            }
        });
        frame(response, is_head)
    }
}

fn expects_continue(request: &http::Request<Body>) -> bool {
    !request.body().is_end_stream() && framing::has_token(request.headers(), EXPECT, "100-continue")
}

async fn answer(
    inbound: &Inbound,
    id: RequestId,
    admitted: Result<Box<Request>, Problem>,
) -> Result<Response, Problem> {
    let request = admitted?;
    if request.origin.destination.host.name() == Some(own::OWN_HOST) {
        inbound.check_load().inspect_err(|problem| inbound.refuse(problem))?;
        return Box::pin(own::answer(&inbound.container, request)).await;
    }
    let may_switch = request.websocket;
    decide(inbound, id, request, |response| check_switch(response, may_switch)).await
}

/// Takes a request through policy and its response through `accept`, and records how that went.
pub(super) async fn decide<T>(
    inbound: &Inbound,
    id: RequestId,
    request: Box<Request>,
    accept: impl FnOnce(Response) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let (container, destination) = (&inbound.container, request.origin.destination.clone());
    // Without the query, which may hold a credential.
    let asked = log::enabled(Level::Debug).then(|| match request.method {
        Method::CONNECT => (Method::CONNECT, destination.to_string()),
        _ => (request.method.clone(), format!("{}{}", request.origin, request.target.path())),
    });
    let result = match inbound.check_load() {
        Ok(()) => dispatch(container.clone(), id, request).await,
        Err(problem) => Err(Box::pin(shed(container, id, request, problem)).await),
    };
    let result = result.and_then(|response| Ok((response.status(), accept(response)?)));
    if let Some((method, url)) = asked {
        let (url, problem) = (container.redact(&url), result.as_ref().err());
        let status =
            result.as_ref().map_or_else(|problem| problem.status, |(status, _)| *status).as_u16();
        let why = problem.map(|problem| format!(" {problem}")).unwrap_or_default();
        log::with(
            &container.id,
            Level::Debug,
            format_args!("{id} {method} {url} {status}{why}"),
            || {
                let code = problem.map(|problem| &problem.code);
                serde_json::json!({"requestId": id.to_string(), "method": method.as_str(), "url": url, "status": status, "code": code})
            },
        );
    }
    result
        .map(|(_, accepted)| accepted)
        .inspect_err(|problem| container.refusals.refused(&destination, problem))
}

/// Makes the length agree with the body, and drops a body that the response may not have. A
/// handler need not know these rules.
fn frame(response: Response, is_head: bool) -> Response {
    let (mut head, mut body) = response.into_parts();
    if head.status == StatusCode::NO_CONTENT {
        body = Body::default();
        framing::correct_length(&mut head.headers, &body);
    } else if is_head || head.status == StatusCode::NOT_MODIFIED {
        // These state the length of a body that they do not have.
        if let Some(length @ 1..) = std::mem::take(&mut body).size_hint().exact() {
            head.headers.insert(CONTENT_LENGTH, length.into());
        }
    } else {
        framing::correct_length(&mut head.headers, &body);
    }
    // Only a request may have it, and HTTP/2 refuses to send a response that does.
    head.headers.remove(http::header::TE);
    Response::from_parts(head, body)
}

fn check_switch(mut response: Response, may_switch: bool) -> Result<Response, Problem> {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        if !may_switch || !Switch::is_in(&response) {
            return Err(Code::Upstream
                .because("the response switches to a protocol that was not asked for"));
        }
        framing::name_websocket(response.headers_mut());
    }
    Ok(response)
}
