use std::sync::Arc;

use outbound_policy::config::OAuth;
use outbound_policy::{Pattern, Place};
use schemars::JsonSchema;
use serde::Serialize;
use time::OffsetDateTime;

use crate::container::Part;
use crate::control::call::{Answer, Call, Json, Page, Reply};
use crate::control::error::ApiError;
use crate::control::route::Route;
use crate::gateway::Rejection;
use crate::handlers::Source;
use crate::secrets::{Secret, SecretSpec};

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "GET /v1/secrets",
            "listSecrets",
            "Lists the shared secrets, without their values",
            list,
        )
        .paged(),
        Route::new(
            "PUT /v1/secrets/{name}",
            "putSecret",
            "Sets or rotates a secret of all containers",
            put_shared,
        ),
        Route::new(
            "DELETE /v1/secrets/{name}",
            "deleteSecret",
            "Deletes a shared secret",
            delete_shared,
        ),
        Route::new(
            "PUT /v1/containers/{id}/secrets/{name}",
            "putContainerSecret",
            "Sets or rotates a container's own secret",
            put_own,
        ),
        Route::new(
            "DELETE /v1/containers/{id}/secrets/{name}",
            "deleteContainerSecret",
            "Deletes a container's own secret",
            delete_own,
        ),
    ]
}

/// All of a secret but its value.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretDescription {
    name: String,
    oauth: Option<OAuth>,
    hosts: Vec<Pattern>,
    placeholder: bool,
    headers: Vec<String>,
    query_keys: Vec<String>,
    allow_plaintext: bool,
    other_credentials: bool,
    #[serde(with = "time::serde::rfc3339::option")]
    #[schemars(with = "Option<String>")]
    expires_at: Option<OffsetDateTime>,
    source: Source,
    etag: String,
}

impl SecretDescription {
    pub fn new(name: &str, secret: &Secret, etag: String) -> Self {
        let SecretSpec {
            value: _,
            oauth,
            hosts,
            placeholder,
            headers,
            query_keys,
            allow_plaintext,
            other_credentials,
            expires_at,
        } = secret.spec.clone();
        let source = if secret.is_configured { Source::Configuration } else { Source::Api };
        Self {
            name: name.to_owned(),
            oauth,
            hosts,
            placeholder,
            headers,
            query_keys,
            allow_plaintext,
            other_credentials,
            expires_at,
            source,
            etag,
        }
    }
}

async fn list(call: Call, (): ()) -> Answer<Page<SecretDescription>> {
    call.page((*call.gateway().secrets.load_full()).clone(), |name, secret| {
        SecretDescription::new(name, secret, secret.etag())
    })
}

async fn put_shared(call: Call, Json(spec): Json<SecretSpec>) -> Answer<SecretDescription> {
    let secret = Arc::new(Secret::new(&call.name, spec, &Place::default())?);
    call.gateway()
        .everywhere(|| {
            call.gateway().set_secret(
                &call.name,
                Some(secret.clone()),
                &call.expected,
                &call.by.name,
            )
        })
        .await?;
    Reply::tagged(secret.etag(), false, SecretDescription::new(&call.name, &secret, secret.etag()))
}

async fn delete_shared(call: Call, (): ()) -> Answer<()> {
    call.gateway()
        .everywhere(|| call.gateway().set_secret(&call.name, None, &call.expected, &call.by.name))
        .await?;
    Reply::empty()
}

async fn put_own(call: Call, Json(spec): Json<SecretSpec>) -> Answer<SecretDescription> {
    let secret = Arc::new(Secret::new(&call.name, spec, &Place::default())?);
    let etag = set_own(&call, Some(secret.clone())).await?;
    Reply::tagged(etag.clone(), false, SecretDescription::new(&call.name, &secret, etag))
}

async fn delete_own(call: Call, (): ()) -> Answer<()> {
    let etag = Some(set_own(&call, None).await?);
    Reply::empty().map(|reply| Reply { etag, ..reply })
}

/// Returns the container's new etag.
async fn set_own(call: &Call, secret: Option<Arc<Secret>>) -> Result<String, ApiError> {
    let container = call.container()?;
    let part = if secret.is_some() { Part::Secret } else { Part::SecretDeletion };
    let changing = container.change(&call.by.name, part, |old, settings| {
        call.expected.check(Some(&container.etag(old)))?;
        match secret {
            Some(secret) => settings.put_secret(call.name.clone(), secret),
            None => drop(
                Arc::make_mut(&mut settings.secrets)
                    .remove(&call.name)
                    .ok_or_else(|| Rejection::missing("secret", &call.name))?,
            ),
        }
        Ok(())
    });
    Ok(container.etag(&*changing.await?))
}
