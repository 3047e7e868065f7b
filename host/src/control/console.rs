//! The console's files, and the links that sign in to it.
//!
//! A browser is given a bearer token and no cookie, so no other origin can make it act.

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION, REFERRER_POLICY,
};
use http::{Response, StatusCode};
use include_dir::{Dir, include_dir};
use outbound_message::Body;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use time::OffsetDateTime;
use tokio::net::TcpListener;

use super::Api;
use crate::gateway::{Principal, Scope};
use crate::{clock, crypto, random};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/console");

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
/// An agent may run for a while before anyone looks.
const LINK_LIFE: Duration = Duration::from_secs(3600);
/// Of links, and of sessions. Past it, the oldest ends.
const MAX_PASSES: usize = 4096;
const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "ConsoleLink")]
pub struct Link {
    pub url: String,
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    expires_at: OffsetDateTime,
}

/// Codes and sessions, each by its digest. They end with the host.
#[derive(Default)]
pub struct Passes {
    codes: Mutex<HashMap<String, Pass>>,
    sessions: Mutex<HashMap<String, Pass>>,
}

struct Pass {
    scope: Scope,
    /// The digest of the token that asked for it, with which it ends.
    maker: Option<String>,
    end: Instant,
}

impl Api {
    /// `base` is where its caller reached this host, if that was over TCP.
    pub async fn link(
        self: &Arc<Self>,
        scope: Scope,
        maker: Option<String>,
        base: Option<String>,
    ) -> io::Result<Link> {
        let base = match base {
            Some(base) => base,
            None => self.local_console.get_or_try_init(|| self.listen_on_loopback()).await?.clone(),
        };
        let code = add(&self.passes.codes, Pass { scope, maker, end: Instant::now() + LINK_LIFE });
        // In the fragment, which no browser sends anywhere.
        Ok(Link {
            url: format!("{base}/console/#code={code}"),
            expires_at: clock::now() + LINK_LIFE,
        })
    }

    /// Whoever has the session of this digest.
    pub(super) fn session(&self, digest: &str) -> Option<Principal> {
        let sessions = self.passes.sessions.lock();
        let pass = sessions.get(digest).filter(|pass| Instant::now() < pass.end)?;
        let mut by = Principal::without_token(pass.scope, "console");
        (by.token, by.session) = (pass.maker.clone(), Some(digest.to_owned()));
        by.token.as_ref().is_none_or(|token| self.gateway.has_token(token)).then_some(by)
    }

    /// Whether what `by` came in with is still good.
    pub(super) fn still_knows(&self, by: &Principal) -> bool {
        by.token.as_ref().is_none_or(|token| self.gateway.has_token(token))
            && by.session.as_ref().is_none_or(|session| self.session(session).is_some())
    }

    async fn listen_on_loopback(self: &Arc<Self>) -> io::Result<String> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        self.gateway.upstream.add_own(address);
        tokio::spawn(super::serve_remote(self.clone(), listener, None));
        Ok(format!("http://{address}"))
    }
}

impl Passes {
    /// The token of a new session.
    pub(super) fn redeem(&self, code: &str) -> Option<String> {
        let pass = self.codes.lock().remove(&crypto::sha256(code))?;
        let now = Instant::now();
        (now < pass.end).then(|| add(&self.sessions, Pass { end: now + SESSION_LIFE, ..pass }))
    }

    pub(super) fn end(&self, digest: &str) {
        self.sessions.lock().remove(digest);
    }
}

fn add(all: &Mutex<HashMap<String, Pass>>, pass: Pass) -> String {
    let (text, mut all) = (random::hex::<24>(), all.lock());
    all.retain(|_, pass| Instant::now() < pass.end);
    if all.len() >= MAX_PASSES {
        let first_end = all.values().map(|pass| pass.end).min();
        all.retain(|_, pass| Some(pass.end) != first_end);
    }
    all.insert(crypto::sha256(&text), pass);
    text
}

/// None if `path` is not the console's.
pub(super) fn file(path: &str) -> Option<Response<Body>> {
    let response = Response::builder().header(CACHE_CONTROL, "no-cache");
    let name = match path {
        "/" | "/console" => {
            let moved =
                response.status(StatusCode::TEMPORARY_REDIRECT).header(LOCATION, "/console/");
            return moved.body(Body::default()).ok();
        }
        "/console/" => "index.html",
        _ => path.strip_prefix("/console/")?,
    };
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    let response = response
        .header(CONTENT_TYPE, kind)
        .header(CONTENT_SECURITY_POLICY, POLICY)
        .header(REFERRER_POLICY, "no-referrer")
        .header("cross-origin-opener-policy", "same-origin");
    response.body(Bytes::from_static(FILES.get_file(name)?.contents()).into()).ok()
}
