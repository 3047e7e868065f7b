//! Bearer tokens for the API. Only a digest of each is kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use outbound_policy::Place;
use outbound_policy::config::check_name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{Gateway, Rejection};
use crate::{clock, crypto, random};

/// What a token may do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Admin,
    Approver,
    Attach,
    Events,
    Read,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub scope: Scope,
    #[serde(with = "time::serde::rfc3339")]
    pub created_at: OffsetDateTime,
    /// The ID and the incarnation of the one container that it is for, and ends with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<(String, String)>,
    sha256: String,
}

/// Who makes a call.
pub struct Principal {
    pub scope: Scope,
    /// As logs show it.
    pub name: String,
    /// Its digest.
    pub token: Option<String>,
    /// The digest of its session, if it came by a link to the console.
    pub session: Option<String>,
    container: Option<String>,
}

impl Principal {
    pub fn without_token(scope: Scope, name: &str) -> Self {
        Self { scope, name: name.to_owned(), token: None, session: None, container: None }
    }

    pub fn may_touch(&self, container: &str) -> bool {
        self.container.as_ref().is_none_or(|own| own == container)
    }
}

impl Gateway {
    pub fn tokens(&self) -> Arc<BTreeMap<String, Token>> {
        self.tokens.load_full()
    }

    /// Digests are compared, so the time taken says nothing of any token.
    pub fn bearer_of(&self, presented: &str) -> Option<Principal> {
        let (sha256, tokens) = (crypto::sha256(presented), self.tokens.load());
        let (name, token) =
            tokens.iter().find(|(_, token)| token.sha256 == sha256 && !self.has_lapsed(token))?;
        let container = token.container.clone().map(|(id, _)| id);
        Some(Principal {
            scope: token.scope,
            name: format!("token:{name}"),
            token: Some(sha256),
            session: None,
            container,
        })
    }

    pub fn has_token(&self, sha256: &str) -> bool {
        self.tokens.load().values().any(|token| token.sha256 == sha256)
    }

    /// Returns the token's text, which is never known again.
    pub async fn create_token(
        &self,
        name: &str,
        scope: Scope,
        container: Option<&str>,
    ) -> Result<(Token, String), Rejection> {
        check_name(name).map_err(|why| Place::at("name").invalid(why))?;
        if container.is_some() && !matches!(scope, Scope::Attach | Scope::Events) {
            return Err(Place::at("container")
                .invalid("only a token of the scope attach or events can be for one container")
                .into());
        }
        let container = container.map(|id| self.container(id)).transpose()?;
        let container = container
            .map(|container| (container.id.clone(), container.identity.incarnation.clone()));
        let text = format!("outbound_{}", random::hex::<32>());
        let token =
            Token { scope, created_at: clock::now(), container, sha256: crypto::sha256(&text) };
        self.set_token(name, Some(token.clone())).await.map(|()| (token, text))
    }

    pub async fn revoke_token(&self, name: &str) -> Result<(), Rejection> {
        self.set_token(name, None).await
    }

    /// Removes the tokens of containers that are gone. Until that is stored they are only refused.
    pub(super) async fn forget_lapsed_tokens(&self) {
        for (name, _) in self.tokens().iter().filter(|(_, token)| self.has_lapsed(token)) {
            let _ = self.revoke_token(name).await;
        }
    }

    fn has_lapsed(&self, token: &Token) -> bool {
        token.container.as_ref().is_some_and(|(id, incarnation)| {
            !self
                .container(id)
                .is_ok_and(|container| container.identity.incarnation == *incarnation)
        })
    }

    async fn set_token(&self, name: &str, token: Option<Token>) -> Result<(), Rejection> {
        let _turn = self.changing.lock().await;
        let mut tokens = (*self.tokens()).clone();
        match (tokens.remove(name), &token) {
            (Some(_), Some(_)) => {
                return Err(Rejection::Conflict(format!(
                    "there is already a token {name:?}; revoke it, or choose another name"
                )));
            }
            (None, None) => return Err(Rejection::missing("token", name)),
            _ => {}
        }
        if let Some(state) = &self.state {
            state.set_token(name, token.as_ref()).await?;
        }
        tokens.extend(token.map(|token| (name.to_owned(), token)));
        self.tokens.store(tokens.into());
        Ok(())
    }
}
