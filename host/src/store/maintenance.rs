//! Work on all of a state that no host is using.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;

use super::open::{MOVED, make_key, read_key_file};
use super::postgres::{Standing, wait};
use super::records::{ContainerRecord, SHARED, SecretRecord, json, purpose};
use super::{Fence, State, Table, Write};
use crate::history::{AdminChange, Clock, History, Journal, Keeping};

impl State {
    /// Seals it with another key, in one transaction. `key_file` is made unless it is there.
    pub fn rotate_key(&self, key_file: &Path) -> Result<()> {
        self.alone(|| {
            self.reseal(key_file)?;
            self.audit_command("state.rotate-key", serde_json::Value::Null)
        })?;
        self.close()
    }

    /// Adds a line to the audit log for the command that is running.
    pub(super) fn audit_command(&self, action: &str, details: serde_json::Value) -> Result<()> {
        let clock = self
            .database
            .as_ref()
            .map(|database| wait(database.clock()))
            .transpose()?
            .map(Clock::shared);
        let journal =
            Journal::start(Keeping::Lasting(self.archive.clone()), &Default::default(), clock)?;
        journal.audit(AdminChange {
            by: &AdminChange::this_user(),
            action,
            details,
            ..AdminChange::default()
        });
        Ok(wait(journal.close_as_found())?)
    }

    /// Moves this state, of `directory`, into the empty one of a fleet. Returns how many containers it had.
    pub fn move_to(&self, fleet: &Self, directory: &Path) -> Result<usize> {
        let database = fleet.database.as_ref().context("that is not a database")?;
        let stored = self.load()?;
        // As a start does, so that each log says by itself what a crash may have lost.
        let mut config = outbound_policy::Config::default();
        (config.history.keep_entries, config.history.keep_denials) = (NonZeroU32::MAX, u32::MAX);

        let journal = Journal::start(Keeping::Lasting(self.archive.clone()), &config, None)?;
        let living: HashSet<_> =
            stored.containers.iter().map(|stored| &*stored.identity.incarnation).collect();
        for container in &stored.containers {
            let incarnation = &container.identity.incarnation;
            History::restore(&journal, &container.id, incarnation)?;
            self.restrict(incarnation, self.noted_restrictions(incarnation))?;
        }
        History::erase_all_but(&journal, &living)?;
        self.values.keep_only(&|container| living.contains(container))?;
        journal.audit(AdminChange {
            by: &AdminChange::this_user(),
            action: "state.move",
            ..AdminChange::default()
        });
        let (audit, audit_bytes) = wait(journal.hand_over())?;

        let mut writes = Vec::new();
        for table in Table::ALL.into_iter().filter(|table| *table != Table::Approvals) {
            let write = |(key, value): (String, Vec<u8>)| {
                Write::new(table, &key, Some(value.into())).behind(Fence::New)
            };
            writes.extend(self.store.read(table)?.into_iter().map(write));
        }
        for mut record in
            stored.approvals.into_iter().filter(|record| living.contains(&*record.incarnation))
        {
            if record.boot == journal.clock.boot {
                Clock::SHARED_BOOT.clone_into(&mut record.boot);
            }
            let sealed = self.vault.seal(&purpose::approval(&record.shown.id), &json(&record)?);
            let write = Write::new(Table::Approvals, &record.shown.id, Some(sealed.into()));
            writes.push(write.behind(Fence::Container(record.shown.container)));
        }
        writes.retain(|write| match write.table {
            Table::Meta => write.key != MOVED,
            Table::Restrictions => living.contains(&*write.key),
            _ => true,
        });
        // First, or after an interruption what is spent in one could be spent again in the other.
        let mark = || {
            self.store.commit(&[Write::new(Table::Meta, MOVED, Some(Bytes::new()))])?;
            self.store.flush()
        };
        let standing = Standing { audit, audit_bytes, clock_ms: journal.clock.now_ms() };
        fleet.alone(|| wait(database.take_in(&writes, directory, standing, mark)))?;
        Ok(stored.containers.len())
    }

    fn alone(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some(database) = &self.database else { return work() };
        wait(database.join_alone())?;
        let done = work();
        // Otherwise its lease runs out.
        let _ = wait(database.leave());
        done
    }

    fn reseal(&self, key_file: &Path) -> Result<()> {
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
                Table::Results => reseal(&purpose::result(key), old)?.into(),
                _ => reseal(key, old)?.into(),
            })
        };
        let mut writes = Vec::new();
        for table in
            [Table::Meta, Table::Containers, Table::Secrets, Table::Approvals, Table::Results]
        {
            for (key, old) in self.store.read(table)? {
                let value =
                    anew(table, &key, &old).with_context(|| format!("the record of {key}"))?;
                writes.push(Write::new(table, &key, Some(value.into())));
            }
        }
        self.store.commit(&writes)?;
        self.store.flush()
    }
}
