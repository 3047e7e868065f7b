//! TLS to origins. The certificate is always verified, against the name that policy decided on.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use outbound_message::{Code, Problem};
use outbound_policy::config::decode_text;
use outbound_policy::{Destination, Invalid, Place};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Duplex, Protocols};
use crate::crypto;

pub struct Tls {
    /// The certificates of `caFiles`.
    extra_roots: Vec<CertificateDer<'static>>,
    /// Made on first use, as reading the system's roots takes milliseconds. None without any root.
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
                read_roots(path)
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
            return Err(Code::Certificate.because("this machine has no root certificates; install ca-certificates, or set upstream.caFiles"));
        };
        let name = match host.ip() {
            Some(ip) => ServerName::from(ip),
            None => ServerName::try_from(host.to_string())
                .map_err(|_| Code::Tls.because(format_args!("no certificate can name {host}")))?,
        };
        let connector = if protocols.has_http2() { &connectors.either } else { &connectors.http1 };
        connector.connect(name, stream).await.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => Code::Certificate.because(format_args!(
                "the certificate of {host} is from an unknown authority; a private one belongs in upstream.caFiles"
            )),
            Some(Error::InvalidCertificate(why)) => Code::Certificate.because(format_args!("the certificate of {host} is not valid: {why}")),
            _ => Code::Tls.because(format_args!("TLS with {destination} failed: {error}")),
        })
    }

    /// None without any root.
    pub fn settings(&self) -> Option<rustls::ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.add_parsable_certificates(self.extra_roots.iter().cloned());
        let verifier =
            Verifier { chains: crypto::verifier(roots)?, listed: self.extra_roots.clone() };
        Some(
            crypto::client()
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier))
                .with_no_client_auth(),
        )
    }

    fn build_connectors(&self) -> Option<Connectors> {
        let settings = self.settings()?;
        let connector = |protocols: &[&str]| {
            let mut config = settings.clone();
            config.resumption = rustls::client::Resumption::default();
            config.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
            TlsConnector::from(Arc::new(config))
        };
        Some(Connectors { http1: connector(&["http/1.1"]), either: connector(&["h2", "http/1.1"]) })
    }
}

fn read_roots(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let bytes =
        std::fs::read(path).map_err(|error| format!("cannot be read: {error}; check the path"))?;
    let text = decode_text(&bytes)
        .map_err(|_| "is not PEM text; convert a DER file with `openssl x509 -inform der`")?;
    let roots: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let roots = roots.map_err(|_| "has a PEM block that is damaged or cut short; copy it again")?;
    match RootCertStore::empty().add_parsable_certificates(roots.iter().cloned()) {
        (0, 0) => Err("holds no certificate; it needs a `BEGIN CERTIFICATE` block".into()),
        (_, 0) => Ok(roots),
        _ => Err("holds a certificate that cannot be parsed; copy it again".into()),
    }
}

/// The standard verifier, which also accepts an origin whose own certificate is in `caFiles`.
/// `openssl req -x509` marks such a one as a CA, which curl takes and webpki alone does not.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    listed: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // webpki has checked the dates by the time it finds this, but not the name.
            Err(Error::InvalidCertificate(CertificateError::Other(other)))
                if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
            {
                if !self.listed.contains(leaf) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed(last_year: i32) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["a.test".into()]).unwrap();
        (params.is_ca, params.not_after) =
            (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(last_year, 1, 1));
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    #[test]
    fn a_self_signed_origin_must_be_listed_current_and_rightly_named() {
        let (current, expired, unlisted) =
            (self_signed(4000), self_signed(2000), self_signed(4000));
        let listed = vec![current.clone(), expired.clone()];
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.clone());
        let verifier = Verifier { chains: crypto::verifier(roots).unwrap(), listed };
        let accepts = |leaf, name: &'static str| {
            verifier
                .verify_server_cert(leaf, &[], &name.try_into().unwrap(), &[], UnixTime::now())
                .is_ok()
        };
        assert!(accepts(&current, "a.test"));
        assert!(!accepts(&current, "b.test"));
        assert!(!accepts(&expired, "a.test"));
        assert!(!accepts(&unlisted, "a.test"));
    }
}
