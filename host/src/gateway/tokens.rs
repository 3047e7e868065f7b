//! Bearer tokens for the API. Only a digest of each is kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use outbound_policy::Place;
use outbound_policy::config::check_name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::OffsetDateTime;

use super::{Gateway, Rejection};
use crate::container::Container;
use crate::history::{AdminChange, SERVER};
use crate::{clock, crypto, random};

/// Enough for one for each container.
const MAX_TOKENS: usize = 65536;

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
    Jobs,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    sha256: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `name` and `scope`")]
pub struct TokenSpec {
    pub name: String,
    scope: Scope,
    /// Makes a token of the scope `attach` or `events` good for this container alone, and end with it.
    container: Option<String>,
    /// Whose jobs and inputs a token of the scope `jobs` is for.
    tenant: Option<String>,
}

/// Who makes a call.
#[derive(Clone, Deserialize, Serialize)]
pub struct Principal {
    pub scope: Scope,
    /// As logs show it.
    pub name: String,
    /// Its digest.
    pub token: Option<String>,
    /// The digest of its session, if it came by a link to the console.
    pub session: Option<String>,
    pub tenant: Option<String>,
    container: Option<(String, String)>,
}

impl Principal {
    pub fn without_token(scope: Scope, name: &str) -> Self {
        Self {
            scope,
            name: name.to_owned(),
            token: None,
            session: None,
            tenant: None,
            container: None,
        }
    }

    pub fn may_touch(&self, container: &str) -> bool {
        self.container.as_ref().is_none_or(|(own, _)| own == container)
    }

    /// Whether its token was for another container of this one's ID. Only the container's host can tell.
    pub fn has_outlived(&self, container: &Container) -> bool {
        self.container.as_ref().is_some_and(|(_, own)| *own != container.identity.incarnation)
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
        Some(Principal {
            scope: token.scope,
            name: format!("token:{name}"),
            token: Some(sha256),
            session: None,
            tenant: token.tenant.clone(),
            container: token.container.clone(),
        })
    }

    pub fn has_token(&self, sha256: &str) -> bool {
        self.tokens.load().values().any(|token| token.sha256 == sha256)
    }

    /// Returns the token's text, which is never known again.
    pub async fn create_token(
        &self,
        spec: &TokenSpec,
        by: &str,
    ) -> Result<(Token, String), Rejection> {
        let (TokenSpec { name, container, tenant, .. }, scope) = (spec, spec.scope);
        check_name(name).map_err(|why| Place::at("name").invalid(why))?;
        if container.is_some() && !matches!(scope, Scope::Attach | Scope::Events) {
            return Err(Place::at("container")
                .invalid("only a token of the scope attach or events can be for one container")
                .into());
        }
        match tenant {
            _ if tenant.is_some() != (scope == Scope::Jobs) => {
                Err("a token of the scope jobs needs one, and no other takes one")
            }
            tenant => tenant.as_deref().map_or(Ok(()), check_name),
        }
        .map_err(|why| Place::at("tenant").invalid(why))?;
        let container = match container {
            Some(id) => Some((id.clone(), self.incarnation_of(id).await?)),
            None => None,
        };
        let text = format!("outbound_{}", random::hex::<32>());
        let token = Token {
            scope,
            created_at: clock::now(),
            container,
            tenant: tenant.clone(),
            sha256: crypto::sha256(&text),
        };
        self.set_token(name, Some(token.clone()), by).await.map(|()| (token, text))
    }

    pub async fn revoke_token(&self, name: &str, by: &str) -> Result<(), Rejection> {
        self.set_token(name, None, by).await
    }

    /// Puts in force what is stored. If that `is_whole`, any other goes.
    pub async fn adopt_tokens(&self, stored: BTreeMap<String, Option<Token>>, is_whole: bool) {
        if stored.is_empty() && !is_whole {
            return;
        }
        let _turn = self.changing.lock().await;
        let mut tokens = if is_whole { BTreeMap::new() } else { (*self.tokens()).clone() };
        for (name, token) in stored {
            tokens.remove(&name);
            tokens.extend(token.map(|token| (name, token)));
        }
        self.tokens.store(tokens.into());
    }

    /// Removes those of a container that is gone, and of any before it. Until that is stored they are only refused.
    pub(super) async fn forget_tokens_of(&self, gone: &Container) {
        let is_its = |token: &Token| {
            token.container.as_ref().is_some_and(|(_, own)| *own == gone.identity.incarnation)
        };
        for (name, _) in
            self.tokens().iter().filter(|(_, token)| is_its(token) || self.has_lapsed(token))
        {
            let _ = self.revoke_token(name, SERVER).await;
        }
    }

    fn has_lapsed(&self, token: &Token) -> bool {
        token.container.as_ref().is_some_and(|(id, incarnation)| {
            self.container(id).map_or(self.fleet.is_none(), |container| {
                container.identity.incarnation != *incarnation
            })
        })
    }

    async fn set_token(&self, name: &str, token: Option<Token>, by: &str) -> Result<(), Rejection> {
        let _turn = self.changing.lock().await;
        let mut tokens = (*self.tokens()).clone();
        match (tokens.remove(name), &token) {
            (Some(_), Some(_)) => {
                return Err(Rejection::Conflict(format!(
                    "there is already a token {name:?}; revoke it, or choose another name"
                )));
            }
            (None, Some(_)) if tokens.len() >= MAX_TOKENS => {
                return Err(Rejection::TooMany(format!(
                    "there are already {MAX_TOKENS} tokens; revoke some"
                )));
            }
            (None, None) => return Err(Rejection::missing("token", name)),
            _ => {}
        }
        if let Some(state) = &self.state {
            state.set_token(name, token.as_ref()).await?;
        }
        let (action, details) = match &token {
            Some(Token { scope, container, tenant, .. }) => (
                "token.create",
                json!({"scope": scope, "container": container.as_ref().map(|(id, _)| id), "tenant": tenant}),
            ),
            None => ("token.revoke", Value::Null),
        };
        tokens.extend(token.map(|token| (name.to_owned(), token)));
        self.tokens.store(tokens.into());
        self.journal
            .audit_and_wait(AdminChange { by, action, container: "", name: Some(name), details })
            .await;
        Ok(())
    }
}
