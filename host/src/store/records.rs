//! The format of what is stored. Each value but a handler's code is a JSON document. A change that
//! an older release would misread needs a migration, which gives the format a new version.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use outbound_policy::config::Grants;
use outbound_policy::{Overrides, Place, PolicySpec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{State, Table, Write};
use crate::approvals::Record;
use crate::ca::{Authority, AuthorityKeys};
use crate::container::{Container, Identity, Settings, Snapshot};
use crate::dns::SavedNames;
use crate::gateway::{Rejection, Token};
use crate::handlers::Handler;
use crate::secrets::{Secret, SecretSet, SecretSpec};

/// All of the state, unsealed.
#[derive(Default)]
pub struct Stored {
    pub containers: Vec<StoredContainer>,
    pub secrets: SecretSet,
    pub handlers: Vec<StoredHandler>,
    pub tokens: BTreeMap<String, Token>,
    pub approvals: Vec<Record>,
}

pub struct StoredContainer {
    pub id: String,
    pub identity: Identity,
    pub version: u64,
    pub settings: Settings,
    pub names: SavedNames,
}

#[derive(Deserialize, Serialize)]
pub struct StoredHandler {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub wasm: Vec<u8>,
    pub exclusive: bool,
    pub grants: Grants,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ContainerRecord {
    incarnation: String,
    #[serde(with = "time::serde::rfc3339")]
    created_at: OffsetDateTime,
    /// [`Keys`], sealed.
    pub keys: String,
    version: u64,
    policy: Option<PolicySpec>,
    overrides: Overrides,
    labels: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, SecretRecord>,
    launcher: Option<i32>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    authority: AuthorityKeys,
    placeholder_tag: String,
    proxy_password: String,
}

#[derive(Deserialize, Serialize)]
pub(super) struct SecretRecord {
    revision: String,
    /// With its value sealed.
    pub spec: SecretSpec,
}

/// The owner of the secrets that belong to no container. No ID is empty.
pub(super) const SHARED: &str = "";

/// An entry of `meta`: the key that signs identity tokens, in PKCS #8 and sealed.
const IDENTITY_KEY: &str = "identity-key";

/// What each thing is sealed for. That of an entry of `meta` is its key.
pub(super) mod purpose {
    pub fn keys(container: &str) -> String {
        format!("keys/{container}")
    }

    pub fn secret(owner: &str, name: &str) -> String {
        format!("secret/{owner}/{name}")
    }

    pub fn approval(id: &str) -> String {
        format!("approval/{id}")
    }
}

impl State {
    pub fn load(&self) -> Result<Stored> {
        let mut names: BTreeMap<String, SavedNames> = self.read(Table::Names)?;
        let mut code: BTreeMap<_, _> = self.store.read(Table::Code)?.into_iter().collect();
        let handler = |(name, record): (String, StoredHandler)| StoredHandler {
            wasm: code.remove(&name).unwrap_or_default(),
            name,
            ..record
        };
        let container = |(id, record): (String, _)| {
            self.restore(names.remove(&id).unwrap_or_default(), id, record)
        };
        let approval = |(id, sealed): (String, Vec<u8>)| {
            Ok(serde_json::from_slice(&self.vault.unseal(&purpose::approval(&id), &sealed)?)?)
        };
        Ok(Stored {
            containers: self
                .read(Table::Containers)?
                .into_iter()
                .map(container)
                .collect::<Result<_>>()?,
            secrets: self.unseal_secrets(SHARED, self.read(Table::Secrets)?)?,
            handlers: self.read(Table::Handlers)?.into_iter().map(handler).collect(),
            tokens: self.read(Table::Tokens)?,
            approvals: self
                .store
                .read(Table::Approvals)?
                .into_iter()
                .map(approval)
                .collect::<Result<_>>()?,
        })
    }

    pub async fn put_container(
        &self,
        container: &Container,
        snapshot: &Snapshot,
    ) -> Result<(), Rejection> {
        let (id, identity, settings) = (&container.id, &container.identity, &snapshot.settings);
        let keys = Keys {
            authority: identity.authority.keys(),
            placeholder_tag: identity.placeholder_tag.clone(),
            proxy_password: identity.proxy_password.clone(),
        };
        let record = ContainerRecord {
            incarnation: identity.incarnation.clone(),
            created_at: identity.created_at,
            keys: self.vault.seal(&purpose::keys(&id), &json(&keys)?),
            version: snapshot.version,
            policy: settings.policy.clone(),
            overrides: settings.overrides.clone(),
            labels: settings.labels.clone(),
            secrets: settings
                .secrets
                .iter()
                .map(|(name, secret)| (name.clone(), self.seal_secret(id, name, secret)))
                .collect(),
            launcher: settings.launcher,
        };
        self.set(Table::Containers, id, Some(&record)).await
    }

    pub async fn delete_container(&self, id: &str) -> Result<(), Rejection> {
        self.commit(vec![write(Table::Containers, id, None), write(Table::Names, id, None)]).await
    }

    pub async fn put_names(&self, id: &str, names: &SavedNames) -> Result<(), Rejection> {
        self.set(Table::Names, id, Some(names)).await
    }

    pub async fn set_secret(&self, name: &str, secret: Option<&Secret>) -> Result<(), Rejection> {
        self.set(
            Table::Secrets,
            name,
            secret.map(|secret| self.seal_secret(SHARED, name, secret)).as_ref(),
        )
        .await
    }

    pub fn identity_key(&self) -> Result<Option<Vec<u8>>> {
        let sealed = self.store.read(Table::Meta)?.into_iter().find(|(key, _)| key == IDENTITY_KEY);
        sealed.map(|(_, sealed)| self.vault.unseal(IDENTITY_KEY, &sealed)).transpose()
    }

    pub async fn put_identity_key(&self, pkcs8: &[u8]) -> Result<(), Rejection> {
        let sealed = self.vault.seal(IDENTITY_KEY, pkcs8);
        self.commit(vec![write(Table::Meta, IDENTITY_KEY, Some(sealed.into()))]).await
    }

    /// It is sealed whole, as it shows a request's query and body.
    pub async fn put_approval(&self, record: &Record, dropped: &[String]) -> Result<(), Rejection> {
        let id = &record.shown.id;
        let sealed = self.vault.seal(&purpose::approval(&id), &json(record)?);
        let dropped = dropped.iter().map(|id| write(Table::Approvals, id, None));
        self.commit(dropped.chain([write(Table::Approvals, id, Some(sealed.into()))]).collect())
            .await
    }

    pub async fn set_token(&self, name: &str, token: Option<&Token>) -> Result<(), Rejection> {
        self.set(Table::Tokens, name, token).await
    }

    /// Without `wasm`, the code stays as it is.
    pub async fn put_handler(
        &self,
        name: &str,
        handler: &Handler,
        wasm: Option<Bytes>,
    ) -> Result<(), Rejection> {
        let record = StoredHandler {
            name: String::new(),
            wasm: Vec::new(),
            exclusive: handler.exclusive,
            grants: handler.grants.clone(),
        };
        let code = wasm.map(|wasm| write(Table::Code, name, Some(wasm)));
        self.commit(
            [write(Table::Handlers, name, Some(json(&record)?))].into_iter().chain(code).collect(),
        )
        .await
    }

    pub async fn delete_handler(&self, name: &str) -> Result<(), Rejection> {
        self.commit(vec![write(Table::Handlers, name, None), write(Table::Code, name, None)]).await
    }

    async fn set(
        &self,
        table: Table,
        key: &str,
        record: Option<&impl Serialize>,
    ) -> Result<(), Rejection> {
        self.commit(vec![write(table, key, record.map(json).transpose()?)]).await
    }

    fn read<T: DeserializeOwned>(&self, table: Table) -> Result<BTreeMap<String, T>> {
        let parse = |(key, value): (String, Vec<u8>)| {
            let record = serde_json::from_slice(&value)
                .with_context(|| format!("the record of {key} is damaged; restore a backup"))?;
            Ok((key, record))
        };
        self.store.read(table)?.into_iter().map(parse).collect()
    }

    fn restore(
        &self,
        names: SavedNames,
        id: String,
        record: ContainerRecord,
    ) -> Result<StoredContainer> {
        let keys: Keys = serde_json::from_slice(
            &self.vault.unseal(&purpose::keys(&id), record.keys.as_bytes())?,
        )?;
        let identity = Identity {
            incarnation: record.incarnation,
            created_at: record.created_at,
            authority: Authority::restore(keys.authority)?,
            placeholder_tag: keys.placeholder_tag,
            proxy_password: keys.proxy_password,
        };
        let settings = Settings {
            policy: record.policy,
            overrides: record.overrides,
            labels: record.labels,
            secrets: self.unseal_secrets(&id, record.secrets)?.into(),
            launcher: record.launcher,
        };
        Ok(StoredContainer { id, identity, version: record.version, settings, names })
    }

    fn seal_secret(&self, owner: &str, name: &str, secret: &Secret) -> SecretRecord {
        let value = secret
            .spec
            .value
            .as_ref()
            .map(|value| self.vault.seal(&purpose::secret(owner, &name), value.as_bytes()));
        SecretRecord {
            revision: secret.revision.clone(),
            spec: SecretSpec { value, ..secret.spec.clone() },
        }
    }

    fn unseal_secrets(
        &self,
        owner: &str,
        records: BTreeMap<String, SecretRecord>,
    ) -> Result<SecretSet> {
        let unseal = |(name, SecretRecord { revision, spec }): (String, _)| {
            let unseal = |sealed: &String| {
                self.vault.unseal(&purpose::secret(owner, &name), sealed.as_bytes())
            };
            let value =
                spec.value.as_ref().map(unseal).transpose()?.map(String::from_utf8).transpose()?;
            let mut secret = Secret::new(&name, SecretSpec { value, ..spec }, &Place::at(&name))?;
            secret.revision = revision;
            Ok((name, Arc::new(secret)))
        };
        records.into_iter().map(unseal).collect()
    }
}

fn write(table: Table, key: &str, value: Option<Bytes>) -> Write {
    Write { table, key: key.to_owned(), value }
}

fn json(record: &impl Serialize) -> Result<Bytes, Rejection> {
    serde_json::to_vec(record)
        .map(Bytes::from)
        .map_err(|error| Rejection::Unwritable(error.to_string()))
}
