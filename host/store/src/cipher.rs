//! Encrypts the secret parts of the state with AES-256-GCM.

use anyhow::{Result, anyhow};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use outbound_common::random;

/// The number of bytes that [`Cipher::encrypt`] adds.
pub(crate) const OVERHEAD: usize = NONCE_LEN + MAX_TAG_LEN;

#[derive(Clone)]
pub(crate) struct Cipher(std::sync::Arc<LessSafeKey>);

impl Cipher {
    /// `key` is 32 bytes in base64.
    pub(crate) fn new(key: &str) -> Option<Self> {
        let key = UnboundKey::new(&AES_256_GCM, &STANDARD.decode(key.trim()).ok()?).ok()?;
        Some(Self(LessSafeKey::new(key).into()))
    }

    pub(crate) fn new_key() -> String {
        STANDARD.encode(random::bytes::<32>())
    }

    pub(crate) fn encrypt_base64(&self, purpose: &str, plain: &[u8]) -> String {
        STANDARD.encode(self.encrypt(purpose, plain))
    }

    pub(crate) fn decrypt_base64(&self, purpose: &str, encrypted: &[u8]) -> Result<Vec<u8>> {
        self.decrypt(purpose, STANDARD.decode(encrypted).unwrap_or_default())
    }

    /// Decrypts a [`new_key`](Self::new_key) that was encrypted with this cipher, and returns a cipher for that key.
    pub(crate) fn decrypt_key(&self, purpose: &str, encrypted: &[u8]) -> Result<Self> {
        Self::new(str::from_utf8(&self.decrypt_base64(purpose, encrypted)?)?)
            .ok_or_else(|| anyhow!("{purpose} is not a valid key"))
    }

    /// Returns a random nonce, the ciphertext and the tag. Decryption needs the same `purpose`, so a ciphertext cannot
    /// be moved to another container or name.
    pub(crate) fn encrypt(&self, purpose: &str, plain: &[u8]) -> Vec<u8> {
        let (nonce, mut encrypted) = (random::bytes::<NONCE_LEN>(), plain.to_vec());
        let done = self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(purpose),
            &mut encrypted,
        );
        done.expect("encryption fails only for inputs of many gigabytes");
        [&nonce[..], &encrypted].concat()
    }

    pub(crate) fn decrypt(&self, purpose: &str, mut encrypted: Vec<u8>) -> Result<Vec<u8>> {
        let plain = encrypted.split_first_chunk_mut().and_then(|(nonce, rest)| {
            self.0
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), rest)
                .ok()
        });
        plain.map(|plain| plain.to_vec()).ok_or_else(|| {
            anyhow!("cannot decrypt {purpose}: the key is wrong or the data is corrupt")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decryption_needs_the_same_key_and_purpose() {
        let [cipher, other] = [(); 2].map(|()| Cipher::new(&Cipher::new_key()).unwrap());
        let encrypted = cipher.encrypt_base64("a", b"value");
        assert_eq!(cipher.decrypt_base64("a", encrypted.as_bytes()).unwrap(), b"value");
        assert!(
            cipher.decrypt_base64("b", encrypted.as_bytes()).is_err()
                && other.decrypt_base64("a", encrypted.as_bytes()).is_err()
        );
        assert_ne!(encrypted, cipher.encrypt_base64("a", b"value"));
        assert!(Cipher::new("c2hvcnQ=").is_none());
    }
}
