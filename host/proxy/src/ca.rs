//! A container's own certificate authority. The workload never gets its key.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use outbound_common::{crypto, random};
use outbound_policy::Host;
use outbound_store::AuthorityKeys;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::{ServerSessionMemoryCache, StoresServerSessions};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use time::{Duration, OffsetDateTime};

/// A client's clock may be behind the server's.
const BACKDATING: Duration = Duration::days(1);
const CA_LIFETIME: Duration = Duration::days(3650);
/// Well under the longest lifetime that browsers accept.
const LEAF_LIFETIME: Duration = Duration::days(30);
/// A leaf is replaced at this age, so that a client whose clock is ahead still accepts it.
const LEAF_RENEWAL: Duration = Duration::days(7);
/// Bounds the cache, because a workload can request any number of names.
const CACHED_LEAVES: usize = 1024;
/// Once all containers together cache this many leaves, each keeps only a few.
const ALL_CACHED_LEAVES: usize = 32_768;
const FEW_LEAVES: usize = 8;
/// The number of resumable TLS sessions. Their cache is allocated with the container.
const SESSIONS: usize = 64;
/// The longest common name that X.509 allows.
const MAX_COMMON_NAME: usize = 64;

static LEAVES: AtomicUsize = AtomicUsize::new(0);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    keys: AuthorityKeys,
    /// All leaves share one key, so that a new name costs one signature.
    leaf_key: KeyPair,
    leaf_signer: Arc<dyn SigningKey>,
    sessions: Arc<dyn StoresServerSessions>,
    leaves: DashMap<Host, Leaf>,
}

struct Leaf {
    config: Arc<ServerConfig>,
    issued: OffsetDateTime,
}

impl Leaf {
    fn new(config: Arc<ServerConfig>, issued: OffsetDateTime) -> Self {
        LEAVES.fetch_add(1, Relaxed);
        Self { config, issued }
    }
}

impl Drop for Leaf {
    fn drop(&mut self) {
        LEAVES.fetch_sub(1, Relaxed);
    }
}

impl Authority {
    pub fn generate() -> anyhow::Result<Self> {
        // A unique name lets a trust store hold the CAs of several containers.
        let (common_name, key) = (format!("outbound CA {}", random::hex::<8>()), new_key()?);
        let certificate_pem = authority_params(&common_name).self_signed(&key)?.pem();
        Self::restore(AuthorityKeys { common_name, certificate_pem, key_pem: key.serialize_pem() })
    }

    pub fn restore(keys: AuthorityKeys) -> anyhow::Result<Self> {
        let leaf_key = new_key()?;
        let leaf_der = PrivatePkcs8KeyDer::from(leaf_key.serialized_der()).into();
        Ok(Self {
            issuer: Issuer::new(
                authority_params(&keys.common_name),
                KeyPair::from_pem(&keys.key_pem)?,
            ),
            keys,
            leaf_signer: rustls::crypto::aws_lc_rs::sign::any_ecdsa_type(&leaf_der)?,
            leaf_key,
            sessions: ServerSessionMemoryCache::new(SESSIONS),
            leaves: DashMap::with_shard_amount(4),
        })
    }

    pub fn keys(&self) -> AuthorityKeys {
        self.keys.clone()
    }

    /// The certificate for the workload to trust.
    pub fn pem(&self) -> &str {
        &self.keys.certificate_pem
    }

    /// The TLS configuration for impersonating `host` at the time `now`.
    pub fn server_config(
        &self,
        host: &Host,
        now: OffsetDateTime,
    ) -> anyhow::Result<Arc<ServerConfig>> {
        let is_fresh = |leaf: &Leaf| (leaf.issued..leaf.issued + LEAF_RENEWAL).contains(&now);
        if let Some(leaf) = self.leaves.get(host).filter(|leaf| is_fresh(leaf)) {
            return Ok(leaf.config.clone());
        }
        let key = CertifiedKey::new(vec![self.issue(host, now)?], self.leaf_signer.clone());
        let mut config = crypto::server()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        config.session_storage = self.sessions.clone();
        let config = Arc::new(config);
        if self.leaves.len() >= CACHED_LEAVES {
            self.leaves.clear();
        }
        self.sweep();
        self.leaves.insert(host.clone(), Leaf::new(config.clone(), now));
        Ok(config)
    }

