//! The records that only a host of a fleet reads, unsealed.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::open::KEY_CHECK;
use super::postgres::{Database, Listed};
use super::records::{SHARED, parse};
use super::{Outline, State, StoredContainer, StoredHandler, Table};
use crate::approvals::Record;
use crate::container::Restrictions;
use crate::gateway::Token;
use crate::secrets::Secret;

/// Shared records as they are now. One without a value has been deleted.
#[derive(Default)]
pub struct Changes {
    pub generation: i64,
    pub secrets: BTreeMap<String, Option<Arc<Secret>>>,
    pub tokens: BTreeMap<String, Option<Token>>,
    /// Without `wasm` where that has stayed as it was.
    pub handlers: BTreeMap<String, Option<StoredHandler>>,
}

impl State {
    /// Those that this host has not applied, or all.
    pub async fn changes(&self, is_whole: bool) -> Result<Changes> {
        let (generation, records) = self.shared()?.changes(is_whole).await?;
        let (mut changes, mut code) =
            (Changes { generation, ..Changes::default() }, BTreeMap::new());
        for record in records {
            let (key, value) = (record.key, record.value);
            match Table::ALL.into_iter().find(|table| table.name() == record.kind) {
                Some(Table::Secrets) => {
                    let sealed =
                        value.map(|value| parse(&key, &value).map(|sealed| (key.clone(), sealed)));
                    let mut secret =
                        self.unseal_secrets(SHARED, sealed.into_iter().collect::<Result<_>>()?)?;
                    changes.secrets.insert(key.clone(), secret.remove(&key));
                }
                Some(Table::Tokens) => {
                    drop(changes.tokens.insert(key.clone(), parse_any(&key, value)?))
                }
                Some(Table::Handlers) => {
                    drop(changes.handlers.insert(key.clone(), parse_any(&key, value)?))
                }
                Some(Table::Code) => code.extend(value.map(|wasm| (key, wasm))),
                Some(Table::Meta) if key == KEY_CHECK => {
                    let opened = self.vault.unseal(KEY_CHECK, &value.unwrap_or_default());
                    opened.context(
                        "the key of the state has been rotated; restart this host with the new one",
                    )?;
                }
                _ => {}
            }
        }
        for (name, handler) in &mut changes.handlers {
            handler
                .iter_mut()
                .for_each(|handler| handler.wasm = code.remove(name).unwrap_or_default());
        }
        Ok(changes)
    }

    /// Makes a container this host's. None if there is no such one, or it is another's.
    pub async fn claim(&self, id: &str) -> Result<Option<(StoredContainer, Vec<Record>)>> {
        let Some(claimed) = self.shared()?.claim(id).await? else { return Ok(None) };
        let names = parse_any(id, claimed.names)?.unwrap_or_default();
        let container = self.restore(names, id.to_owned(), parse(id, &claimed.record)?)?;
        let container = StoredContainer {
            restrictions: Restrictions::parse(claimed.restrictions.as_deref())?,
            ..container
        };
        Ok(Some((container, self.unseal_approvals(claimed.approvals)?)))
    }

    pub fn proxy_password(&self, listed: &Listed) -> Result<String> {
        Ok(self.unseal_keys(&listed.id, &parse(&listed.id, &listed.record)?)?.proxy_password)
    }

    /// The next few of the fleet's, in order of ID.
    pub async fn approvals(&self, after: &str, container: Option<&str>) -> Result<Vec<Record>> {
        self.unseal_approvals(self.shared()?.approvals(after, container).await?)
    }

    /// For another host. It may hold a secret's value.
    pub fn seal_message(&self, purpose: &str, message: &impl Serialize) -> Result<Vec<u8>> {
        Ok(self.vault.seal(purpose, &serde_json::to_vec(message)?).into())
    }

    pub fn unseal_message<T: DeserializeOwned>(&self, purpose: &str, sealed: &[u8]) -> Result<T> {
        let message = serde_json::from_slice(&self.vault.unseal(purpose, sealed)?).ok();
        message.context("another host has sent what this release cannot read")
    }

    fn shared(&self) -> Result<&Database> {
        self.database.as_deref().context("this host is not one of a fleet")
    }
}

impl Listed {
    pub fn outline(&self) -> Result<Outline> {
        parse(&self.id, &self.record)
    }

    pub fn restrictions(&self) -> Result<Restrictions> {
        Restrictions::parse(self.restrictions.as_deref())
    }
}

fn parse_any<T: DeserializeOwned>(key: &str, value: Option<Vec<u8>>) -> Result<Option<T>> {
    value.map(|value| parse(key, &value)).transpose()
}
