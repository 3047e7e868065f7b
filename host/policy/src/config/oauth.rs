use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Makes a secret resolve to access tokens from an OAuth authorization server. The secret's own
/// value, if it has one, is the client secret.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a table with `tokenUrl`")]
pub struct OAuth {
    pub token_url: String,
    #[serde(default)]
    pub grant: OAuthGrant,
    pub client_id: Option<String>,
    #[serde(default)]
    pub client_auth: ClientAuth,
    #[serde(default)]
    pub scopes: Vec<String>,
    /// Further fields of the token request, such as `audience` or `resource`.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// The `aud` of the container's identity token; by default `tokenUrl`.
    pub identity_audience: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OAuthGrant {
    /// RFC 6749. Without a client secret, the container's identity token is the client assertion.
    #[default]
    #[serde(alias = "client_credentials")]
    ClientCredentials,
    /// RFC 8693, with the container's identity token as the subject.
    #[serde(alias = "urn:ietf:params:oauth:grant-type:token-exchange")]
    TokenExchange,
}

/// Where the client secret goes in a token request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ClientAuth {
    #[default]
    Basic,
    Post,
}

/// How the server signs its containers' identity tokens.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table with `issuer` or `keyFile`"
)]
pub struct IdentityConfig {
    pub issuer: String,
    /// A PEM private key, used instead of the key that `serve` keeps in its state.
    pub key_file: Option<PathBuf>,
}

impl Default for IdentityConfig {
    fn default() -> Self {
        Self { issuer: "outbound".to_owned(), key_file: None }
    }
}
