//! An HTTP server that records its requests. One port serves both TLS and plaintext.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<BoxBody<Bytes, std::io::Error>>;
type Service = Arc<dyn Fn(Request) -> Pin<Box<dyn Future<Output = Response> + Send>> + Send + Sync>;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The CA that signs every origin's certificate.
pub static CA: LazyLock<CertifiedIssuer<'static, KeyPair>> = LazyLock::new(|| {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "test origins");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
});

pub const ALL_PROTOCOLS: &[&str] = &["h2", "http/1.1"];

pub struct Origin {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<Seen>>>,
    connections: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

/// The head of a request, as it arrived.
#[derive(Clone, Debug)]
pub struct Seen(pub http::request::Parts);

impl Origin {
    pub fn start<F>(
        address: SocketAddr,
        names: &[&str],
        protocols: &[&str],
        service: impl Fn(Request) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let (seen, connections) =
            (Arc::<Mutex<Vec<Seen>>>::default(), Arc::<AtomicUsize>::default());
        let (record, count) = (seen.clone(), connections.clone());
        let service: Service = Arc::new(move |request| {
            let (head, body) = request.into_parts();
            let mut copy = head.clone();
            copy.extensions.clear();
            record.lock().push(Seen(copy));
            Box::pin(service(Request::from_parts(head, body)))
        });
        let tls = tokio_rustls::TlsAcceptor::from(tls_config(names, protocols));
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let address = listener.local_addr().unwrap();
        let task = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                count.fetch_add(1, SeqCst);
                stream.set_nodelay(true).unwrap();
                let (tls, service) = (tls.clone(), service.clone());
                tokio::spawn(async move {
                    let mut first = [0];
                    if stream.peek(&mut first).await.is_ok() && first != [0x16] {
                        serve(stream, service).await;
                    } else if let Ok(stream) = tls.accept(stream).await {
                        serve(stream, service).await;
                    }
                });
            }
        });
        Self { address, seen, connections, task }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }

    /// The path and query of each request.
    pub fn targets(&self) -> Vec<String> {
        self.seen().iter().map(|seen| seen.0.uri.path_and_query().unwrap().to_string()).collect()
    }

    /// Returns the header `name` of each request, with repeated values joined by `|`.
    pub fn headers(&self, name: &str) -> Vec<String> {
        self.seen().iter().map(|seen| seen.header(name)).collect()
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Seen {
    pub fn header(&self, name: &str) -> String {
        self.0
            .headers
            .get_all(name)
            .iter()
            .map(|value| value.to_str().unwrap())
            .collect::<Vec<_>>()
            .join("|")
    }
}

pub fn reply(body: impl Into<Bytes>) -> Response {
    Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed())
}

/// Answers with the request's own body and trailers, as they arrive.
pub async fn echo(request: Request) -> Response {
    Response::new(request.into_body().map_err(std::io::Error::other).boxed())
}

/// Accepts any upgrade, sends a greeting, and then echoes bytes. Other requests get `plain`.
pub async fn upgrading(mut request: Request) -> Response {
    let Some(protocol) = request.headers().get("upgrade").cloned() else { return reply("plain") };
    let upgraded = hyper::upgrade::on(&mut request);
    tokio::spawn(async {
        let (mut from, mut to) = tokio::io::split(TokioIo::new(upgraded.await.unwrap()));
        tokio::io::AsyncWriteExt::write_all(&mut to, b"greeting\n").await.unwrap();
        tokio::io::copy(&mut from, &mut to).await
    });
    let response = http::Response::builder().status(101).header("connection", "upgrade");
    response.header("upgrade", protocol).body(reply("").into_body()).unwrap()
}

/// Holds requests back until it is opened, and then answers `released`.
#[derive(Clone, Default)]
pub struct Gate(tokio::sync::watch::Sender<bool>);

impl Gate {
    pub fn service(
        &self,
    ) -> impl Fn(Request) -> Pin<Box<dyn Future<Output = Response> + Send>> + use<> {
        let gate = self.clone();
        move |_| {
            let gate = gate.clone();
            Box::pin(async move {
                gate.opened().await;
                reply("released")
            })
        }
    }

    pub async fn opened(&self) {
        drop(self.0.subscribe().wait_for(|is_open| *is_open).await);
    }

    pub fn open(&self) {
        self.0.send_replace(true);
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, service: Service) {
    let service = hyper::service::service_fn(move |request| {
        let response = service(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    builder.http1().max_headers(300).http2().max_header_list_size(1 << 20);
    let _ = builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await;
}

pub fn certify(names: &[&str]) -> (rcgen::Certificate, KeyPair) {
    let key = KeyPair::generate().unwrap();
    let params =
        CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    (params.signed_by(&key, &CA).unwrap(), key)
}

pub fn tls_config(names: &[&str], protocols: &[&str]) -> Arc<ServerConfig> {
    let (certificate, key) = certify(names);
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let mut config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into())
        .unwrap();
    config.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
    config.into()
}
