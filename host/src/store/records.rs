//! The format of what is stored. Each value but a handler's code is a JSON document. A change that
//! an older release would misread needs a migration, which gives the format a new version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use outbound_policy::config::Grants;
use outbound_policy::{Binding, Overrides, Place, PolicySpec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::{Fence, State, Table, Write};
use crate::approvals::{ApprovalState, Record};
use crate::ca::{Authority, AuthorityKeys};
use crate::container::{Container, Identity, Restrictions, Settings, Snapshot};
use crate::dns::SavedNames;
use crate::gateway::{Rejection, Token};
use crate::handlers::Handler;
use crate::jobs::Tie;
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
    /// As the database has them. The control file may have more.
    pub restrictions: Restrictions,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    job: Option<Tie>,
}

/// What can be read of a container's record without unsealing it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outline {
    pub incarnation: String,
    #[serde(with = "time::serde::rfc3339")]
    pub created_at: OffsetDateTime,
    pub version: u64,
    pub policy: Option<PolicySpec>,
    pub overrides: Overrides,
    pub labels: BTreeMap<String, String>,
    launcher: Option<i32>,
    job: Option<Tie>,
}

/// What a database finds a container by.
pub(super) struct Index {
    pub incarnation: String,
    pub labels: Vec<Vec<u8>>,
    pub handlers: Vec<String>,
    /// Whether it ends with a run or a job.
    pub is_transient: bool,
}

impl Outline {
    /// Those of the host's policy left out.
    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.policy.iter().flat_map(PolicySpec::bindings).chain(self.overrides.bindings())
    }
}

impl Index {
    pub fn of(record: &[u8]) -> Result<Self> {
        let outline: Outline = serde_json::from_slice(record)?;
        let handlers: BTreeSet<_> =
            outline.bindings().map(|binding| binding.handler.clone()).collect();
        Ok(Self {
            labels: outline.labels.iter().map(|(key, value)| Self::label(key, value)).collect(),
            handlers: handlers.into_iter().collect(),
            is_transient: outline.launcher.is_some() || outline.job.is_some(),
            incarnation: outline.incarnation,
        })
    }

