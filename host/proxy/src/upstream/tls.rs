//! TLS to origins. The certificate is always verified against the name that the policy checked.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use outbound_common::roots;
use outbound_message::{Code, Problem};
use outbound_policy::{Destination, Invalid, Place};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{AlertDescription, CertificateError, Error};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Duplex, Protocols};

pub struct Tls {
    /// The certificates of `caFiles`.
    extra_roots: Vec<CertificateDer<'static>>,
    /// Created on first use, because reading the system's roots takes milliseconds. `None` if there are no roots.
    connectors: OnceLock<Option<Connectors>>,
}

struct Connectors {
    http1: TlsConnector,
    either: TlsConnector,
}

impl Tls {
    pub fn new(ca_files: &[PathBuf]) -> Result<Self, Invalid> {
        let mut extra_roots = Vec::new();
        for (index, path) in ca_files.iter().enumerate() {
            let place = Place::at("upstream").key("caFiles").index(index);
            extra_roots.extend(
                roots::read(path)
                    .map_err(|why| place.invalid(format_args!("{} {why}", path.display())))?,
            );
        }
        Ok(Self { extra_roots, connectors: OnceLock::new() })
    }

    pub async fn connect<S: Duplex>(
        &self,
        stream: S,
        destination: &Destination,
        protocols: Protocols,
    ) -> Result<TlsStream<S>, Problem> {
        let host = &destination.host;
        let Some(connectors) = self.connectors.get_or_init(|| self.build_connectors()) else {
            return Err(Code::UpstreamCertificate.because("this machine has no root certificates; install ca-certificates, or set upstream.caFiles"));
        };
        let name = match host.ip() {
            Some(ip) => ServerName::from(ip),
            None => ServerName::try_from(host.to_string()).map_err(|_| {
                Code::UpstreamTls.because(format_args!("no certificate can name {host}"))
            })?,
        };
        let connector = if protocols.has_http2() { &connectors.either } else { &connectors.http1 };
        connector.connect(name, stream).await.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => Code::UpstreamCertificate.because(format_args!(
                "the certificate of {host} is from an unknown authority; a private one belongs in upstream.caFiles"
            )),
            Some(Error::InvalidCertificate(why)) => Code::UpstreamCertificate.because(format_args!("the certificate of {host} is not valid: {why}")),
            Some(Error::PeerIncompatible(_) | Error::AlertReceived(
                AlertDescription::HandshakeFailure | AlertDescription::InsufficientSecurity | AlertDescription::ProtocolVersion,
            )) => needs_tunnel("may need a client certificate, TLS before 1.2, or old ciphers", destination),
            _ => Code::UpstreamTls.because(format_args!("TLS with {destination} failed: {error}")),
        })
    }

    fn build_connectors(&self) -> Option<Connectors> {
        let settings = roots::client_config(&self.extra_roots)?;
        let connector = |protocols: &[&str]| {
            let mut config = settings.clone();
            config.resumption = rustls::client::Resumption::default();
            config.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
            TlsConnector::from(Arc::new(config))
        };
        Some(Connectors { http1: connector(&["http/1.1"]), either: connector(&["h2", "http/1.1"]) })
    }
}

/// In TLS 1.3, an origin asks for a client certificate by failing the first read, and h2 keeps only that error's text.
pub(super) fn explain_client_certificate(problem: Problem, destination: &Destination) -> Problem {
    let alert = Error::AlertReceived(AlertDescription::CertificateRequired);
    match problem.message.contains(&alert.to_string()) {
        true => needs_tunnel("needs a client certificate", destination),
        false => problem,
    }
}

fn needs_tunnel(why: &str, destination: &Destination) -> Problem {
    Code::UpstreamTls.because(format_args!(
        "the origin refused the TLS handshake, and {why}; to relay it without inspection, add --tunnel {destination}, or list it in the policy's `tunnels`"
    ))
}
