//! Serves a captured connection: recognises its protocol, ends its TLS and speaks HTTP on it.

mod connect;
mod direct;
mod exchange;
mod http1;
mod http2;
mod inbound;
pub mod linger;
pub mod own;
mod proxy;
mod relay;
pub mod reply;
mod socket;
mod tunnel;

use std::future::poll_fn;
use std::io;
use std::time::Duration;

use outbound_budget::Idle;
use outbound_message::{Code, Opening, Problem};
use outbound_policy::Host;
use rustls::AlertDescription;
use tokio::io::AsyncRead;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

pub use self::direct::{serve_peer, serve_visitor};
pub use self::inbound::Inbound;
pub use self::proxy::serve_proxy;
pub use self::socket::Socket;
use self::socket::{Reset, Stream};
use crate::clock::seconds;
use crate::gateway::Work;
use crate::hop::sniff::Sniffed;

/// Browsers connect to these ahead of need. Elsewhere a silent client is most likely waiting for a
/// greeting, as in SMTP or MySQL.
const WEB_PORTS: [u16; 4] = [80, 443, 8080, 8443];
/// How long a connection must have been idle to be closed for another: after a response, when the next
/// request may be on its way, and before its first, which few clients would send again.
const IDLE_GRACE: Duration = Duration::from_millis(500);
const UNUSED_GRACE: Duration = Duration::from_secs(5);

/// Serves one connection of a workload's, of which `seen` has already been read.
pub async fn serve(mut inbound: Inbound, socket: Socket, seen: &[u8]) {
    let (reset, idle) = (socket.reset.clone(), socket.idle.clone());
    let mut socket = Sniffed::new(socket, seen);
    if inbound.is_tunnel() {
        return Box::pin(tunnel::serve(inbound, socket, reset)).await;
    }
    let limits = inbound.container.gateway.limits;
    let patience =
        seconds(if is_web(&inbound) { limits.head_seconds } else { limits.greeting_seconds });
    let mut work = inbound.container.gateway.drain.work();
    match await_opening(&inbound, &mut socket, patience, &idle, &mut work).await {
        Some(Opening::Tls) => {}
        Some(opening) => {
            if socket.is_socks() {
                inbound.note_proxy();
            }
            return serve_http(inbound, opening, socket, reset, idle, work).await;
        }
        None => return,
    }
    if Box::pin(names_tunnel(&mut inbound, &mut socket)).await {
        drop(work);
        return Box::pin(tunnel::serve(inbound, socket, reset)).await;
    }
    let stream = match Box::pin(accept_tls(&mut inbound, socket)).await {
        Ok(Some(stream)) => stream,
        Ok(None) => return,
        Err(problem) => return inbound.refuse(&problem),
    };
    // A client that negotiated HTTP may open the connection well before it needs it.
    let has_chosen = stream.get_ref().1.alpn_protocol().is_some();
    let patience = seconds(if has_chosen { limits.idle_seconds } else { limits.head_seconds });
    let mut stream = Sniffed::new(stream, &[]);
    if let Some(opening) = await_opening(&inbound, &mut stream, patience, &idle, &mut work).await {
        serve_http(inbound, opening, stream, reset, idle, work).await;
    }
}

fn is_web(inbound: &Inbound) -> bool {
    WEB_PORTS.contains(&inbound.destination().port)
}

/// None if the connection was never needed, its slot is, or the host is ending.
async fn await_opening(
    inbound: &Inbound,
    stream: &mut Sniffed<impl AsyncRead + Unpin>,
    patience: Duration,
    idle: &Idle,
    work: &mut Work,
) -> Option<Opening> {
    let opening = tokio::select! {
        biased;
        opening = work.unless_stopped(timeout(patience, stream.opening())) => opening?,
        () = poll_fn(|cx| idle.poll_close(UNUSED_GRACE, cx.waker())) => return None,
    };
    idle.set_busy();
    match opening {
        Ok(Some(opening)) => Some(opening),
        Ok(None) if stream.is_silent() => None,
        Err(_) if stream.is_silent() && is_web(inbound) => None,
        Ok(None) | Err(_) => Some(Opening::Other),
    }
}

/// Whether the hello names a tunnel, for a client that had the address from elsewhere than our DNS.
async fn names_tunnel(inbound: &mut Inbound, socket: &mut Sniffed<Socket>) -> bool {
    if inbound.container.current().policy.tunnels().is_empty() {
        return false;
    }
    // A hello that cannot be read is for the handshake to refuse.
    if let Ok(Ok(name @ Some(_))) = timeout(inbound.patience(), socket.server_name()).await {
        inbound.enter_tls(name);
    }
    inbound.is_tunnel()
}

/// None if the client went away, which is nobody's fault.
async fn accept_tls(
    inbound: &mut Inbound,
    socket: Sniffed<Socket>,
) -> Result<Option<TlsStream<Sniffed<Socket>>>, Problem> {
    let patience = inbound.patience();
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
    let error = match timeout(patience, handshake).await {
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
        Some(Some(rustls::Error::NoApplicationProtocol)) => Err(inbound.not_http()),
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
    opening: Opening,
    stream: impl Stream,
    reset: Reset,
    idle: Idle,
    work: Work,
) {
    match opening {
        Opening::Http1 => Box::pin(http1::serve(inbound, stream, reset, idle, work)).await,
        Opening::Http2 => Box::pin(http2::serve(inbound, stream, idle, work)).await,
        Opening::Tls | Opening::Other => {
            // No client takes a reset for an empty answer.
            reset.arm();
            inbound.refuse(&inbound.not_http());
        }
    }
}