    /// Clears this container's cached leaves if it has more than a few and the server-wide limit is reached.
    pub fn sweep(&self) {
        if LEAVES.load(Relaxed) >= ALL_CACHED_LEAVES && self.leaves.len() >= FEW_LEAVES {
            self.leaves.clear();
            self.leaves.shrink_to_fit();
        }
    }

    fn issue(&self, host: &Host, now: OffsetDateTime) -> anyhow::Result<CertificateDer<'static>> {
        let mut params = base_params(
            host.name().filter(|name| name.len() <= MAX_COMMON_NAME),
            now,
            LEAF_LIFETIME,
        );
        params.subject_alt_names = vec![match host.ip() {
            Some(ip) => SanType::IpAddress(ip),
            None => SanType::DnsName(host.to_string().try_into()?),
        }];
        // Strict verifiers, such as Python's, require all of these extensions.
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok(params.signed_by(&self.leaf_key, &self.issuer)?.into())
    }
}

/// Every client supports P-256, and it is many times faster than the library's default, P-384.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// A leaf identifies its issuer by the subject and key identifier derived from these parameters, so they must never
/// change for a stored authority.
fn authority_params(common_name: &str) -> CertificateParams {
    let mut params = base_params(Some(common_name), OffsetDateTime::now_utc(), CA_LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn base_params(
    common_name: Option<&str>,
    now: OffsetDateTime,
    lifetime: Duration,
) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "outbound");
    if let Some(name) = common_name {
        params.distinguished_name.push(DnType::CommonName, name);
    }
    (params.not_before, params.not_after) = (now - BACKDATING, now + lifetime);
    // The default serial is derived from the key, and browsers reject two certificates with the same serial.
    params.serial_number = Some(random::bytes::<16>().to_vec().into());
    params
}

#[cfg(test)]
mod tests {
    use rustls::RootCertStore;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{ServerName, UnixTime};

    use super::*;

    fn trusts(
        authority: &Authority,
        leaf: &CertificateDer<'_>,
        name: &str,
        at: OffsetDateTime,
    ) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
        let at = UnixTime::since_unix_epoch((at - OffsetDateTime::UNIX_EPOCH).unsigned_abs());
        let verifier = crypto::verifier(roots).unwrap();
        verifier
            .verify_server_cert(leaf, &[], &ServerName::try_from(name).unwrap(), &[], at)
            .is_ok()
    }

    #[test]
    fn a_leaf_is_valid_only_for_its_host_and_authority() {
        let (own, other, now) = (
            Authority::generate().unwrap(),
            Authority::generate().unwrap(),
            OffsetDateTime::now_utc(),
        );
        for name in
            ["a.test", "203.0.113.5", "2001:db8::1", &format!("{0}.{0}.test", "x".repeat(60))]
        {
            let leaf = own.issue(&name.parse().unwrap(), now).unwrap();
            assert!(trusts(&own, &leaf, name, now));
            assert!(trusts(&own, &leaf, name, now - Duration::hours(12)), "a slow clock");
            assert!(!trusts(&own, &leaf, "b.test", now));
            assert!(!trusts(&other, &leaf, name, now));
        }
    }

    #[test]
    fn a_leaf_is_kept_until_it_ages_or_the_clock_steps_back() {
        let (authority, now) = (Authority::generate().unwrap(), OffsetDateTime::now_utc());
        let at = |time| authority.server_config(&"a.test".parse().unwrap(), time).unwrap();
        let first = at(now);
        assert!(Arc::ptr_eq(&first, &at(now + Duration::days(1))));
        let renewed = at(now + LEAF_LIFETIME);
        assert!(!Arc::ptr_eq(&first, &renewed));
        assert!(!Arc::ptr_eq(&renewed, &at(now)));
    }
}