    /// A digest, as an index takes only so much, and a label may be of any length.
    pub fn label(key: &str, value: &str) -> Vec<u8> {
        crate::crypto::sha256([key.as_bytes(), &[0xff], value.as_bytes()].concat()).as_bytes()[..32]
            .to_vec()
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Keys {
    authority: AuthorityKeys,
    placeholder_tag: String,
    pub proxy_password: String,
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

    pub fn result(key: &str) -> String {
        format!("result/{key}")
    }
}

impl State {
    /// In a fleet, without the containers and their approvals, which a host claims as it needs them.
    pub fn load(&self) -> Result<Stored> {
        let mut code: BTreeMap<_, _> = self.store.read(Table::Code)?.into_iter().collect();
        let handler = |(name, record): (String, StoredHandler)| StoredHandler {
            wasm: code.remove(&name).unwrap_or_default(),
            name,
            ..record
        };
        let shared = Stored {
            secrets: self.unseal_secrets(SHARED, self.read(Table::Secrets)?)?,
            handlers: self.read(Table::Handlers)?.into_iter().map(handler).collect(),
            tokens: self.read(Table::Tokens)?,
            ..Stored::default()
        };
        if self.database.is_some() {
            return Ok(shared);
        }
        let mut names: BTreeMap<String, SavedNames> = self.read(Table::Names)?;
        let restrictions: BTreeMap<String, Restrictions> = self.read(Table::Restrictions)?;
        let container = |(id, record): (String, ContainerRecord)| {
            let restrictions = restrictions.get(&record.incarnation).copied().unwrap_or_default();
            Ok(StoredContainer {
                restrictions,
                ..self.restore(names.remove(&id).unwrap_or_default(), id, record)?
            })
        };
        Ok(Stored {
            containers: self
                .read(Table::Containers)?
                .into_iter()
                .map(container)
                .collect::<Result<_>>()?,
            approvals: self.unseal_approvals(self.read_unrevoked(Table::Approvals)?)?,
            ..shared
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
            keys: self.vault.seal(&purpose::keys(id), &json(&keys)?),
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
            job: settings.job.as_deref().cloned(),
        };
        let fence = if snapshot.version == 1 { Fence::New } else { Fence::Usual };
        self.commit(vec![Write::new(Table::Containers, id, Some(json(&record)?)).behind(fence)])
            .await
    }

    pub async fn delete_container(&self, id: &str, incarnation: &str) -> Result<(), Rejection> {
        self.commit(vec![
            Write::new(Table::Restrictions, incarnation, None),
            Write::new(Table::Containers, id, None),
            Write::new(Table::Names, id, None),
        ])
        .await
    }

    pub async fn put_restrictions(
        &self,
        incarnation: &str,
        restrictions: Restrictions,
    ) -> Result<(), Rejection> {
        self.commit(vec![Write::new(Table::Restrictions, incarnation, restrictions.to_record())])
            .await
    }

    /// Adds to those of a container, in a state that no server is using.
    pub(super) fn restrict(&self, incarnation: &str, flags: u8) -> Result<()> {
        let old =
            Restrictions::parse(self.store.get(Table::Restrictions, incarnation)?.as_deref())?;
        self.store.commit(&[Write::new(
            Table::Restrictions,
            incarnation,
            (old | Restrictions(flags)).to_record(),
        )])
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

    pub async fn identity_key(&self) -> Result<Option<Vec<u8>>> {
        let sealed = self.get(Table::Meta, IDENTITY_KEY).await?;
        sealed.map(|sealed| self.vault.unseal(IDENTITY_KEY, &sealed)).transpose()
    }

    pub async fn put_identity_key(&self, pkcs8: &[u8]) -> Result<(), Rejection> {
        let sealed = self.vault.seal(IDENTITY_KEY, pkcs8);
        self.commit(vec![
            Write::new(Table::Meta, IDENTITY_KEY, Some(sealed.into())).behind(Fence::New),
        ])
        .await
    }

    /// It is sealed whole, as it shows a request's query and body.
    pub async fn put_approval(&self, record: &Record, dropped: &[String]) -> Result<(), Rejection> {
        let id = &record.shown.id;
        let sealed = self.vault.seal(&purpose::approval(id), &json(record)?);
        let dropped = dropped.iter().map(|id| Write::new(Table::Approvals, id, None));
        let write = Write::new(Table::Approvals, id, Some(sealed.into()));
        let fence = Fence::Container(record.shown.container.clone());
        let writes = dropped.chain([write.behind(fence)]).collect();
        match record.shown.state {
            ApprovalState::Denied | ApprovalState::Revoked => self.commit_revocation(writes).await,
            _ => self.commit(writes).await,
        }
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
        let code = wasm.map(|wasm| Write::new(Table::Code, name, Some(wasm)));
        self.commit(
            [Write::new(Table::Handlers, name, Some(json(&record)?))]
                .into_iter()
                .chain(code)
                .collect(),
        )
        .await
    }

    pub async fn delete_handler(&self, name: &str) -> Result<(), Rejection> {
        self.commit(vec![
            Write::new(Table::Handlers, name, None),
            Write::new(Table::Code, name, None),
        ])
        .await
    }

    async fn set(
        &self,
        table: Table,
        key: &str,
        record: Option<&impl Serialize>,
    ) -> Result<(), Rejection> {
        let writes = vec![Write::new(table, key, record.map(json).transpose()?)];
        if record.is_some() {
            self.commit(writes).await
        } else {
            self.commit_revocation(writes).await
        }
    }

    fn read<T: DeserializeOwned>(&self, table: Table) -> Result<BTreeMap<String, T>> {
        let parse =
            |(key, value): (String, Vec<u8>)| parse(&key, &value).map(|record| (key, record));
        self.read_unrevoked(table)?.into_iter().map(parse).collect()
    }

    pub(super) fn unseal_approvals(&self, all: Vec<(String, Vec<u8>)>) -> Result<Vec<Record>> {
        let unseal = |(id, sealed): (String, Vec<u8>)| {
            parse(&id, &self.vault.unseal(&purpose::approval(&id), &sealed)?)
        };
        all.into_iter().map(unseal).collect()
    }

    pub(super) fn unseal_keys(&self, id: &str, record: &ContainerRecord) -> Result<Keys> {
        parse(id, &self.vault.unseal(&purpose::keys(id), record.keys.as_bytes())?)
    }

    pub(super) fn restore(
        &self,
        names: SavedNames,
        id: String,
        record: ContainerRecord,
    ) -> Result<StoredContainer> {
        let keys = self.unseal_keys(&id, &record)?;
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
            job: record.job.map(Arc::new),
        };
        Ok(StoredContainer {
            id,
            identity,
            version: record.version,
            settings,
            names,
            restrictions: Restrictions::default(),
        })
    }

    fn seal_secret(&self, owner: &str, name: &str, secret: &Secret) -> SecretRecord {
        let value = secret
            .spec
            .value
            .as_ref()
            .map(|value| self.vault.seal(&purpose::secret(owner, name), value.as_bytes()));
        SecretRecord {
            revision: secret.revision.clone(),
            spec: SecretSpec { value, ..secret.spec.clone() },
        }
    }

    pub(super) fn unseal_secrets(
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

pub(super) fn parse<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    serde_json::from_slice(value)
        .with_context(|| format!("the record of {key} is damaged; restore a backup"))
}

pub(super) fn json(record: &impl Serialize) -> Result<Bytes, Rejection> {
    serde_json::to_vec(record)
        .map(Bytes::from)
        .map_err(|error| Rejection::Unwritable(error.to_string()))
}
