//! Checks the `oauth` table of a secret.

use http::Method;
use outbound_message::Request;
use outbound_policy::config::{OAuth, OAuthGrant};
use outbound_policy::{Invalid, Place};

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
            .invalid("the server sets this field itself; remove it")),
        None => Ok(()),
    }
}

pub(super) fn needs_identity(oauth: &OAuth, has_value: bool) -> bool {
    oauth.grant == OAuthGrant::TokenExchange || !has_value
}
