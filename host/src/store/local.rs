//! What only a state in SQLite has: its control file, its health, and a clean stop.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::consistency::FILES;
use super::control::{CONTROL_FILE, ControlFile};
use super::sqlite_file::SqliteFile;
use super::{State, Table, Write};
use crate::gateway::Rejection;

/// In the control file, the flag of a record that could not be removed. Containers have the others.
pub(super) const REVOKED: u8 = 0x80;
const REVOCABLE: [Table; 3] = [Table::Tokens, Table::Secrets, Table::Approvals];
/// With less room than this, a disk counts as full.
const LEAST_FREE_BYTES: u64 = 1 << 20;

pub(super) struct Local {
    pub directory: PathBuf,
    /// In the order of [`FILES`].
    pub files: [Arc<SqliteFile>; 3],
    pub control: Arc<ControlFile>,
}

impl State {
    /// Fails if it cannot be written now. It blocks.
    pub fn check_health(&self) -> Result<()> {
        let Some(Local { directory, files, .. }) = &self.local else { return Ok(()) };
        let disk = rustix::fs::statvfs(directory).context("the state's directory")?;
        ensure!(
            disk.f_blocks == 0 || disk.f_bavail * disk.f_frsize >= LEAST_FREE_BYTES,
            "the state's disk is full"
        );
        files.iter().try_for_each(|file| file.check_writable())
    }

    /// Leaves databases that open without their write-ahead logs and the control file. Nothing can use the state
    /// afterwards. It blocks.
    pub fn close(&self) -> Result<()> {
        let Some(local) = &self.local else { return Ok(()) };
        self.remove_revoked()?;
        local.files.iter().zip(FILES).try_for_each(|(file, name)| file.close().context(name))
    }

    /// Makes sure that so many containers can be locked down on a full disk. It blocks, but seldom for long.
    pub fn reserve_lockdowns(&self, containers: usize) -> Result<(), Rejection> {
        let reserved = self.local.iter().try_for_each(|local| local.control.reserve(containers));
        reserved.map_err(|error| Rejection::Unwritable(format!("{CONTROL_FILE}: {error}")))
    }

    /// Stores a container's restrictions at once, without the databases. Says whether there is a file for that.
    /// It blocks for one sync.
    pub fn note_restrictions(&self, incarnation: &str, flags: u8) -> Result<bool, Rejection> {
        let Some(local) = &self.local else { return Ok(false) };
        let noted = local.control.set_flags(incarnation, flags);
        noted
            .map(|()| true)
            .map_err(|error| Rejection::Unwritable(format!("{CONTROL_FILE}: {error}")))
    }

    pub fn noted_restrictions(&self, incarnation: &str) -> u8 {
        self.local.as_ref().map_or(0, |local| local.control.flags(incarnation))
    }

    /// Commits `writes`, of which the last takes access away. If that fails, its record is marked as revoked in
    /// the control file, and so is gone for every later start.
    pub(super) async fn commit_revocation(&self, writes: Vec<Write>) -> Result<(), Rejection> {
        let last = writes.last().map(|write| (write.table, write.key.clone()));
        let committed = self.commit(writes).await;
        if let (Err(_), Some(local), Some((table, key))) = (&committed, &self.local, last)
            && let Ok(Some(value)) = self.get(table, &key).await
            && local.control.set_flags(&revocation_key(&key, &value), REVOKED).is_ok()
        {
            return Ok(());
        }
        committed
    }

    /// The records of a table, without those that are marked as revoked.
    pub(super) fn read_unrevoked(&self, table: Table) -> Result<Vec<(String, Vec<u8>)>> {
        let mut records = self.store.read(table)?;
        records.retain(|(key, value)| !self.is_revoked(table, key, value));
        Ok(records)
    }

    pub(super) fn remove_revoked(&self) -> Result<()> {
        let Some(Local { control, .. }) = &self.local else { return Ok(()) };
        let marks = control.keys_with(REVOKED);
        for table in REVOCABLE.into_iter().filter(|_| !marks.is_empty()) {
            let revoked = self
                .store
                .read(table)?
                .into_iter()
                .filter(|(key, value)| self.is_revoked(table, key, value));
            self.store.commit(
                &revoked.map(|(key, _)| Write::new(table, &key, None)).collect::<Vec<_>>(),
            )?;
        }
        Ok(marks.iter().try_for_each(|key| control.set_flags(key, 0))?)
    }

    fn is_revoked(&self, table: Table, key: &str, value: &[u8]) -> bool {
        REVOCABLE.contains(&table)
            && self.noted_restrictions(&revocation_key(key, value)) & REVOKED != 0
    }
}

/// Of the value too, so that a new record of the same name is not taken for the revoked one.
fn revocation_key(key: &str, value: &[u8]) -> String {
    format!("{:.24}", crate::crypto::sha256([key.as_bytes(), value].concat()))
}
