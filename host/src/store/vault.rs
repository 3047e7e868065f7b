//! Encrypts what is secret in the state, with AES-256-GCM.

use anyhow::{Result, anyhow};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::random;

pub(super) struct Vault(LessSafeKey);

impl Vault {
    /// `key` is 32 bytes in base64.
    pub(super) fn new(key: &str) -> Option<Self> {
        Some(Self(LessSafeKey::new(
            UnboundKey::new(&AES_256_GCM, &STANDARD.decode(key.trim()).ok()?).ok()?,
        )))
    }

    pub(super) fn new_key() -> String {
        STANDARD.encode(random::bytes::<32>())
    }

    /// A random nonce, the ciphertext and the tag, in base64. It opens only for the same `purpose`,
    /// so it cannot be moved to another container or name.
    pub(super) fn seal(&self, purpose: &str, plain: &[u8]) -> String {
        let (nonce, mut sealed) = (random::bytes::<NONCE_LEN>(), plain.to_vec());
        let done = self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(purpose),
            &mut sealed,
        );
        done.expect("sealing fails only for gigabytes");
        STANDARD.encode([&nonce[..], &sealed].concat())
    }

    pub(super) fn unseal(&self, purpose: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let unseal = || {
            let mut bytes = STANDARD.decode(sealed).ok()?;
            let (nonce, rest) = bytes.split_first_chunk_mut()?;
            Some(
                self.0
                    .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), rest)
                    .ok()?
                    .to_vec(),
            )
        };
        unseal().ok_or_else(|| anyhow!("what is sealed for {purpose} does not open"))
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
