//! The state and body adapters behind a guest's use of `wasi:http`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use outbound_message::{Body, PolledFrame, Problem, Request, Response};
use parking_lot::Mutex;
use wasmtime_wasi_http::{Error, WasiBody};

use crate::meter::{CallSignals, NetworkWait};

/// State that links a `wasi:http` guest's outgoing requests and its response to the incoming
/// request. It carries what the `wasi:http` types cannot express, such as a WebSocket upgrade.
#[derive(Default)]
pub(crate) struct Exchange {
    /// The incoming request, without its body. The guest's first request to the same origin is
    /// forwarded in its place.
    pub original: Option<Box<Request>>,
    /// The most recent error from one of the guest's requests.
    pub problem: Option<Problem>,
    pub has_responded: bool,
    pub failure: Option<String>,
    /// The call trapped or was dropped.
    is_aborted: bool,
}

pub(crate) type SharedExchange = Arc<Mutex<Exchange>>;

impl Exchange {
    /// Only the first response is used.
    pub fn respond(&mut self, signals: &CallSignals, response: Response) {
        if !std::mem::replace(&mut self.has_responded, true) {
            signals.respond(response);
        }
    }
}

/// Marks the exchange as aborted if the call does not return. It is dropped before the guest's
/// store.
pub(crate) struct AbortGuard<'a>(pub Option<&'a SharedExchange>);

impl Drop for AbortGuard<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|exchange| exchange.lock().is_aborted = true);
    }
}

/// A body that the guest writes. It fails if the call is aborted, whereas WASI's own body would end
/// as if it were complete.
struct GuestBody {
    body: WasiBody,
    exchange: SharedExchange,
}

pub(crate) fn guest_body(body: WasiBody, exchange: &SharedExchange) -> Body {
    Body::stream(GuestBody { body, exchange: exchange.clone() })
}

impl http_body::Body for GuestBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame<Error> {
        Pin::new(&mut self.body).poll_frame(cx).map(|frame| {
            frame.or_else(|| {
                self.exchange.lock().is_aborted.then_some(Err(Error::HttpResponseIncomplete))
            })
        })
    }

    outbound_message::delegate_size_hint!(body);
}

/// A body from the workload or an origin. Waiting for it counts as a network wait, and each chunk
/// resets the handler's limits.
struct NetworkBody {
    body: Body,
    signals: CallSignals,
    waiting: Option<NetworkWait>,
}

pub(crate) fn network_body(body: Body, signals: &CallSignals) -> WasiBody {
    NetworkBody { body, signals: signals.clone(), waiting: None }.boxed_unsync()
}

impl http_body::Body for NetworkBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame<Error> {
        let Self { body, signals, waiting } = self.get_mut();
        let polled = Pin::new(body).poll_frame(cx);
        *waiting = polled.is_pending().then(|| signals.network_wait());
        if matches!(polled, Poll::Ready(Some(Ok(_)))) {
            signals.progress();
        }
        polled.map_err(|_| Error::HttpResponseIncomplete)
    }

    outbound_message::delegate_size_hint!(body);
}
