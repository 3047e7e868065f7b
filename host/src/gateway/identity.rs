//! The key that signs containers' identity tokens.

use anyhow::{Context, Result};
use outbound_message::{Code, Problem};

use super::{Gateway, Rejection};
use crate::container::Container;
use crate::secrets::SigningKey;

impl Gateway {
    pub async fn identity_token(
        &self,
        container: &Container,
        audience: &str,
    ) -> Result<String, Problem> {
        let token =
            self.signing_key().await.and_then(|key| self.issuer.token(key, container, audience));
        token.map_err(|error| {
            Code::SecretUnavailable
                .because(format_args!("no identity token could be signed: {error}"))
        })
    }

    /// A new one is on disk before anyone learns of it.
    pub async fn signing_key(&self) -> Result<&SigningKey> {
        let restore_or_make = async {
            let state = self.state.as_ref().context("there is no identity.keyFile")?;
            if let Some(stored) = state.identity_key().await? {
                return SigningKey::from_pkcs8(&stored);
            }
            let made = tokio::task::spawn_blocking(SigningKey::generate).await??;
            match state.put_identity_key(&made).await {
                Err(Rejection::Overtaken) => SigningKey::from_pkcs8(
                    &state.identity_key().await?.context("this host has lost its lease")?,
                ),
                stored => stored.map_err(Into::into).and_then(|()| SigningKey::from_pkcs8(&made)),
            }
        };
        self.issuer.key.get_or_try_init(|| restore_or_make).await
    }
}
