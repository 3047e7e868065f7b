//! Calls a standard `wasi:http/proxy` component.

use http::Method;
use outbound_message::{Code, Request};
use wasmtime::{Result, Store};
use wasmtime_wasi_http::WasiHttpView;
use wasmtime_wasi_http::p2::bindings::Proxy;
use wasmtime_wasi_http::p2::bindings::http::types::Scheme;

use crate::caller::{CallResult, HandlerDecision, RequestPart};
use crate::exchange::{AbortGuard, Exchange, guest_body, network_body};
use crate::state::{InstanceState, truncated};

pub(crate) async fn call(
    proxy: &Proxy,
    store: &mut Store<InstanceState>,
    mut request: Box<Request>,
) -> Result<CallResult> {
    if request.method == Method::CONNECT {
        return Ok(Err(Code::Denied.because("a wasi:http handler cannot forward a tunnel")));
    }
    let state = store.data_mut();
    [RequestPart::Query(None), RequestPart::Header(None), RequestPart::Body]
        .into_iter()
        .for_each(|part| state.record_read(part));
    let (signals, exchange) = (state.signals.clone(), state.wasi.exchange());
    let mut incoming =
        http::Request::new(network_body(std::mem::take(&mut request.body), &signals));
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

    let (shared, response_signals) = (exchange.clone(), signals.clone());
    let outgoing =
        state.http().new_response_outparam_from_callback(move |result| match result {
            Ok(response) if response.status().is_informational() => {
                shared.lock().failure = Some(format!("the status {}", response.status()))
            }
            Ok(response) => {
                let response = response.map(|body| guest_body(body, &shared));
                shared.lock().respond(&response_signals, response);
            }
            Err(code) => shared.lock().failure = Some(format!("{code:?}")),
        })?;
    let mut abort_guard = AbortGuard(Some(&exchange));
    proxy.wasi_http_incoming_handler().call_handle(&mut *store, incoming, outgoing).await?;
    abort_guard.0 = None;

    let Exchange { problem, has_responded, failure, .. } = std::mem::take(&mut *exchange.lock());
    Ok(match has_responded {
        true => Ok(signals.take_response().map(HandlerDecision::Respond)),
        false => Err(problem.unwrap_or_else(|| {
            Code::HandlerError.because(format_args!(
                "the handler gave {}",
                truncated(failure.as_deref().unwrap_or("no response"))
            ))
        })),
    })
}
