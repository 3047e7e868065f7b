//! The tokens in which the host vouches for a container: JSON Web Tokens, signed with RS256, which
//! is the one algorithm that every OpenID relying party must take.

use std::path::Path;

use anyhow::{Result, anyhow};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize, PublicKeyComponents};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use outbound_policy::config::{IdentityConfig, decode_text};
use outbound_policy::{Invalid, Place};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::container::Container;
use crate::random;

/// In seconds. A token is made for one exchange, so this is mostly room for clocks that differ.
const LIFE: i64 = 300;
const BACKDATING: i64 = 60;

pub struct Issuer {
    pub name: String,
    /// Of the configuration; or else of the state, made when it is first needed.
    pub key: OnceCell<SigningKey>,
}

pub struct SigningKey {
    pair: KeyPair,
    public: Jwk,
}

/// The keys that identity tokens are checked with (RFC 7517).
#[derive(Serialize, JsonSchema)]
pub struct Jwks {
    keys: Vec<Jwk>,
}

#[derive(Clone, Serialize, JsonSchema)]
struct Jwk {
    kty: &'static str,
    alg: &'static str,
    r#use: &'static str,
    kid: String,
    n: String,
    e: String,
}

impl Issuer {
    pub fn new(config: &IdentityConfig) -> Result<Self, Invalid> {
        let place = Place::at("identity");
        if config.issuer.trim().is_empty() {
            return Err(place
                .key("issuer")
                .invalid("name this host as its relying parties know it, usually by a URL"));
        }
        let key = config.key_file.as_deref().map(SigningKey::read).transpose();
        let key = key.map_err(|why| place.key("keyFile").invalid(why))?;
        Ok(Self { name: config.issuer.clone(), key: OnceCell::new_with(key) })
    }

    pub fn token(&self, key: &SigningKey, container: &Container, audience: &str) -> Result<String> {
        let now = time::OffsetDateTime::now_utc().unix_timestamp();
        let claims = json!({
            "iss": self.name,
            "sub": container.id,
            "aud": audience,
            "iat": now,
            "nbf": now - BACKDATING,
            "exp": now + LIFE,
            "jti": random::hex::<16>(),
            "incarnation": container.identity.incarnation,
            "labels": container.current().settings.labels,
        });
        let head = json!({"alg": key.public.alg, "typ": "JWT", "kid": key.public.kid});
        let signed = [head, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; key.pair.public_modulus_len()];
        key.pair.sign(
            &RSA_PKCS1_SHA256,
            &aws_lc_rs::rand::SystemRandom::new(),
            signed.as_bytes(),
            &mut signature,
        )?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}

impl SigningKey {
    /// A new key in PKCS #8. It blocks.
    pub fn generate() -> Result<Vec<u8>> {
        Ok(KeyPair::generate(KeySize::Rsa2048)?.as_der()?.as_ref().to_vec())
    }

    pub fn from_pkcs8(der: &[u8]) -> Result<Self> {
        Ok(Self::new(KeyPair::from_pkcs8(der)?))
    }

    pub fn read(file: &Path) -> Result<Self> {
        let bytes = std::fs::read(file).map_err(|error| {
            anyhow!("{} cannot be read: {error}; check the path", file.display())
        })?;
        let pair = match decode_text(&bytes)
            .ok()
            .and_then(|text| PrivateKeyDer::from_pem_slice(text.as_bytes()).ok())
        {
            Some(PrivateKeyDer::Pkcs1(der)) => KeyPair::from_der(der.secret_pkcs1_der()).ok(),
            Some(PrivateKeyDer::Pkcs8(der)) => KeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
            _ => None,
        };
        pair.map(Self::new).ok_or_else(|| {
            anyhow!("{} holds no unencrypted RSA key of 2048 bits or more in PEM; make one with `openssl genrsa`", file.display())
        })
    }

    pub fn jwks(&self) -> Jwks {
        Jwks { keys: vec![self.public.clone()] }
    }

    fn new(pair: KeyPair) -> Self {
        let parts = PublicKeyComponents::<Vec<u8>>::from(pair.public_key());
        let (n, e) = (URL_SAFE_NO_PAD.encode(parts.n), URL_SAFE_NO_PAD.encode(parts.e));
        // The thumbprint of RFC 7638.
        let members = format!(r#"{{"e":"{e}","kty":"RSA","n":"{n}"}}"#);
        let kid = URL_SAFE_NO_PAD
            .encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, members.as_bytes()));
        Self { pair, public: Jwk { kty: "RSA", alg: "RS256", r#use: "sig", kid, n, e } }
    }
}
