//! Seals all of a state with another key.

use std::path::Path;

use anyhow::{Context, Result};

use super::open::{make_key, read_key_file};
use super::records::{ContainerRecord, SHARED, SecretRecord, purpose};
use super::{State, Table, Write};

impl State {
    /// In one transaction. `key_file` is made unless it is there.
    pub fn rotate_key(self, key_file: &Path) -> Result<()> {
        let new = match read_key_file(key_file)? {
            Some((vault, _)) => vault,
            None => make_key(key_file)?,
        };
        let reseal = |purpose: &str, sealed: &[u8]| {
            self.vault.unseal(purpose, sealed).map(|plain| new.seal(purpose, &plain))
        };
        let reseal_secret = |owner: &str, name: &str, record: &mut SecretRecord| -> Result<()> {
            if let Some(value) = &mut record.spec.value {
                *value = reseal(&purpose::secret(owner, name), value.as_bytes())?;
            }
            Ok(())
        };
        let anew = |table: Table, key: &str, old: &[u8]| -> Result<Vec<u8>> {
            Ok(match table {
                Table::Containers => {
                    let mut record: ContainerRecord = serde_json::from_slice(old)?;
                    record.keys = reseal(&purpose::keys(key), record.keys.as_bytes())?;
                    for (name, secret) in &mut record.secrets {
                        reseal_secret(key, name, secret)?;
                    }
                    serde_json::to_vec(&record)?
                }
                Table::Secrets => {
                    let mut record = serde_json::from_slice(old)?;
                    reseal_secret(SHARED, key, &mut record)?;
                    serde_json::to_vec(&record)?
                }
                Table::Approvals => reseal(&purpose::approval(key), old)?.into(),
                _ => reseal(key, old)?.into(),
            })
        };
        let mut writes = Vec::new();
        for table in [Table::Meta, Table::Containers, Table::Secrets, Table::Approvals] {
            for (key, old) in self.store.read(table)? {
                let value =
                    anew(table, &key, &old).with_context(|| format!("the record of {key}"))?;
                writes.push(Write { table, key, value: Some(value.into()) });
            }
        }
        self.store.commit(&writes)?;
        self.store.flush()
    }
}
