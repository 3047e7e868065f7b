//! Serves HTTP/1 to a workload.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Method, StatusCode, Version};
use outbound_budget::Idle;
use outbound_http1::{After, Error, Patience, Server};
use outbound_lanes::keep_in_step;
use outbound_message::{Body, Code, Interims, Problem};
use outbound_policy::config::Limits;

use super::exchange::{exchange, memory_for};
use super::linger::Upload;
use super::{IDLE_GRACE, Inbound, Reset, Sniffed, Socket, Stream, connect, relay, reply};
use crate::clock::seconds;
use crate::container::RequestId;
use crate::dispatch::Switch;
use crate::gateway::Work;

/// One connection of a client's.
pub(super) struct Peer<S> {
    pub server: Server<S>,
    reset: Reset,
    idle: Idle,
    work: Work,
    is_stopping: Pin<Box<dyn Future<Output = ()> + Send>>,
}

/// What follows a response.
pub(super) enum Next {
    Http(After),
    WebSocket(Box<Switch>),
}

pub(super) async fn serve(
    inbound: Inbound,
    stream: impl Stream,
    reset: Reset,
    idle: Idle,
    work: Work,
) {
    let mut peer = Peer::new(stream, reset, idle, work, &inbound.container.gateway.limits);
    let last = loop {
        let next = match poll_fn(|cx| peer.poll_request(cx)).await {
            Ok(request) => match inbound.proxied(request.method(), request.uri()).map(Box::new) {
                Some(target) if request.method() == Method::CONNECT => {
                    match Box::pin(connect::answer(&mut peer.server, &target)).await {
                        Ok(switch) => {
                            let Some((socket, seen)) = peer.into_socket() else { return };
                            return connect::serve(*target, socket, seen, switch).await;
                        }
                        Err(after) => Next::Http(after),
                    }
                }
                target => peer.answer(target.as_deref().unwrap_or(&inbound), request).await,
            },
            Err(Some(problem)) => {
                inbound.refuse(&problem);
                peer.refuse(&problem, false).await
            }
            Err(None) => Next::Http(After::Ended),
        };
        if !matches!(next, Next::Http(After::Kept)) {
            break next;
        }
    };
    Box::pin(peer.finish(last)).await;
}

impl<S: Stream> Peer<S> {
    pub fn new(stream: S, reset: Reset, idle: Idle, work: Work, limits: &Limits) -> Self {
        let patience =
            Patience { idle: seconds(limits.idle_seconds), head: seconds(limits.head_seconds) };
        let mut told = work.clone();
        Self {
            server: Server::new(stream, crate::hop::head_limits(limits), patience),
            reset,
            idle,
            work,
            is_stopping: Box::pin(async move { told.told_to_stop().await }),
        }
    }

    /// Fails without a problem if there is no more to do, and nobody to tell.
    pub fn poll_request(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<http::Request<Body>, Option<Problem>>> {
        let polled = self.server.poll_request(cx);
        if polled.is_pending() && self.server.is_idle() {
            let is_needed = self.idle.poll_close(IDLE_GRACE, cx.waker()).is_ready();
            let ends = is_needed || self.is_stopping.as_mut().poll(cx).is_ready();
            return if ends { Poll::Ready(Err(None)) } else { Poll::Pending };
        }
        self.idle.set_busy();
        polled.map(|request| request.map_err(|error| problem_of(&error))?.ok_or(None))
    }

    pub async fn answer(&mut self, inbound: &Inbound, mut request: http::Request<Body>) -> Next {
        if !request.body().is_whole() {
            request = request.map(|body| Body::stream(Upload::new(body)));
        }
        let _memory = match memory_for(inbound, &request).await {
            Ok(memory) => memory,
            Err(problem) => {
                drop(request);
                return self.refuse(&problem, false).await;
            }
        };
        // It knows neither chunks nor interim responses.
        let is_old = request.version() == Version::HTTP_10;
        if is_old {
            self.reset.arm();
        }
        let interims = Interims::default();
        let mut response = None;
        {
            let mut answering =
                pin!(exchange(inbound, request, (!is_old).then(|| interims.clone())));
            loop {
                let next = poll_fn(|cx| {
                    match interims.poll_before(answering.as_mut(), &mut response, cx) {
                        Poll::Pending => self.server.poll_gone(cx).map(|()| None),
                        interim => interim,
                    }
                });
                let Some(interim) = next.await else { break };
                Box::pin(self.server.send_interim(interim)).await;
            }
        }
        let Some(mut response) = response else { return Next::Http(After::Broken) };
        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        let switch = switches.then(|| Switch::take_from(&mut response).map(Box::new)).flatten();
        // The client may now send its body or not, so what comes next could be read either way.
        let may_keep = !interims.is_expecting()
            && !inbound.is_excess
            && !self.work.is_told_to_stop()
            && !inbound.container.has_moved();
        keep_in_step().await;
        let is_download = !response.body().is_whole();
        let after = tokio::select! {
            biased;
            _ = inbound.container.locked_or_deleted(), if is_download => After::Broken,
            after = self.server.respond(response, may_keep) => after,
        };
        match (after, switch) {
            (After::Kept | After::Ended, Some(switch)) => Next::WebSocket(switch),
            (after, _) => Next::Http(after),
        }
    }

    /// For a request that no container's policy was asked about.
    pub async fn refuse(&mut self, problem: &Problem, may_keep: bool) -> Next {
        let response = reply::explain(problem, RequestId::random());
        Next::Http(Box::pin(self.server.respond(response, may_keep)).await)
    }

    /// For what follows a `CONNECT`, with what has been read of that.
    fn into_socket(self) -> Option<(Socket, Bytes)> {
        let (stream, seen) = self.server.into_stream()?;
        Some((Socket::inside(stream, self.reset, self.idle), seen))
    }

    pub async fn finish(self, last: Next) {
        match last {
            Next::Http(After::Broken) => {}
            Next::Http(_) => self.server.close().await,
            Next::WebSocket(switch) => {
                let Some((stream, seen)) = self.server.into_stream() else { return };
                let (from, to) = tokio::io::split(Sniffed::new(stream, &seen));
                let _ = relay::relay(async { Ok(from) }, to, *switch).await;
            }
        }
    }
}

fn problem_of(error: &Error) -> Option<Problem> {
    let (code, verdict) = match error {
        Error::Io(error) if error.kind() == std::io::ErrorKind::OutOfMemory => {
            return Some(Code::Overloaded.because(error));
        }
        Error::Closed | Error::Io(_) => return None,
        Error::TooLarge | Error::LongTarget => (Code::HeadTooLarge, "refused"),
        Error::Slow => (Code::HeadTimeout, "refused"),
        Error::Malformed(_) | Error::Syntax(_) => (Code::BadRequest, "malformed"),
    };
    let mut problem = code.because(format_args!("the request is {verdict}: {error}"));
    if matches!(error, Error::LongTarget) {
        problem.status = StatusCode::URI_TOO_LONG;
    }
    Some(problem)
}
