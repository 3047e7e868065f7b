//! Operations that apply only to a SQLite state: the control file, health checks and clean shutdown.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::State;
use crate::error::WriteError;
use crate::restrictions::Restrictions;
use crate::sqlite::FILES;
use crate::sqlite::control::{CONTROL_FILE, ControlFile};
use crate::sqlite::file::SqliteFile;
use crate::tables::{Store, Table, Write};

/// The control file's flag for a revoked record that could not be deleted. The other bits are container restrictions.
pub(crate) const REVOKED: u8 = 0x80;
const REVOCABLE: [Table; 3] = [Table::Tokens, Table::Secrets, Table::Approvals];
/// A disk with less free space than this counts as full.
const MIN_FREE_BYTES: u64 = 1 << 20;

pub(crate) struct LocalFiles {
    pub directory: PathBuf,
    /// In the order of [`FILES`].
    pub files: [Arc<SqliteFile>; 3],
    pub control: Arc<ControlFile>,
}

impl State {
    /// Fails if the state cannot be written now.
    pub async fn check_health(&self) -> Result<()> {
        let Some(LocalFiles { directory, files, .. }) = &self.local else { return Ok(()) };
        let directory = directory.clone();
        let disk = tokio::task::spawn_blocking(move || rustix::fs::statvfs(directory)).await?;
        let disk = disk.context("the state's directory")?;
        ensure!(
            disk.f_blocks == 0 || disk.f_bavail * disk.f_frsize >= MIN_FREE_BYTES,
            "the state's disk is full"
        );
        for file in files {
            file.check_writable().await?;
        }
        Ok(())
    }

    /// Closes the databases so that they can be opened without their write-ahead logs and the control file. The state
    /// cannot be used afterwards.
    pub async fn close(&self) -> Result<()> {
        let Some(local) = &self.local else { return Ok(()) };
        self.remove_revoked().await?;
        for (file, name) in local.files.iter().zip(FILES) {
            file.close().await.context(name)?;
        }
        Ok(())
    }

    /// Reserves space so that this many containers can be locked down on a full disk. It blocks, but rarely for long.
    pub fn reserve_lockdowns(&self, containers: usize) -> Result<(), WriteError> {
        let reserved = self.local.iter().try_for_each(|local| local.control.reserve(containers));
        reserved.map_err(|error| WriteError::Unwritable(format!("{CONTROL_FILE}: {error}")))
    }

    /// Stores a container's restrictions in the control file, bypassing the databases. Returns false if the state has
    /// no control file. It blocks for one sync.
    pub fn set_control_flags(&self, incarnation: &str, flags: u8) -> Result<bool, WriteError> {
        let Some(local) = &self.local else { return Ok(false) };
        let written = local.control.set_flags(incarnation, flags);
        written
            .map(|()| true)
            .map_err(|error| WriteError::Unwritable(format!("{CONTROL_FILE}: {error}")))
    }

    pub fn control_flags(&self, incarnation: &str) -> u8 {
        self.local.as_ref().map_or(0, |local| local.control.flags(incarnation))
    }

    /// Commits `writes`, the last of which revokes access. If the commit fails, marks that record as revoked in the
    /// control file instead, so that every later startup ignores it.
    pub(crate) async fn commit_revocation(&self, writes: Vec<Write>) -> Result<(), WriteError> {
        let last = writes.last().map(|write| (write.table, write.key.clone()));
        let committed = self.commit(writes).await;
        if let (Err(_), Some(local), Some((table, key))) = (&committed, &self.local, last)
            && let Ok(Some(value)) = self.store.get(table, &key).await
            && local.control.set_flags(&revocation_key(&key, &value), REVOKED).is_ok()
        {
            return Ok(());
        }
        committed
    }

    /// The records of a table, without those that are marked as revoked.
    pub(crate) async fn read_unrevoked(&self, table: Table) -> Result<Vec<(String, Vec<u8>)>> {
        let mut records = self.store.read(table).await?;
        records.retain(|(key, value)| !self.is_revoked(table, key, value));
        Ok(records)
    }

    pub(crate) async fn remove_revoked(&self) -> Result<()> {
        let Some(LocalFiles { control, .. }) = &self.local else { return Ok(()) };
        let marks = control.keys_with(REVOKED);
        for table in REVOCABLE.into_iter().filter(|_| !marks.is_empty()) {
            let revoked = self
                .store
                .read(table)
                .await?
                .into_iter()
                .filter(|(key, value)| self.is_revoked(table, key, value));
            self.store
                .commit(revoked.map(|(key, _)| Write::new(table, &key, None)).collect())
                .await?;
        }
        Ok(marks.iter().try_for_each(|key| control.set_flags(key, 0))?)
    }

    /// Adds to a container's restrictions, in a state that no server is using.
    pub(super) async fn restrict(&self, incarnation: &str, added: Restrictions) -> Result<()> {
        self.store.commit(vec![restriction_write(&*self.store, incarnation, added).await?]).await
    }

    fn is_revoked(&self, table: Table, key: &str, value: &[u8]) -> bool {
        REVOCABLE.contains(&table) && self.control_flags(&revocation_key(key, value)) & REVOKED != 0
    }
}

/// Hashes the value too, so that a new record with the same name is not mistaken for the revoked one.
fn revocation_key(key: &str, value: &[u8]) -> String {
    format!("{:.24}", outbound_common::crypto::sha256([key.as_bytes(), value].concat()))
}

/// The write that adds to a container's stored restrictions.
pub(super) async fn restriction_write(
    store: &dyn Store,
    incarnation: &str,
    added: Restrictions,
) -> Result<Write> {
    let old = Restrictions::parse(store.get(Table::Restrictions, incarnation).await?.as_deref())?;
    Ok(Write::new(Table::Restrictions, incarnation, (old | added).to_record()))
}
