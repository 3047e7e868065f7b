//! Signs a webhook's request as Standard Webhooks 1.0 does, with HMAC-SHA256.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::hmac::{self, HMAC_SHA256, Key};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderName, HeaderValue};
use outbound_common::random;
use outbound_policy::config::decode_text;
use tracing::error;

const PREFIX: &str = "whsec_";

/// Signs with every key, so that a receiver can rotate keys without downtime.
pub struct Signer(Vec<Key>);

impl Signer {
    pub fn random() -> Self {
        Self(vec![Key::new(HMAC_SHA256, &random::bytes::<32>())])
    }

    pub fn read(file: &Path) -> Result<Self> {
        let name = file.display();
        let bytes = std::fs::read(file).with_context(|| format!("{name} cannot be read"))?;
        let text =
            decode_text(&bytes).map_err(|error| anyhow!("{name} {error}; save it as UTF-8"))?;
        Self::parse(&text).with_context(|| {
            format!(
                "each line of {name} must be {PREFIX} and 24 to 64 bytes in base64; make one with `echo {PREFIX}$(head -c 32 /dev/urandom | base64)`"
            )
        })
    }

    pub fn read_or_create(file: &Path) -> Result<Self> {
        let create = || -> Result<()> {
            // A temporary file is readable only by its owner, and the rename is atomic.
            let mut new = tempfile::NamedTempFile::new_in(file.with_file_name(""))?;
            writeln!(new, "{PREFIX}{}", STANDARD.encode(random::bytes::<32>()))?;
            new.as_file().sync_all()?;
            Ok(new.persist_noclobber(file).map(drop)?)
        };
        // The server must start on a full disk too.
        if !file.exists()
            && let Err(error) = create()
        {
            let text = format_args!(
                "{} cannot be created, so the webhook's receiver cannot verify it: {error}",
                file.display()
            );
            error!("{text}");
            return Ok(Self::random());
        }
        Self::read(file)
    }

    /// `id` is the same for every attempt, while `timestamp` is the time of this attempt.
    pub fn headers(
        &self,
        id: &str,
        timestamp: i64,
        body: &[u8],
    ) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        let signed = [format!("{id}.{timestamp}.").as_bytes(), body].concat();
        let sign = |key| format!("v1,{}", STANDARD.encode(hmac::sign(key, &signed)));
        [
            ("webhook-id", id.to_owned()),
            ("webhook-timestamp", timestamp.to_string()),
            ("webhook-signature", self.0.iter().map(sign).collect::<Vec<_>>().join(" ")),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((HeaderName::from_static(name), value.try_into().ok()?)))
    }

    fn parse(text: &str) -> Option<Self> {
        let key = |secret: &str| {
            let bytes = STANDARD.decode(secret.strip_prefix(PREFIX)?).ok()?;
            (24..=64).contains(&bytes.len()).then(|| Key::new(HMAC_SHA256, &bytes))
        };
        let keys: Vec<_> = text.split_whitespace().map(key).collect::<Option<_>>()?;
        (!keys.is_empty()).then_some(Self(keys))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The test vector of the specification's reference libraries.
    #[test]
    fn the_signature_is_that_of_the_reference_libraries() {
        let signer = Signer::parse("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\n").unwrap();
        let headers: http::HeaderMap = signer
            .headers("msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, br#"{"test": 2432232314}"#)
            .collect();
        assert_eq!(headers["webhook-signature"], "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }

    #[test]
    fn a_secret_of_another_form_is_refused() {
        for text in ["", "whsec_c2hvcnQ=", "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "whsec_?"] {
            assert!(Signer::parse(text).is_none(), "{text}");
        }
    }
}
