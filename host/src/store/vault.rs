//! Encrypts what is secret in the state, with AES-256-GCM.

use anyhow::{Result, anyhow};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::random;

/// The bytes that [`Vault::encrypt`] adds.
pub(super) const OVERHEAD: usize = NONCE_LEN + MAX_TAG_LEN;

#[derive(Clone)]
pub(super) struct Vault(std::sync::Arc<LessSafeKey>);

impl Vault {
    /// `key` is 32 bytes in base64.
    pub(super) fn new(key: &str) -> Option<Self> {
        let key = UnboundKey::new(&AES_256_GCM, &STANDARD.decode(key.trim()).ok()?).ok()?;
        Some(Self(LessSafeKey::new(key).into()))
    }

    pub(super) fn new_key() -> String {
        STANDARD.encode(random::bytes::<32>())
    }

    /// [`encrypt`](Self::encrypt), in base64.
    pub(super) fn seal(&self, purpose: &str, plain: &[u8]) -> String {
        STANDARD.encode(self.encrypt(purpose, plain))
    }

    pub(super) fn unseal(&self, purpose: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        self.decrypt(purpose, STANDARD.decode(sealed).unwrap_or_default())
    }

    /// Of a [`new_key`](Self::new_key) that was sealed with this one.
    pub(super) fn unseal_key(&self, purpose: &str, sealed: &[u8]) -> Result<Self> {
        Self::new(str::from_utf8(&self.unseal(purpose, sealed)?)?)
            .ok_or_else(|| anyhow!("{purpose} is no key"))
    }

    /// A random nonce, the ciphertext and the tag. It opens only for the same `purpose`, so it cannot be moved to
    /// another container or name.
    pub(super) fn encrypt(&self, purpose: &str, plain: &[u8]) -> Vec<u8> {
        let (nonce, mut sealed) = (random::bytes::<NONCE_LEN>(), plain.to_vec());
        let done = self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(purpose),
            &mut sealed,
        );
        done.expect("sealing fails only for gigabytes");
        [&nonce[..], &sealed].concat()
    }

    pub(super) fn decrypt(&self, purpose: &str, mut sealed: Vec<u8>) -> Result<Vec<u8>> {
        let plain = sealed.split_first_chunk_mut().and_then(|(nonce, rest)| {
            self.0
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), rest)
                .ok()
        });
        plain
            .map(|plain| plain.to_vec())
            .ok_or_else(|| anyhow!("what is sealed for {purpose} does not open"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_opens_only_with_its_key_and_for_its_purpose() {
        let [vault, other] = [(); 2].map(|()| Vault::new(&Vault::new_key()).unwrap());
        let sealed = vault.seal("a", b"value");
        assert_eq!(vault.unseal("a", sealed.as_bytes()).unwrap(), b"value");
        assert!(
            vault.unseal("b", sealed.as_bytes()).is_err()
                && other.unseal("a", sealed.as_bytes()).is_err()
        );
        assert_ne!(sealed, vault.seal("a", b"value"));
        assert!(Vault::new("c2hvcnQ=").is_none());
    }
}
