//! Serves a captured connection: recognises its protocol, ends its TLS and speaks HTTP on it.

mod exchange;
mod inbound;
pub mod linger;
mod proxy;
mod reply;
mod sniff;
mod socket;

use std::convert::Infallible;
use std::io;

use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use outbound_message::{Code, MAX_HEAD_BYTES, MAX_HEADERS, Problem};
use outbound_policy::{Destination, Host};
use rustls::AlertDescription;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

pub use self::inbound::Inbound;
pub use self::proxy::serve_proxy;
use self::sniff::{Protocol, Sniffed};
pub use self::socket::Socket;
use crate::gateway::Work;

/// How long a client may stay silent on the usual web ports. Browsers connect ahead of need.
const WEB_PATIENCE: Duration = Duration::from_secs(60);
/// Elsewhere a silent client is most likely waiting for a greeting, as in SMTP or MySQL.
const OTHER_PATIENCE: Duration = Duration::from_secs(2);
const WEB_PORTS: [u16; 4] = [80, 443, 8080, 8443];
/// How long an HTTP/1 connection may wait for the whole head of its next request. Longer than
/// clients keep idle connections, so that it is they who close.
const HEAD_TIMEOUT: Duration = Duration::from_secs(600);
/// Streams on one HTTP/2 connection, and what each may have in flight.
const STREAMS: u32 = 256;
const STREAM_WINDOW: u32 = 256 * 1024;

/// Serves one connection of a workload's, of which `seen` has already been read.
pub async fn serve(mut inbound: Inbound, socket: Socket, seen: &[u8]) {
    let patience =
        if WEB_PORTS.contains(&inbound.destination().port) { WEB_PATIENCE } else { OTHER_PATIENCE };
    // A connection that has not begun a request need not hold up the end of the host.
    let mut work = inbound.container.gateway.drain.work();
    match work.unless_stopped(sniff::sniff(socket, seen, patience)).await {
        Some((Protocol::Tls, socket)) => match Box::pin(accept_tls(&mut inbound, socket)).await {
            Ok(Some(stream)) => {
                // A client that negotiated HTTP may open the connection well before it needs it.
                let patience = if stream.get_ref().1.alpn_protocol().is_some() {
                    HEAD_TIMEOUT
                } else {
                    WEB_PATIENCE
                };
                if let Some((protocol, stream)) =
                    work.unless_stopped(sniff::sniff(stream, &[], patience)).await
                {
                    serve_http(inbound, protocol, stream, work).await;
                }
            }
            Ok(None) => {}
            Err(problem) => inbound.refuse(&problem),
        },
        Some((protocol, mut socket)) => {
            if matches!(protocol, Protocol::Other | Protocol::Silent) {
                socket.inner_mut().reset_on_drop();
            }
            serve_http(inbound, protocol, socket, work).await;
        }
        None => {}
    }
}

/// None if the client went away, which is nobody's fault.
async fn accept_tls(
    inbound: &mut Inbound,
    socket: Sniffed<Socket>,
) -> Result<Option<TlsStream<Sniffed<Socket>>>, Problem> {
    let handshake = async {
        let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), socket).await?;
        let named = start
            .client_hello()
            .server_name()
            .map(str::parse::<Host>)
            .transpose()
            .map_err(io::Error::other)?;
        let presented = inbound.enter_tls(named);
        let config = inbound
            .container
            .identity
            .authority
            .server_config(&presented, time::OffsetDateTime::now_utc());
        start.into_stream(config.map_err(io::Error::other)?).await
    };
    let error = match timeout(WEB_PATIENCE, handshake).await {
        Ok(Ok(stream)) => return Ok(Some(stream)),
        Ok(Err(error)) => error,
        Err(_) => return Ok(None),
    };
    let distrusts = || {
        Code::CaRejected.because("the client does not trust this container's CA; have it read the file that $OUTBOUND_CA_FILE names")
    };
    match error.get_ref().map(|inner| inner.downcast_ref()) {
        None => Ok(None),
        // Node hangs up on a certificate that it does not trust, and sends no alert.
        Some(None) if error.kind() == io::ErrorKind::UnexpectedEof => Err(distrusts()),
        Some(Some(rustls::Error::NoApplicationProtocol)) => Err(not_http(&inbound.destination())),
        // OpenSSL sends its alert unencrypted, which arrives as a record that does not decrypt.
        Some(Some(
            rustls::Error::DecryptError
            | rustls::Error::AlertReceived(
                AlertDescription::UnknownCA
                | AlertDescription::BadCertificate
                | AlertDescription::CertificateUnknown,
            ),
        )) => Err(distrusts()),
        Some(_) => {
            Err(Code::BadRequest
                .because(format_args!("the client's TLS handshake failed: {error}")))
        }
    }
}

async fn serve_http(
    inbound: Inbound,
    protocol: Protocol,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    work: Work,
) {
    let inbound = Arc::new(inbound);
    let service = hyper::service::service_fn(|request| {
        let inbound = inbound.clone();
        async move { Ok::<_, Infallible>(exchange::exchange(&inbound, request).await) }
    });
    let stream = TokioIo::new(stream);
    let ended = match protocol {
        Protocol::Http1 => {
            let connection = http1_server().serve_connection(stream, service).with_upgrades();
            work.serve(connection, http1::UpgradeableConnection::graceful_shutdown).await
        }
        Protocol::Http2 => {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .auto_date_header(false)
                .max_header_list_size(MAX_HEAD_BYTES)
                .max_concurrent_streams(STREAMS);
            builder
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(STREAMS * STREAM_WINDOW);
            work.serve(
                builder.serve_connection(stream, service),
                http2::Connection::graceful_shutdown,
            )
            .await
        }
        Protocol::Closed => return,
        Protocol::Silent if WEB_PORTS.contains(&inbound.destination().port) => return,
        Protocol::Tls | Protocol::Other | Protocol::Silent => {
            return inbound.refuse(&not_http(&inbound.destination()));
        }
    };
    if let Err(error) = ended
        && error.is_parse()
    {
        inbound
            .refuse(&Code::BadRequest.because(format_args!("the request is malformed: {error}")));
    }
}

fn http1_server() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).auto_date_header(false);
    builder
        .preserve_header_case(true)
        .max_headers(MAX_HEADERS)
        .max_header_size(MAX_HEAD_BYTES as usize);
    builder
}

fn not_http(destination: &Destination) -> Problem {
    Code::NotHttp.because(format_args!(
        "the connection to {destination} did not speak HTTP or HTTPS, and nothing else can leave"
    ))
}
