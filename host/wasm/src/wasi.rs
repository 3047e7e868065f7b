//! WASI 0.2 for the runtimes of other languages: clocks, randomness and output. The only access to
//! the outside is `wasi:http`, which maps to `fetch`, or to `forward` for the incoming request of a
//! `wasi:http/proxy` component.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Method, StatusCode};
use outbound_message::{Code, Decoder, Problem, Request, Response};
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};
use wasmtime_wasi::{WasiCtx, WasiCtxView};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks,
};

use crate::caller::Caller;
use crate::exchange::{SharedExchange, guest_body, network_body};
use crate::meter::CallSignals;

/// WASI's objects are outside the memory budget, so their number and size are bounded instead.
const MAX_OBJECTS: usize = 1024;
const MAX_OBJECT_SIZE: usize = 64 * 1024;

pub(crate) struct Wasi {
    context: WasiCtx,
    http: WasiHttpCtx,
    table: ResourceTable,
    fetcher: Fetcher,
    output: Output,
}

impl Wasi {
    pub(crate) fn new(signals: CallSignals) -> Self {
        let output = Output::default();
        let mut context = WasiCtx::builder();
        context
            .stdout(output.clone())
            .stderr(output.clone())
            .max_random_size(MAX_OBJECT_SIZE as u64);
        context.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        let mut http = WasiHttpCtx::new();
        http.set_field_size_limit(MAX_OBJECT_SIZE);
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_OBJECTS);
        Self {
            context: context.build(),
            http,
            table,
            fetcher: Fetcher { caller: None, signals, exchange: SharedExchange::default() },
            output,
        }
    }

    pub(crate) fn view(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.context, table: &mut self.table }
    }

    pub(crate) fn http_view(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.table, hooks: &mut self.fetcher }
    }

    pub(crate) fn set_caller(&mut self, caller: Option<Arc<dyn Caller>>) {
        self.fetcher.caller = caller;
    }

    pub(crate) fn exchange(&self) -> SharedExchange {
        self.fetcher.exchange.clone()
    }

    pub(crate) fn take_output(&self) -> Vec<u8> {
        std::mem::take(&mut self.output.0.lock())
    }
}

struct Fetcher {
    caller: Option<Arc<dyn Caller>>,
    signals: CallSignals,
    exchange: SharedExchange,
}

type Completion = Box<dyn Future<Output = Result<(), Error>> + Send>;

impl WasiHttpHooks for Fetcher {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Completion,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Completion), Error>> + Send>
    {
        let (caller, signals, exchange) =
            (self.caller.clone(), self.signals.clone(), self.exchange.clone());
        let waiting = signals.network_wait();
        Box::new(async move {
            let mut response = send(caller.ok_or(Error::HttpRequestDenied)?, request, &exchange)
                .await
                .map_err(|problem| match exchange.lock().problem.insert(problem) {
                    problem if problem.kind.is_denial() => Error::HttpRequestDenied,
                    problem if problem.kind == Code::UpstreamConnectTimeout => {
                        Error::ConnectionTimeout
                    }
                    problem if problem.kind == Code::UpstreamUnreachable => {
                        Error::DestinationUnavailable
                    }
                    problem => Error::InternalError(Some(problem.to_string())),
                })?;
            drop(waiting);
            // The guest cannot relay a WebSocket, so the workload gets this response whatever the
            // guest returns later.
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                exchange.lock().respond(&signals, std::mem::take(&mut response));
            }
            Ok((
                response.map(|body| network_body(body, &signals)),
                Box::new(async { Ok(()) }) as Completion,
            ))
        })
    }

    fn set_host_header(&mut self) -> bool {
        false
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        MAX_OBJECT_SIZE
    }
}

async fn send(
    caller: Arc<dyn Caller>,
    request: http::Request<WasiBody>,
    exchange: &SharedExchange,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let mut request = Request::new(head.method, &head.uri.to_string())?;
    request.headers.extend(head.headers);
    request.body = guest_body(body, exchange);
    // Many guests open a body for every request. Detect an empty one, so that it is not sent with
    // chunked encoding.
    if request.method.is_safe() || request.method == Method::DELETE {
        let _ = request.body.peek(1, Decoder::default()).await;
    }
    let original = exchange.lock().original.take_if(|original| original.origin == request.origin);
    match original.map(|original| *original) {
        Some(Request { extensions, upgrade, interims, client, .. }) => {
            caller
                .forward(Request { extensions, upgrade, interims, client, ..request }.into())
                .await
        }
        None => caller.fetch(request.into()).await,
    }
}

/// Buffers standard output and error until the call ends. Output beyond the limit is dropped.
#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl Output {
    fn append(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        let room = MAX_OBJECT_SIZE - kept.len();
        kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.append(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_OBJECT_SIZE)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Output {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.append(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
