//! Serves HTTP/2 to a workload.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream};
use http::{HeaderMap, HeaderValue};
use http_body::Body as _;
use outbound_budget::{Idle, Memory};
use outbound_message::{Body, Code, Interims, Response, framing};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, timeout};

use super::exchange::{exchange, headers_cost, memory_for};
use super::linger::Upload;
use super::{IDLE_GRACE, Inbound, UNUSED_GRACE, reply};
use crate::budgets::FIXED_COST;
use crate::clock::seconds;
use crate::gateway::Work;
use crate::hop::http2::{self, SEND_BUFFER, Sending};
use crate::hop::metered::{FRAME_COST, Metered, Peer, StreamMeter};

/// What a stream may have in flight.
const STREAM_WINDOW: u32 = 256 * 1024;
/// A reset drops what is queued for its stream, so that gets this long to leave.
const BEFORE_RESET: Duration = Duration::from_millis(50);
/// How long an idle connection has to send its GOAWAY.
const BEFORE_CLOSE: Duration = Duration::from_secs(1);

pub(super) async fn serve(
    inbound: Inbound,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    idle: Idle,
    mut work: Work,
) {
    let inbound = Arc::new(inbound);
    let limits = &inbound.container.gateway.limits;
    let mut builder = Builder::new();
    builder
        .max_header_list_size(limits.head_bytes())
        .max_concurrent_streams(limits.streams.get())
        // A browser that leaves a page cancels all of its streams at once.
        .max_pending_accept_reset_streams(limits.streams.get() as usize)
        .max_send_buffer_size(SEND_BUFFER)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(
            limits.streams.get().saturating_mul(STREAM_WINDOW).min(i32::MAX as u32),
        );
    let (stream, meter) = Metered::new(stream, Peer::Client, limits.head_bytes() as usize);
    let serving = async {
        let Ok(connection) = timeout(inbound.patience(), builder.handshake(stream)).await else {
            return Ok(());
        };
        let (mut connection, mut is_draining) = (connection?, false);
        let (idle_time, mut grace, mut is_idle) =
            (seconds(limits.idle_seconds), UNUSED_GRACE, false);
        let mut idle_timer = pin!(sleep(idle_time));
        loop {
            // None if it is idle, and has been for too long or must free its slot.
            let next = poll_fn(|cx| {
                let accepted = connection.poll_accept(cx);
                if accepted.is_ready() || connection.has_streams() {
                    if std::mem::take(&mut is_idle) {
                        idle.set_busy();
                    }
                    return accepted.map(Some);
                } else if !std::mem::replace(&mut is_idle, true) {
                    idle_timer.as_mut().reset(Instant::now() + idle_time);
                }
                match idle.poll_close(grace, cx.waker()) {
                    Poll::Ready(()) => Poll::Ready(None),
                    Poll::Pending => idle_timer.as_mut().poll(cx).map(|()| None),
                }
            });
            tokio::select! {
                biased;
                () = work.told_to_stop(), if !is_draining => {
                    is_draining = true;
                    connection.graceful_shutdown();
                }
                accepted = next => match accepted {
                    None => {
                        // It names the last stream that was taken, so a client can send any later one again.
                        connection.abrupt_shutdown(Reason::NO_ERROR);
                        let _ = timeout(BEFORE_CLOSE, poll_fn(|cx| connection.poll_closed(cx))).await;
                        return Ok(());
                    }
                    Some(Some(accepted)) => {
                        let (request, respond) = accepted?;
                        let meter = meter.stream(respond.stream_id());
                        outbound_lanes::spawn(answer(inbound.clone(), request, meter, respond)).detach();
                        grace = IDLE_GRACE;
                        if inbound.container.has_moved() && !std::mem::replace(&mut is_draining, true) {
                            connection.graceful_shutdown();
                        }
                    }
                    Some(None) => return Ok::<_, h2::Error>(()),
                }
            }
        }
    };
    if let Err(error) = serving.await
        && error.is_library()
    {
        inbound.refuse(
            &Code::BadRequest
                .because(format_args!("the client broke the rules of HTTP/2: {error}")),
        );
    }
}

