//! What a relying party needs to check identity tokens. It is public, as such documents are.

use schemars::JsonSchema;
use serde::Serialize;

use crate::control::call::{Answer, Call, Reply};
use crate::control::route::{Access, Route};
use crate::gateway::Rejection;
use crate::secrets::Jwks;

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "GET /.well-known/jwks.json",
            "getIdentityKeys",
            "The keys that identity tokens are checked with",
            keys,
        )
        .open_to(Access::Anyone),
        Route::new(
            "GET /.well-known/openid-configuration",
            "getIdentityProvider",
            "Says who issues identity tokens, and where its keys are",
            provider,
        )
        .open_to(Access::Anyone),
    ]
}

/// The document of OpenID Connect Discovery.
#[derive(Serialize, JsonSchema)]
struct IdentityProvider {
    issuer: String,
    jwks_uri: String,
    response_types_supported: Vec<&'static str>,
    subject_types_supported: Vec<&'static str>,
    id_token_signing_alg_values_supported: Vec<&'static str>,
}

async fn keys(call: Call, (): ()) -> Answer<Jwks> {
    let key = call.gateway().signing_key().await;
    Reply::ok(key.map_err(|error| Rejection::Unwritable(error.to_string()))?.jwks())
}

async fn provider(call: Call, (): ()) -> Answer<IdentityProvider> {
    let issuer = call.gateway().issuer.name.clone();
    Reply::ok(IdentityProvider {
        jwks_uri: format!("{}/.well-known/jwks.json", issuer.trim_end_matches('/')),
        issuer,
        response_types_supported: vec!["id_token"],
        subject_types_supported: vec!["public"],
        id_token_signing_alg_values_supported: vec!["RS256"],
    })
}
