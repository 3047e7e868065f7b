//! Runs a standard `wasi:http/proxy` component, and carries round it what that world cannot say.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Method;
use http_body::Frame;
use http_body_util::BodyExt;
use outbound_message::{Body, Code, Problem, Request, Response};
use parking_lot::Mutex;
use wasmtime::{Result, Store};
use wasmtime_wasi_http::p2::bindings::Proxy;
use wasmtime_wasi_http::p2::bindings::http::types::Scheme;
use wasmtime_wasi_http::{Error, WasiBody, WasiHttpView};

use crate::caller::{Outcome, Part};
use crate::instance::Returned;
use crate::meter::{NetworkWait, Signals};
use crate::state::{State, clipped};

/// What the guest's requests and its response have to do with the request that came in.
#[derive(Default)]
pub(crate) struct Exchange {
    /// Without its body. The first request to its origin takes its place.
    pub original: Option<Box<Request>>,
    /// The last that one of the guest's requests met.
    pub problem: Option<Problem>,
    has_responded: bool,
    failure: Option<String>,
    /// Its call trapped or was dropped.
    has_died: bool,
}

pub(crate) type Shared = Arc<Mutex<Exchange>>;

impl Exchange {
    /// Only the first counts.
    pub fn respond(&mut self, signals: &Signals, response: Response) {
        if !std::mem::replace(&mut self.has_responded, true) {
            signals.respond(response);
        }
    }
}

pub(crate) async fn call(
    proxy: &Proxy,
    store: &mut Store<State>,
    mut request: Box<Request>,
) -> Result<Returned> {
    if request.method == Method::CONNECT {
        return Ok(Err(Code::Denied.because("a wasi:http handler cannot pass a tunnel on")));
    }
    let state = store.data_mut();
    [Part::Query(None), Part::Header(None), Part::Body]
        .into_iter()
        .for_each(|part| state.look_at(part));
    let (signals, exchange) = (state.signals.clone(), state.wasi.exchange());
    let mut incoming = http::Request::new(paced(std::mem::take(&mut request.body), &signals));
    let uri =
        http::Uri::builder().scheme(request.origin.scheme()).authority(request.origin.authority());
    *incoming.uri_mut() = uri.path_and_query(request.target.clone()).build()?;
    (*incoming.method_mut(), *incoming.headers_mut()) =
        (request.method.clone(), request.headers.clone());
    let incoming = state.http().new_incoming_request(
        if request.origin.tls { Scheme::Https } else { Scheme::Http },
        incoming,
    )?;
    exchange.lock().original = Some(request);

    let (shared, for_answer) = (exchange.clone(), signals.clone());
    let outgoing =
        state.http().new_response_outparam_from_callback(move |answer| match answer {
            Ok(response) if response.status().is_informational() => {
                shared.lock().failure = Some(format!("the status {}", response.status()))
            }
            Ok(response) => {
                let response = response.map(|body| written(body, &shared));
                shared.lock().respond(&for_answer, response);
            }
            Err(code) => shared.lock().failure = Some(format!("{code:?}")),
        })?;
    let mut life = Life(Some(&exchange));
    proxy.wasi_http_incoming_handler().call_handle(&mut *store, incoming, outgoing).await?;
    life.0 = None;

    let Exchange { problem, has_responded, failure, .. } = std::mem::take(&mut *exchange.lock());
    Ok(match has_responded {
        true => Ok(signals.take_response().map(Outcome::Respond)),
        false => Err(problem.unwrap_or_else(|| {
            Code::HandlerError.because(format_args!(
                "the handler gave {}",
                clipped(failure.as_deref().unwrap_or("no response"))
            ))
        })),
    })
}

/// Notes the guest's death when it is dropped, which is before its store is.
struct Life<'a>(Option<&'a Shared>);

impl Drop for Life<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|exchange| exchange.lock().has_died = true);
    }
}

/// A body that the guest writes. WASI's own would end as if it were whole when the guest dies.
struct Written {
    body: WasiBody,
    exchange: Shared,
}

pub(crate) fn written(body: WasiBody, exchange: &Shared) -> Body {
    Body::stream(Written { body, exchange: exchange.clone() })
}

impl http_body::Body for Written {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Pin::new(&mut self.body).poll_frame(cx).map(|frame| {
            frame.or_else(|| {
                self.exchange.lock().has_died.then_some(Err(Error::HttpResponseIncomplete))
            })
        })
    }

    outbound_message::pass_size_to!(body);
}

/// A body from a peer. Waiting for it is waiting for the network, and each chunk starts the limits anew.
struct Paced {
    body: Body,
    signals: Signals,
    waiting: Option<NetworkWait>,
}

pub(crate) fn paced(body: Body, signals: &Signals) -> WasiBody {
    Paced { body, signals: signals.clone(), waiting: None }.boxed_unsync()
}

impl http_body::Body for Paced {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { body, signals, waiting } = self.get_mut();
        let polled = Pin::new(body).poll_frame(cx);
        *waiting = polled.is_pending().then(|| signals.network_wait());
        if matches!(polled, Poll::Ready(Some(Ok(_)))) {
            signals.progress();
        }
        polled.map_err(|_| Error::HttpResponseIncomplete)
    }

    outbound_message::pass_size_to!(body);
}
