//! The root certificates that TLS clients trust: the machine's, and those in files that the operator names.

use std::path::Path;
use std::sync::Arc;

use outbound_policy::config::decode_text;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::crypto;

/// Trusts the machine's roots and `extra`. Returns `None` if there are no roots at all.
pub fn client_config(extra: &[CertificateDer<'static>]) -> Option<rustls::ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.add_parsable_certificates(extra.iter().cloned());
    let verifier = OriginVerifier { chains: crypto::verifier(roots)?, listed: extra.to_vec() };
    Some(
        crypto::client()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth(),
    )
}

/// Accepts any certificate, so the connection is safe only from those who cannot alter its traffic.
pub fn danger_unverified_client_config() -> rustls::ClientConfig {
    let builder = crypto::client();
    let verifier = AnyCertificate(builder.crypto_provider().signature_verification_algorithms);
    builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth()
}

/// Reads the certificates of a PEM file. The error completes a sentence that starts with the path.
pub fn read(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let bytes =
        std::fs::read(path).map_err(|error| format!("cannot be read: {error}; check the path"))?;
    let text = decode_text(&bytes).map_err(|error| {
        format!("is not PEM text: it {error}; convert a DER file with `openssl x509 -inform der`")
    })?;
    let roots: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let roots = roots.map_err(|_| "has a PEM block that is corrupt or truncated; copy it again")?;
    match RootCertStore::empty().add_parsable_certificates(roots.iter().cloned()) {
        (0, 0) => Err("holds no certificate; it needs a `BEGIN CERTIFICATE` block".into()),
        (_, 0) => Ok(roots),
        _ => Err("holds a certificate that cannot be parsed; copy it again".into()),
    }
}

/// The standard verifier, extended to accept an origin whose own certificate is in `caFiles`. `openssl req -x509` marks
/// a self-signed certificate as a CA. curl accepts that for a server, but webpki does not.
#[derive(Debug)]
struct OriginVerifier {
    chains: Arc<WebPkiServerVerifier>,
    listed: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for OriginVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // webpki reports this error after it has checked the dates, but before it checks the name.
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

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, leaf, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, leaf, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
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
    fn a_self_signed_origin_must_be_listed_unexpired_and_match_the_name() {
        let (current, expired, unlisted) =
            (self_signed(4000), self_signed(2000), self_signed(4000));
        let listed = vec![current.clone(), expired.clone()];
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.clone());
        let verifier = OriginVerifier { chains: crypto::verifier(roots).unwrap(), listed };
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
