//! Console sign-in links and sessions.
//!
//! The browser gets a bearer token instead of a cookie, which rules out cross-site request forgery.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outbound_common::{clock, crypto, random};
use outbound_store::Scope;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use time::OffsetDateTime;
use tokio::net::TcpListener;

use super::Api;
use crate::registry::Principal;

/// Long, because an agent may run for a while before anyone opens its link.
const LINK_LIFETIME: Duration = Duration::from_secs(3600);
/// The limit on links, and separately on sessions. At the limit, the oldest is dropped.
const MAX_CREDENTIALS: usize = 4096;
const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsoleLink {
    pub url: String,
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    expires_at: OffsetDateTime,
}

/// Sign-in codes and sessions, keyed by their SHA-256. They do not survive a restart.
#[derive(Default)]
pub struct ConsoleAuth {
    codes: Mutex<HashMap<String, Credential>>,
    sessions: Mutex<HashMap<String, Credential>>,
}

struct Credential {
    scope: Scope,
    /// The SHA-256 of the token that created the link. Revoking that token revokes this too.
    parent_token: Option<String>,
    expires_at: Instant,
}

impl Api {
    /// Creates a sign-in link. `base` is the URL at which the caller reached this server, if it
    /// used TCP.
    pub async fn create_link(
        self: &Arc<Self>,
        scope: Scope,
        parent_token: Option<String>,
        base: Option<String>,
    ) -> io::Result<ConsoleLink> {
        let base = match base {
            Some(base) => base,
            None => {
                self.local_console_url.get_or_try_init(|| self.listen_on_loopback()).await?.clone()
            }
        };
        let code = issue(
            &self.console_auth.codes,
            Credential { scope, parent_token, expires_at: Instant::now() + LINK_LIFETIME },
        );
        // The code goes in the fragment, which browsers never send.
        Ok(ConsoleLink {
            url: format!("{base}/console/#code={code}"),
            expires_at: clock::now() + LINK_LIFETIME,
        })
    }

    /// Returns the caller whose session token has this SHA-256.
    pub(super) fn session(&self, digest: &str) -> Option<Principal> {
        let sessions = self.console_auth.sessions.lock();
        let credential =
            sessions.get(digest).filter(|credential| Instant::now() < credential.expires_at)?;
        let mut by = Principal::without_token(credential.scope, "console");
        (by.token, by.session) = (credential.parent_token.clone(), Some(digest.to_owned()));
        by.token
            .as_ref()
            .is_none_or(|token| self.server.registry.tokens.contains(token))
            .then_some(by)
    }

    /// Whether the caller's token and session are still valid.
    pub(super) fn is_still_authorized(&self, by: &Principal) -> bool {
        by.token.as_ref().is_none_or(|token| self.server.registry.tokens.contains(token))
            && by.session.as_ref().is_none_or(|session| self.session(session).is_some())
    }

    async fn listen_on_loopback(self: &Arc<Self>) -> io::Result<String> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        self.server.services.upstream.add_own(address);
        tokio::spawn(super::serve_remote(self.clone(), listener, None));
        Ok(format!("http://{address}"))
    }
}

impl ConsoleAuth {
    /// Exchanges a sign-in code for the token of a new session.
    pub(super) fn redeem(&self, code: &str) -> Option<String> {
        let credential = self.codes.lock().remove(&crypto::sha256(code))?;
        let now = Instant::now();
        (now < credential.expires_at).then(|| {
            issue(&self.sessions, Credential { expires_at: now + SESSION_LIFETIME, ..credential })
        })
    }

    pub(super) fn end_session(&self, digest: &str) {
        self.sessions.lock().remove(digest);
    }
}

fn issue(all: &Mutex<HashMap<String, Credential>>, credential: Credential) -> String {
    let (text, mut all) = (random::hex::<24>(), all.lock());
    all.retain(|_, credential| Instant::now() < credential.expires_at);
    if all.len() >= MAX_CREDENTIALS {
        let earliest_expiry = all.values().map(|credential| credential.expires_at).min();
        all.retain(|_, credential| Some(credential.expires_at) != earliest_expiry);
    }
    all.insert(crypto::sha256(&text), credential);
    text
}
