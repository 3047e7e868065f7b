//! A client that reuses its connection whenever it can.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::case::{Case, Response};
use super::origin::Origin;
use super::route::{Route, Version};
use super::{http1, http2};
use crate::lab::origin::CA;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// The explicit proxy. It treats a CONNECT like a captured connection.
#[derive(Clone)]
pub struct Proxy {
    pub address: SocketAddr,
    /// The `Proxy-Authorization` header line.
    pub credential: String,
    pub ca: String,
}

pub struct Client {
    route: Route,
    version: Version,
    address: SocketAddr,
    credential: Option<String>,
    ca: String,
    idle: Option<Connection>,
    pub connections: usize,
}

enum Connection {
    Http1(http1::Connection),
    Http2(http2::Connection),
}

impl Client {
    /// With no proxy to translate, this client must speak the origin's HTTP version.
    pub fn direct(&Origin { route, address, .. }: &Origin) -> Self {
        let (version, ca) = (route.origin, CA.pem());
        Self { route, version, address, credential: None, ca, idle: None, connections: 0 }
    }

    pub fn through(Proxy { address, credential, ca }: Proxy, route: Route) -> Self {
        let (version, credential) = (route.client, Some(credential));
        Self { route, version, address, credential, ca, idle: None, connections: 0 }
    }

    /// Returns the interim responses and the final one.
    pub async fn exchange(&mut self, case: &Case) -> Result<(Vec<Response>, Response)> {
        let mut connection = match self.idle.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let (responses, is_reusable) = match &mut connection {
            Connection::Http1(it) => (it.exchange(case).await?, it.is_reusable),
            Connection::Http2(it) => (it.exchange(case).await?, true),
        };
        self.idle = is_reusable.then_some(connection);
        Ok(responses)
    }

    async fn connect(&mut self) -> Result<Connection> {
        self.connections += 1;
        let (host, port) = (self.route.host(), self.route.port());
        let mut tcp = TcpStream::connect(self.address).await?;
        tcp.set_nodelay(true)?;
        if let Some(credential) = &self.credential {
            let request = format!("CONNECT {host}:{port} HTTP/1.1\r\n{credential}\r\n");
            tcp.write_all(request.as_bytes()).await?;
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(tcp.read_u8().await?);
            }
            ensure!(head.starts_with(b"HTTP/1.1 200"), "no tunnel: {}", head.escape_ascii());
        }
        let stream: Box<dyn Stream> = if self.route.tls {
            Box::new(self.tls()?.connect(host.try_into()?, tcp).await?)
        } else {
            Box::new(tcp)
        };
        Ok(match self.version {
            Version::Http1 => Connection::Http1(http1::Connection::new(stream)),
            Version::Http2 => {
                Connection::Http2(http2::Connection::open(stream, self.route.tls).await?)
            }
        })
    }

    fn tls(&self) -> Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.ca.as_bytes())?)?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![self.version.alpn().into()];
        Ok(Arc::new(config).into())
    }
}
