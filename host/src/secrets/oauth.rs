//! Gets access tokens: by client credentials (RFC 6749), or in exchange for a container's identity
//! token (RFC 8693).

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use http::header::AUTHORIZATION;
use outbound_message::{Code, Decoder, Problem, Request};
use outbound_policy::config::{ClientAuth, OAuth, OAuthGrant};
use outbound_policy::{Invalid, Place};
use serde_json::Value;

use super::places::{basic, escape, set_header};
use super::value::MAX_VALUE;
use super::{Secret, Term};
use crate::container::Container;
use crate::log::{self, Level};

/// For the whole exchange with the authorization server, on which requests are waiting.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The life of a token that does not say, and the longest that one is believed to have.
const DEFAULT_LIFE: u64 = 300;
const MAX_LIFE: u64 = 24 * 3600;
/// A token is replaced this long before its end, or a quarter of its life if that is less.
const MARGIN: Duration = Duration::from_secs(60);
const OWN_FIELDS: [&str; 8] = [
    "client_assertion",
    "client_assertion_type",
    "client_id",
    "client_secret",
    "grant_type",
    "scope",
    "subject_token",
    "subject_token_type",
];

pub(super) fn needs_identity(oauth: &OAuth, has_value: bool) -> bool {
    oauth.grant == OAuthGrant::TokenExchange || !has_value
}

pub(super) fn check(
    oauth: &OAuth,
    has_value: bool,
    allow_plaintext: bool,
    place: &Place,
) -> Result<(), Invalid> {
    let url = place.key("tokenUrl");
    let request = Request::new(Method::POST, &oauth.token_url)
        .map_err(|problem| url.invalid(&problem.message))?;
    if !(request.origin.tls || allow_plaintext) {
        return Err(
            url.invalid("credentials are only sent over TLS; use https, or set `allowPlaintext`")
        );
    }
    if oauth.client_id.as_ref().is_none_or(String::is_empty)
        && (has_value || oauth.grant == OAuthGrant::ClientCredentials)
    {
        return Err(place
            .key("clientId")
            .invalid("it is missing; give the ID that the client is registered under"));
    }
    if oauth.identity_audience.is_some() && !needs_identity(oauth, has_value) {
        return Err(place.key("identityAudience").invalid("a client with a secret sends no identity token; remove this, or set grant = \"token-exchange\""));
    }
    match oauth.params.keys().find(|field| OWN_FIELDS.contains(&field.as_str())) {
        Some(field) => Err(place
            .key("params")
            .key(field)
            .invalid("the host sets this field itself; remove it")),
        None => Ok(()),
    }
}

/// `secret` has `oauth`.
pub(super) async fn fetch(
    name: String,
    secret: Arc<Secret>,
    container: Arc<Container>,
) -> Result<(String, Term), Problem> {
    let fetched = tokio::time::timeout(TIMEOUT, exchange(&name, &secret, &container)).await;
    let late =
        || Err(format!("its authorization server did not answer in {} s", TIMEOUT.as_secs()));
    fetched.unwrap_or_else(|_| late()).map_err(|why| {
        let message = format!(
            "no access token could be got for the secret {name}: {}",
            container.secrets().mask(&why)
        );
        log::about(&container.id, Level::Error, &message);
        Code::SecretUnavailable.because(message)
    })
}

async fn exchange(
    name: &str,
    secret: &Secret,
    container: &Container,
) -> Result<(String, Term), String> {
    let request =
        token_request(name, secret, container).await.map_err(|problem| problem.message.clone())?;
    let response = container.gateway.upstream.send_own(request).await;
    let (head, mut body) = response.map_err(|problem| problem.message.clone())?.into_parts();
    let decoder =
        Decoder::new(head.headers.get_all(http::header::CONTENT_ENCODING)).unwrap_or_default();
    let body = body.peek(4 * MAX_VALUE, decoder).await.map_err(|error| error.to_string())?;
    let reply: Value = serde_json::from_slice(&body.bytes).unwrap_or_default();
    let token =
        reply["access_token"].as_str().filter(|token| (1..=MAX_VALUE).contains(&token.len()));
    let Some(token) = token.filter(|_| head.status.is_success()) else {
        // Its description is free text, which may quote what it was sent.
        let is_code = |code: &&str| {
            code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
        };
        let code = reply["error"].as_str().filter(is_code).unwrap_or("no access_token");
        return Err(format!(
            "its authorization server answered {} with {code}",
            head.status.as_str()
        ));
    };
    let stated = &reply["expires_in"];
    let life = stated
        .as_f64()
        .or_else(|| stated.as_str()?.parse().ok())
        .map_or(DEFAULT_LIFE, |life| life as u64);
    let life = Duration::from_secs(life.clamp(1, MAX_LIFE));
    Ok((token.to_owned(), Term::from_now(life - MARGIN.min(life / 4))))
}

async fn token_request(
    name: &str,
    secret: &Secret,
    container: &Container,
) -> Result<Request, Problem> {
    let oauth = secret
        .spec
        .oauth
        .as_ref()
        .ok_or_else(|| Code::SecretUnavailable.because("it is no OAuth client"))?;
    let client_secret = if secret.has_value() { Some(secret.value(name).await?) } else { None };
    let audience = oauth.identity_audience.as_ref().unwrap_or(&oauth.token_url);
    let identity = match secret.needs_identity() {
        true => container.gateway.identity_token(container, audience).await?,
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
