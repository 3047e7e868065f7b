//! Gets access tokens: by client credentials (RFC 6749), or in exchange for a container's identity
//! token (RFC 8693).

use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use outbound_message::{Code, Decoder, Problem, Request};
use outbound_policy::config::{ClientAuth, OAuthGrant};
use serde_json::Value;
use tracing::error;

use super::request_parts::{basic, escape, set_header};
use super::value::MAX_VALUE;
use super::{Secret, Validity, Workload};

/// Covers the entire exchange with the authorization server, since requests are waiting for it.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The lifetime assumed for a token that states none, and the longest lifetime that is accepted, in seconds.
const DEFAULT_LIFETIME: u64 = 300;
const MAX_LIFETIME: u64 = 24 * 3600;
/// A token is renewed this long before it expires, or a quarter of its lifetime before if that is shorter.
const MARGIN: Duration = Duration::from_secs(60);

/// `secret` must have `oauth` settings.
pub(super) async fn fetch(
    name: String,
    secret: Arc<Secret>,
    container: Arc<impl Workload>,
) -> Result<(String, Validity), Problem> {
    let fetched = tokio::time::timeout(TIMEOUT, exchange(&name, &secret, &*container)).await;
    let late =
        || Err(format!("its authorization server did not answer in {} s", TIMEOUT.as_secs()));
    fetched.unwrap_or_else(|_| late()).map_err(|why| {
        let message = format!(
            "no access token could be obtained for the secret {name}: {}",
            container.secrets().mask(&why)
        );
        error!(container = %container.subject().id, "{message}");
        Code::SecretUnavailable.because(message)
    })
}

async fn exchange(
    name: &str,
    secret: &Secret,
    container: &impl Workload,
) -> Result<(String, Validity), String> {
    let request =
        token_request(name, secret, container).await.map_err(|problem| problem.message.clone())?;
    let response = container.upstream().send_own(request).await;
    let (head, mut body) = response.map_err(|problem| problem.message.clone())?.into_parts();
    let decoder =
        Decoder::new(head.headers.get_all(http::header::CONTENT_ENCODING)).unwrap_or_default();
    let body = body.peek(4 * MAX_VALUE, decoder).await.map_err(|error| error.to_string())?;
    let reply: Value = serde_json::from_slice(&body.bytes).unwrap_or_default();
    let token =
        reply["access_token"].as_str().filter(|token| (1..=MAX_VALUE).contains(&token.len()));
    let Some(token) = token.filter(|_| head.status.is_success()) else {
        // Reports only the error code, because the description is free text that may quote the credentials.
        let is_code = |code: &&str| {
            code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        };
        let code = reply["error"].as_str().filter(is_code).unwrap_or("no access_token");
        return Err(format!(
            "its authorization server answered {} with {code}",
            head.status.as_str()
        ));
    };
    // RFC 6749, section 7.1. Some servers omit the type, and their tokens are bearer tokens.
    let kind = &reply["token_type"];
    if !kind.is_null() && !kind.as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("bearer")) {
        let is_name = |kind: &&str| {
            kind.len() <= 16 && kind.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
        };
        let kind =
            kind.as_str().filter(is_name).filter(|kind| !kind.contains(token)).unwrap_or("unknown");
        return Err(format!(
            "its authorization server issued a token whose token_type is {kind}, and only Bearer tokens can be used"
        ));
    }
    let stated = &reply["expires_in"];
    let lifetime = stated
        .as_f64()
        .or_else(|| stated.as_str()?.parse().ok())
        .map_or(DEFAULT_LIFETIME, |lifetime| lifetime as u64);
    let lifetime = Duration::from_secs(lifetime.clamp(1, MAX_LIFETIME));
    Ok((token.to_owned(), Validity::with_margin(lifetime, MARGIN.min(lifetime / 4))))
}

async fn token_request(
    name: &str,
    secret: &Secret,
    container: &impl Workload,
) -> Result<Request, Problem> {
    let oauth = secret
        .spec
        .oauth
        .as_ref()
        .ok_or_else(|| Code::SecretUnavailable.because("it is not an OAuth client"))?;
    let client_secret = if secret.has_value() { Some(secret.value(name).await?) } else { None };
    let audience = oauth.identity_audience.as_ref().unwrap_or(&oauth.token_url);
    let identity = match secret.needs_identity() {
        true => container.issuer().token(&container.subject(), audience).await?,
        false => String::new(),
    };
    let mut fields = match oauth.grant {
        OAuthGrant::TokenExchange => vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("subject_token_type", "urn:ietf:params:oauth:token-type:jwt"),
            ("subject_token", &identity),
        ],
        OAuthGrant::ClientCredentials if client_secret.is_none() => vec![
            ("grant_type", "client_credentials"),
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", &identity),
        ],
        OAuthGrant::ClientCredentials => vec![("grant_type", "client_credentials")],
    };
    let mut credentials = None;
    match (&oauth.client_id, &client_secret) {
        (Some(id), Some(value)) if oauth.client_auth == ClientAuth::Basic => {
            credentials = Some(format!("{}:{}", escape(id), escape(&value.text)));
        }
        (id, value) => {
            fields.extend(id.as_deref().map(|id| ("client_id", id)));
            fields.extend(value.as_ref().map(|value| ("client_secret", &*value.text)));
        }
    }
    let scope = oauth.scopes.join(" ");
    fields.extend((!scope.is_empty()).then_some(("scope", &*scope)));
    let form = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(fields)
        .extend_pairs(&oauth.params)
        .finish();
    let mut request =
        Request::post(&oauth.token_url, "application/x-www-form-urlencoded", form.into())?;
    if let Some(credentials) = credentials {
        set_header(&mut request, AUTHORIZATION, name, basic(credentials.as_bytes()))?;
    }
    Ok(request)
}
