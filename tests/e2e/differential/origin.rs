//! An origin that responds as the current case specifies.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use super::case::{Case, Request};
use super::client::Stream;
use super::route::{Route, Version};
use super::{http1, http2};
use crate::lab::origin::{RUNTIME, tls_config};

pub struct Origin {
    pub route: Route,
    pub address: SocketAddr,
    script: Script,
    connections: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

/// The next case, and where to report its request.
type Part = (Case, oneshot::Sender<Request>);

#[derive(Clone, Default)]
pub struct Script(Arc<Mutex<Option<Part>>>);

impl Origin {
    pub fn start(route: Route) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let tls = TlsAcceptor::from(tls_config(&[&route.host()], &[route.origin.alpn()]));
        let (script, connections) = (Script::default(), Arc::<AtomicUsize>::default());
        let (task_script, count) = (script.clone(), connections.clone());
        let task = RUNTIME.spawn(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                count.fetch_add(1, SeqCst);
                tokio::spawn(serve(tcp, tls.clone(), route, task_script.clone()));
            }
        });
        Self { route, address, script, connections, task }
    }

    /// The request is reported before the final response is sent.
    pub fn expect(&self, case: &Case) -> oneshot::Receiver<Request> {
        let (sender, arrival) = oneshot::channel();
        *self.script.0.lock() = Some((case.clone(), sender));
        arrival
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

impl Script {
    pub fn take(&self) -> Result<Part> {
        self.0.lock().take().context("a request came twice")
    }
}

async fn serve(tcp: TcpStream, tls: TlsAcceptor, route: Route, script: Script) -> Result<()> {
    tcp.set_nodelay(true)?;
    let stream: Box<dyn Stream> =
        if route.tls { Box::new(tls.accept(tcp).await?) } else { Box::new(tcp) };
    match route.origin {
        Version::Http1 => http1::Connection::new(stream).serve(script).await,
        Version::Http2 => http2::serve(stream, script).await,
    }
}
