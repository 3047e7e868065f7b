//! Serves HTTP/1 to a workload.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use http::header::CONNECTION;
use http::{HeaderValue, Version};
use hyper::body::Incoming;
use hyper::server::conn::http1::{Builder, UpgradeableConnection};
use hyper_util::rt::{TokioIo, TokioTimer};
use outbound_message::{Body, Code, Interims, MAX_HEAD_BYTES, MAX_HEADERS};
use tokio::io::{AsyncRead, AsyncWrite};

use super::exchange::{exchange, expects_continue};
use super::linger::Upload;
use super::{HEAD_TIMEOUT, Inbound, Reset};
use crate::gateway::Work;
use crate::hop::http1::{Carried, Edited, Editor};

/// What the requests of one connection share.
pub(super) struct Peer {
    pub editor: Editor,
    pub reset: Reset,
}

pub(super) async fn serve(
    inbound: Inbound,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    reset: Reset,
    work: Work,
) {
    let (stream, editor) = Edited::new(stream);
    let shared = Arc::new((Peer { editor, reset }, inbound));
    let service = hyper::service::service_fn(|request| {
        let shared = shared.clone();
        async move { Ok::<_, Infallible>(shared.0.answer(&shared.1, request).await) }
    });
    let connection = builder().serve_connection(TokioIo::new(stream), service).with_upgrades();
    if let Err(error) = work.serve(connection, UpgradeableConnection::graceful_shutdown).await
        && error.is_parse()
    {
        shared
            .1
            .refuse(&Code::BadRequest.because(format_args!("the request is malformed: {error}")));
    }
}

pub(super) fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).auto_date_header(false);
    builder
        .preserve_header_case(true)
        .max_headers(MAX_HEADERS)
        .max_header_size(MAX_HEAD_BYTES as usize);
    builder
}

impl Peer {
    pub async fn answer(
        &self,
        inbound: &Inbound,
        request: http::Request<Incoming>,
    ) -> http::Response<Carried> {
        let request = request.map(|body| Body::stream(Upload::new(Body::stream(body))));
        // It knows neither chunks nor interim responses.
        if request.version() == Version::HTTP_10 {
            self.reset.arm();
            return self.editor.carry_response(Box::pin(exchange(inbound, request, None)).await);
        }
        if expects_continue(&request) {
            self.editor.hold_back_continue();
        }
        let interims = Interims::default();
        let mut answering = pin!(exchange(inbound, request, Some(interims.clone())));
        let mut response = None;
        while let Some(interim) =
            std::future::poll_fn(|cx| interims.poll_before(answering.as_mut(), &mut response, cx))
                .await
        {
            self.editor.write_interim(interim).await;
        }
        let mut response = response.expect("the interim responses end when it is there");
        // The client may now send its body or not, so what comes next could be read either way.
        if interims.is_expecting() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.editor.carry_response(response)
    }
}
