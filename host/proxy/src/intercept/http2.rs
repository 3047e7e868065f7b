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
use outbound_common::clock::seconds;
use outbound_common::drain::DrainGuard;
use outbound_message::{Body, ClientConnection, Code, Interims, Interruption, Response, framing};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::exchange::{exchange, headers_cost, memory_for};
use super::linger::DiscardOnDrop;
use super::{Downstream, IDLE_GRACE, UNUSED_GRACE, reply};
use crate::budgets::FIXED_COST;
use crate::transport::http2;
use crate::transport::http2::{BodySender, SEND_BUFFER};
use crate::transport::metered::{FRAME_COST, Metered, PeerKind, StreamMeter};
use crate::transport::raw_paths::RawPaths;

/// The flow-control window of each stream.
const STREAM_WINDOW: u32 = 256 * 1024;
/// A reset discards the stream's queued data, so that data gets this long to be sent first.
const BEFORE_RESET: Duration = Duration::from_millis(50);
/// How long an idle connection has to send its GOAWAY.
const BEFORE_CLOSE: Duration = Duration::from_secs(1);

pub(super) async fn serve(
    downstream: Downstream,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    idle: Idle,
    mut work: DrainGuard,
) {
    let downstream = Arc::new(downstream);
    let limits = &downstream.container.services.limits;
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
    let (stream, meter) = Metered::new(stream, PeerKind::Client, limits.head_bytes() as usize);
    let stream = RawPaths::new(stream, 2 * limits.head_bytes() as usize);
    // Each stream's task holds a reference, so the count shows whether a stream is the only one.
    let close = Arc::new(Notify::new());
    let mut counted_requests = 0;
    let serving = async {
        let Ok(connection) = timeout(downstream.head_timeout(), builder.handshake(stream)).await
        else {
            return Ok(());
        };
        let (mut connection, mut is_draining) = (connection?, false);
        let (idle_time, mut grace, mut is_idle) =
            (seconds(limits.idle_seconds), UNUSED_GRACE, false);
        let mut idle_timer = pin!(sleep(idle_time));
        loop {
            // Yields `None` if the connection has been idle for too long, or is idle and its slot is needed.
            let next = poll_fn(|cx| {
                let accepted = connection.poll_accept(cx);
                if accepted.is_pending() && !is_draining {
                    let processed = meter.processed_requests().max(counted_requests);
                    report_refused(
                        &downstream,
                        processed - std::mem::replace(&mut counted_requests, processed),
                    );
                }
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
                () = work.wait_for_drain(), if !is_draining => {
                    is_draining = true;
                    connection.graceful_shutdown();
                }
                () = close.notified() => return Ok(()),
                accepted = next => match accepted {
                    None => {
                        // The GOAWAY names the last accepted stream, so the client can safely retry any later one.
                        connection.abrupt_shutdown(Reason::NO_ERROR);
                        let _ = timeout(BEFORE_CLOSE, poll_fn(|cx| connection.poll_closed(cx))).await;
                        return Ok(());
                    }
                    Some(Some(accepted)) => {
                        let (request, respond) = accepted?;
                        let meter = meter.stream(respond.stream_id());
                        let client = if counted_requests == 0 { ClientConnection::New } else { ClientConnection::reused(request.version()) };
                        outbound_scheduler::spawn(answer(downstream.clone(), request, client, meter, respond, close.clone())).detach();
                        counted_requests += 1;
                        grace = IDLE_GRACE;
                        if downstream.container.has_moved() && !std::mem::replace(&mut is_draining, true) {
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
        let why = format!("the client broke the rules of HTTP/2: {error}");
        downstream.refuse(&Code::BadRequest.because(why)).await;
    }
}

/// Records `count` requests that the h2 crate has refused by itself.
fn report_refused(downstream: &Arc<Downstream>, count: u64) {
    if count == 0 {
        return;
    }
    let (downstream, problem) = (downstream.clone(), Code::BadRequest.because(
        "the HTTP/2 request is malformed, has too large a head (limits.headKb), or is one too many for its connection (limits.streams)",
    ));
    let recording = async move {
        for _ in 0..count {
            downstream.refuse(&problem).await;
        }
    };
    outbound_scheduler::spawn(recording).detach();
}

async fn answer(
    downstream: Arc<Downstream>,
    request: http::Request<RecvStream>,
    client: ClientConnection,
    meter: StreamMeter,
    mut respond: SendResponse<Bytes>,
    close: Arc<Notify>,
) {
    let admitted = match downstream.container.streams.try_acquire() {
        Ok(permit) => memory_for(&downstream, &request).await.map(|memory| (permit, memory)),
        Err(_) => Err(Code::Overloaded
            .because("too many requests are under way (limits.requests); try again shortly")),
    };
    let response = match &admitted {
        Ok(_) => await_response(&downstream, request, client.clone(), meter, &mut respond).await,
        Err(problem) => {
            drop((request, meter));
            Some(reply::explain(problem, downstream.refuse(problem).await))
        }
    };
    let Some(response) = response else { return };
    match client.take_interruption(&response) {
        Some(Interruption::Refused) => return respond.send_reset(Reason::REFUSED_STREAM),
        // Keeps the stream until the connection has closed, so that the client sees no reset first.
        Some(Interruption::Closed) if Arc::strong_count(&close) == 2 => {
            close.notify_one();
            return drop(poll_fn(|cx| respond.poll_reset(cx)).await);
        }
        _ => {}
    }
    let (mut head, body) = response.into_parts();
    framing::add_content_length(&mut head.headers, &body);
    count_until_sent(&mut head.headers);
    let is_whole = body.is_end_stream();
    let Ok(stream) = respond.send_response(http::Response::from_parts(head, ()), is_whole) else {
        return respond.send_reset(Reason::INTERNAL_ERROR);
    };
    if is_whole {
        return;
    }
    let is_download = !body.is_in_memory();
    let mut sending = BodySender::new(stream, body);
    let sent = tokio::select! {
        biased;
        _ = downstream.container.locked_or_deleted(), if is_download => return sending.stream.send_reset(Reason::CANCEL),
        sent = &mut sending => sent,
    };
    if let Err(error) = sent {
        sleep(BEFORE_RESET).await;
        sending.stream.send_reset(http2::reason_for(&error, Reason::INTERNAL_ERROR));
    }
}

/// Charges a large head to the container's memory for as long as it is queued.
fn count_until_sent(headers: &mut HeaderMap) {
    let cost = headers_cost(headers);
    let Some(value) = headers.values_mut().next().filter(|_| cost > FIXED_COST) else { return };
    let mut memory = Memory::current().required().reservation();
    memory.force_resize(cost);
    let bytes = Memory::attach(Bytes::copy_from_slice(value.as_bytes()), memory);
    if let Ok(counted) = HeaderValue::from_maybe_shared(bytes) {
        *value = counted;
        // Otherwise HPACK would keep the value, and so the reservation, in its table.
        value.set_sensitive(true);
    }
}

/// Returns `None` if the client cancels the request, which drops all work in progress for it.
async fn await_response(
    downstream: &Downstream,
    request: http::Request<RecvStream>,
    client: ClientConnection,
    meter: StreamMeter,
    respond: &mut SendResponse<Bytes>,
) -> Option<Response> {
    let (head, stream) = request.into_parts();
    let mut upload = DiscardOnDrop::new(http2::receive(stream, &head.headers, meter));
    // A gRPC client keeps its side open until it has received the end of the response.
    let rest = upload.watch().filter(|_| !framing::is_grpc(&head.headers));
    let body = Body::stream(upload);
    let interims = Interims::default();
    let mut answering = pin!(exchange(
        downstream,
        http::Request::from_parts(head, body),
        Some(interims.clone()),
        client
    ));
    let (mut response, mut interim_bytes) = (None, 0);
    let response = poll_fn(|cx| {
        if respond.poll_reset(cx).is_ready() {
            return Poll::Ready(None);
        }
        while let Some((status, mut headers)) =
            ready!(interims.poll_before(answering.as_mut(), &mut response, cx))
        {
            // The h2 crate queues interim responses without a limit.
            interim_bytes += FRAME_COST + headers_cost(&headers);
            if interim_bytes > downstream.container.services.limits.head_bytes() as usize {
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
    // After a successful response, libcurl keeps sending but stops reading, so it would wait forever for a window
    // update.
    if response.status().is_success()
        && !interims.awaits_continue()
        && let Some(Ok(discarding)) = rest.map(|mut rest| rest.try_recv())
    {
        let _ = discarding.await;
    }
    Some(response)
}
