//! One request and its response, as the workload's connection sees them.

use http::header::CONTENT_LENGTH;
use http::{Method, StatusCode};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use outbound_message::{Body, Code, Problem, Response, framing};

use super::inbound::Inbound;
use super::reply;
use crate::container::RequestId;
use crate::dispatch::{Departure, dispatch};
use crate::gateway::Work;
use crate::log::{self, Level};

pub(super) async fn exchange(inbound: &Inbound, request: http::Request<Incoming>) -> Response {
    let id = inbound.container.next_request_id();
    let is_head = request.method() == Method::HEAD;
    let response =
        answer(inbound, id, request).await.unwrap_or_else(|problem| reply::explain(&problem, id));
    frame(response, is_head)
}

async fn answer(
    inbound: &Inbound,
    id: RequestId,
    mut request: http::Request<Incoming>,
) -> Result<Response, Problem> {
    let container = &inbound.container;
    let upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let request = inbound.admit(request).inspect_err(|problem| inbound.refuse(problem))?;
    let (destination, upgrade) =
        (request.origin.destination.clone(), upgrade.filter(|_| request.websocket));
    // Without the query, which may hold a credential.
    let line = log::enabled(Level::Debug)
        .then(|| format!("{id} {} {}{}", request.method, request.origin, request.target.path()));

    let result = dispatch(container.clone(), id, request)
        .await
        .and_then(|response| complete_upgrade(inbound, response, upgrade));
    match (line, &result) {
        (Some(line), Ok(response)) => log::about(
            &container.id,
            Level::Debug,
            format_args!("{line} {}", response.status().as_u16()),
        ),
        (Some(line), Err(problem)) => log::about(
            &container.id,
            Level::Debug,
            format_args!("{line} {} {problem}", problem.status.as_u16()),
        ),
        (None, _) => {}
    }
    result.inspect_err(|problem| container.history.refused(&destination, problem))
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
    Response::from_parts(head, body)
}

fn complete_upgrade(
    inbound: &Inbound,
    mut response: Response,
    client: Option<OnUpgrade>,
) -> Result<Response, Problem> {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let extensions = response.extensions_mut();
        let Some((sides, departure)) =
            client.zip(extensions.remove::<OnUpgrade>()).zip(extensions.remove::<Departure>())
        else {
            return Err(Code::Upstream
                .because("the response switches to a protocol that was not asked for"));
        };
        framing::name_websocket(response.headers_mut());
        tokio::spawn(join(sides, departure, inbound.container.gateway.drain.work()));
    }
    Ok(response)
}

/// Passes a WebSocket's bytes both ways until both sides have closed, or it is no longer allowed.
async fn join((client, origin): (OnUpgrade, OnUpgrade), departure: Departure, _work: Work) {
    let Ok((client, origin)) = tokio::try_join!(client, origin) else { return };
    let (mut client, mut origin) = (TokioIo::new(client), TokioIo::new(origin));
    tokio::select! {
        biased;
        _ = departure.revoked() => {}
        _ = tokio::io::copy_bidirectional(&mut client, &mut origin) => {}
    }
}