async fn answer(
    inbound: Arc<Inbound>,
    request: http::Request<RecvStream>,
    meter: StreamMeter,
    mut respond: SendResponse<Bytes>,
) {
    let admitted = match inbound.container.streams.try_acquire() {
        Ok(place) => memory_for(&inbound, &request).await.map(|memory| (place, memory)),
        Err(_) => {
            let problem = Code::Overloaded
                .because("too many requests are under way (limits.requests); try again shortly");
            inbound.refuse(&problem);
            Err(problem)
        }
    };
    let response = match &admitted {
        Ok(_) => await_response(&inbound, request, meter, &mut respond).await,
        Err(problem) => {
            drop((request, meter));
            Some(reply::explain(problem, inbound.container.next_request_id()))
        }
    };
    let Some(response) = response else { return };
    let (mut head, body) = response.into_parts();
    framing::state_length(&mut head.headers, &body);
    count_until_sent(&mut head.headers);
    let is_whole = body.is_end_stream();
    let Ok(stream) = respond.send_response(http::Response::from_parts(head, ()), is_whole) else {
        return respond.send_reset(Reason::INTERNAL_ERROR);
    };
    if is_whole {
        return;
    }
    let is_download = !body.is_whole();
    let mut sending = Sending::new(stream, body);
    let sent = tokio::select! {
        biased;
        _ = inbound.container.locked_or_deleted(), if is_download => return sending.stream.send_reset(Reason::CANCEL),
        sent = &mut sending => sent,
    };
    if let Err(error) = sent {
        sleep(BEFORE_RESET).await;
        sending.stream.send_reset(http2::reason_for(&error, Reason::INTERNAL_ERROR));
    }
}

/// Has a large head count against the container for as long as it is queued.
fn count_until_sent(headers: &mut HeaderMap) {
    let cost = headers_cost(headers);
    let Some(value) = headers.values_mut().next().filter(|_| cost > FIXED_COST) else { return };
    let mut memory = Memory::current().required().reservation();
    memory.force(cost);
    let bytes = Memory::attach(Bytes::copy_from_slice(value.as_bytes()), memory);
    if let Ok(counted) = HeaderValue::from_maybe_shared(bytes) {
        *value = counted;
        // Or HPACK would keep it in its table.
        value.set_sensitive(true);
    }
}

/// None if the client cancels the request, which drops all that was under way for it.
async fn await_response(
    inbound: &Inbound,
    request: http::Request<RecvStream>,
    meter: StreamMeter,
    respond: &mut SendResponse<Bytes>,
) -> Option<Response> {
    let (head, stream) = request.into_parts();
    let mut upload = Upload::new(http2::receive(stream, &head.headers, meter));
    // A gRPC client keeps its side open until it has heard the end.
    let rest = upload.watch().filter(|_| !framing::is_grpc(&head.headers));
    let body = Body::stream(upload);
    let interims = Interims::default();
    let mut answering =
        pin!(exchange(inbound, http::Request::from_parts(head, body), Some(interims.clone())));
    let (mut response, mut interim_bytes) = (None, 0);
    let response = poll_fn(|cx| {
        if respond.poll_reset(cx).is_ready() {
            return Poll::Ready(None);
        }
        while let Some((status, mut headers)) =
            ready!(interims.poll_before(answering.as_mut(), &mut response, cx))
        {
            // The crate queues them without bound.
            interim_bytes += FRAME_COST + headers_cost(&headers);
            if interim_bytes > inbound.container.gateway.limits.head_bytes() as usize {
                continue;
            }
            count_until_sent(&mut headers);
            let mut interim = http::Response::new(());
            (*interim.status_mut(), *interim.headers_mut()) = (status, headers);
            let _ = respond.send_informational(interim);
        }
        Poll::Ready(response.take())
    })
    .await?;
    // After a success, libcurl goes on sending but no longer reads, and so waits for ever for its window.
    if response.status().is_success()
        && !interims.is_expecting()
        && let Some(Ok(discarding)) = rest.map(|mut rest| rest.try_recv())
    {
        let _ = discarding.await;
    }
    Some(response)
}
