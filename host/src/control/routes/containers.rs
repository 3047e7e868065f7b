use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use schemars::JsonSchema;
use serde::Serialize;
use time::OffsetDateTime;

use super::policy::Rules;
use super::secrets::SecretDescription;
use crate::container::{Container, Restrictions, Snapshot, etag};
use crate::control::call::{Answer, Call, Json, Page, Reply};
use crate::control::error::ApiError;
use crate::control::route::{Access, Route};
use crate::gateway::{Registration, Rejection, Scope};
use crate::store::postgres::Listed;

pub fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /v1/containers", "listContainers", "Lists containers", list)
            .paged()
            .with_query(&[("label", "string")]),
        Route::new(
            "PUT /v1/containers/{id}",
            "putContainer",
            "Registers a container, or updates what is given",
            put,
        )
        .replying(&[200, 201]),
        Route::new("GET /v1/containers/{id}", "getContainer", "Describes a container", get)
            .open_to(Access::Scopes(&[Scope::Attach, Scope::Read])),
        Route::new(
            "DELETE /v1/containers/{id}",
            "deleteContainer",
            "Deletes a container, with its CA and secrets",
            delete,
        ),
        Route::new(
            "PUT /v1/containers/{id}/lockdown",
            "lockContainer",
            "Ends and denies all of a container's traffic and actions, whatever its policy",
            lock,
        )
        .unconditional(),
        Route::new(
            "DELETE /v1/containers/{id}/lockdown",
            "unlockContainer",
            "Lifts a lockdown",
            unlock,
        )
        .unconditional(),
    ]
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ContainerSummary {
    id: String,
    labels: BTreeMap<String, String>,
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    created_at: OffsetDateTime,
    /// Whether a launcher holds a network namespace for it.
    attached: bool,
    /// Whether it is locked down.
    locked: bool,
    /// Whether all its requests are denied, as a change to it could not be stored.
    blocked: bool,
    /// In a fleet, the name of the host that has it, if one has.
    host: Option<String>,
    etag: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Container")]
struct Description {
    #[serde(flatten)]
    summary: ContainerSummary,
    /// The certificate for the workload to trust.
    ca_pem: String,
    /// With the container's credential, so only for admins.
    proxy_url: Option<String>,
    /// For the workload's environment.
    env: BTreeMap<String, String>,
    /// Its own.
    secrets: Vec<SecretDescription>,
    #[serde(flatten)]
    rules: Rules,
}

async fn list(call: Call, (): ()) -> Answer<Page<ContainerSummary>> {
    let wanted: Option<Vec<_>> = call.all_of("label").map(|label| label.split_once('=')).collect();
    let wanted = wanted.ok_or_else(|| ApiError::invalid("label: expected KEY=VALUE"))?;
    if let Some(fleet) = &call.gateway().fleet {
        let found = fleet.database.containers(call.after(), &wanted, call.limit()? + 1).await;
        let all: anyhow::Result<Vec<_>> =
            found.and_then(|found| found.into_iter().map(summarise_stored).collect());
        let all = all
            .map_err(Rejection::unavailable)?
            .into_iter()
            .map(|summary| (summary.id.clone(), summary));
        return call.page(all, |_, summary| summary.clone());
    }
    let all = call
        .gateway()
        .containers()
        .into_iter()
        .map(|container| (container.id.clone(), (container.snapshot(), container)));
    let has_labels = |snapshot: &Snapshot| {
        wanted.iter().all(|(key, value)| {
            snapshot.settings.labels.get(*key).is_some_and(|found| found == value)
        })
    };
    call.page(all.filter(|(_, (snapshot, _))| has_labels(snapshot)), |_, (snapshot, container)| {
        summarise(container, snapshot)
    })
}

async fn put(call: Call, registration: Option<Json<Registration>>) -> Answer<Description> {
    let registration = registration.map(|json| json.0).unwrap_or_default();
    let (container, is_new) =
        call.gateway().register(&call.id, registration, &call.expected, &call.by.name).await?;
    describe(&call, &container, is_new)
}

async fn get(call: Call, (): ()) -> Answer<Description> {
    describe(&call, &*call.container()?, false)
}

async fn delete(call: Call, (): ()) -> Answer<()> {
    let container = call.container()?;
    call.gateway()
        .erase(&container, &call.by.name, |snapshot| {
            call.expected.check(Some(&container.etag(snapshot)))
        })
        .await?;
    Reply::empty()
}

async fn lock(call: Call, (): ()) -> Answer<ContainerSummary> {
    let container = call.container()?;
    container.lock(&call.by.name).await?;
    Reply::ok(summarise(&container, &container.current()))
}

async fn unlock(call: Call, (): ()) -> Answer<ContainerSummary> {
    let container = call.container()?;
    container.unlock(&call.by.name).await?;
    Reply::ok(summarise(&container, &container.current()))
}

fn summarise(container: &Container, snapshot: &Snapshot) -> ContainerSummary {
    ContainerSummary {
        id: container.id.clone(),
        labels: snapshot.settings.labels.clone(),
        created_at: container.identity.created_at,
        attached: container.attachments.load(SeqCst) > 0,
        locked: container.restrictions().has_any(Restrictions::LOCKED),
        blocked: container.is_blocked(),
        host: container.gateway.fleet.as_ref().map(|fleet| fleet.membership.name.clone()),
        etag: container.etag(snapshot),
    }
}

fn summarise_stored(listed: Listed) -> anyhow::Result<ContainerSummary> {
    let (outline, restrictions) = (listed.outline()?, listed.restrictions()?);
    Ok(ContainerSummary {
        id: listed.id,
        labels: outline.labels,
        created_at: outline.created_at,
        attached: listed.is_attached,
        locked: restrictions.has_any(Restrictions::LOCKED),
        blocked: restrictions.has_any(Restrictions::BLOCKED),
        host: listed.host.map(|host| host.name),
        etag: etag(&outline.incarnation, outline.version),
    })
}

fn describe(call: &Call, container: &Container, is_new: bool) -> Answer<Description> {
    let (snapshot, identity) = (container.snapshot(), &container.identity);
    let etag = container.etag(&snapshot);
    let proxy = call.proxy_address.as_ref().filter(|_| call.by.scope == Scope::Admin);
    let description = Description {
        summary: summarise(container, &snapshot),
        ca_pem: identity.authority.pem().to_owned(),
        proxy_url: proxy.map(|address| {
            format!("http://{}:{}@{address}", container.id, identity.proxy_password)
        }),
        env: container.environment(),
        secrets: snapshot
            .settings
            .secrets
            .iter()
            .map(|(name, secret)| SecretDescription::new(name, secret, etag.clone()))
            .collect(),
        rules: Rules::of(&snapshot.policy),
    };
    Reply::tagged(etag, is_new, description)
}
