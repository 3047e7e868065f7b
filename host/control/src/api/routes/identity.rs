//! The public documents that a relying party needs to verify identity tokens.

use outbound_common::Rejection;
use outbound_proxy::secrets::Jwks;
use schemars::JsonSchema;
use serde::Serialize;

use crate::api::call::{ApiResult, Call, Reply};
use crate::api::route::{Access, Route};

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "GET /.well-known/jwks.json",
            "getIdentityKeys",
            "Returns the public keys that verify identity tokens",
            keys,
        )
        .open_to(Access::Anyone),
        Route::new(
            "GET /.well-known/openid-configuration",
            "getIdentityProvider",
            "Returns the OpenID Connect discovery document for identity tokens",
            provider,
        )
        .open_to(Access::Anyone),
    ]
}

/// An OpenID Connect Discovery document.
#[derive(Serialize, JsonSchema)]
struct IdentityProvider {
    issuer: String,
    jwks_uri: String,
    response_types_supported: Vec<&'static str>,
    subject_types_supported: Vec<&'static str>,
    id_token_signing_alg_values_supported: Vec<&'static str>,
}

async fn keys(call: Call, (): ()) -> ApiResult<Jwks> {
    let key = call.server().services.issuer.signing_key().await;
    Reply::ok(key.map_err(|error| Rejection::Unwritable(error.to_string()))?.jwks())
}

async fn provider(call: Call, (): ()) -> ApiResult<IdentityProvider> {
    let issuer = call.server().services.issuer.name.clone();
    Reply::ok(IdentityProvider {
        jwks_uri: format!("{}/.well-known/jwks.json", issuer.trim_end_matches('/')),
        issuer,
        response_types_supported: vec!["id_token"],
        subject_types_supported: vec!["public"],
        id_token_signing_alg_values_supported: vec!["RS256"],
    })
}
