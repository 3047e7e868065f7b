//! Backs up and restores a SQLite state, and recovers a state that has lost data.
//!
//! A backup is a tar archive of the state's files.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use outbound_common::paths::{DATABASE_FILE, INPUTS_DIRECTORY, KEY_FILE, WEBHOOK_SECRET_FILE};
use serde_json::{Value, json};

use super::State;
use super::open::{Loss, open_checked, read_key_file};
use crate::records::{ContainerMetadata, KEY_CHECK, parse};
use crate::restrictions::Restrictions;
use crate::sqlite::consistency::{ConsistencyReport, Fault, length};
use crate::sqlite::control::{CONTROL_FILE, ControlContents};
use crate::sqlite::file::{connect, wal_path};
use crate::sqlite::{FILES, SqliteStore, read_table};
use crate::tables::{Table, Write};

/// The files that a backup includes, if they exist, besides the databases and the control file.
const EXTRAS: [&str; 3] = [KEY_FILE, WEBHOOK_SECRET_FILE, INPUTS_DIRECTORY];

/// A callback that adds a line with an action and its details to a state's audit log.
pub trait AuditFn: AsyncFnOnce(&State, &str, Value) -> Result<()> {}

impl<F: AsyncFnOnce(&State, &str, Value) -> Result<()>> AuditFn for F {}

pub struct RepairReport {
    pub containers: usize,
    pub loss: Loss,
    pub tokens: TokenStatus,
    /// The directory that the replaced files were moved to, if there were any.
    pub replaced: Option<PathBuf>,
}

/// The status of the API tokens after a restore or a recovery.
#[derive(Clone, Copy)]
pub enum TokenStatus {
    Current,
    /// The tokens are those of the backup, and may include tokens that were revoked later.
    AsInBackup,
    AllRevoked,
}

/// Safe to call while a server is using the state. Returns whether the backup includes the key.
pub fn backup(directory: &Path, file: &Path) -> Result<bool> {
    ensure!(
        file.symlink_metadata().is_err(),
        "{} already exists; choose another name",
        file.display()
    );
    let parent = std::path::absolute(file)?.with_file_name(".");
    let copies = tempfile::tempdir_in(&parent)
        .with_context(|| format!("cannot write {}", file.display()))?;
    // The control file is copied first, so that it is not ahead of any database. `state.db` is copied last, so that it
    // contains no container whose history and values have been erased.
    if directory.join(CONTROL_FILE).exists() {
        fs::copy(directory.join(CONTROL_FILE), copies.path().join(CONTROL_FILE))
            .context(CONTROL_FILE)?;
    }
    for name in FILES.into_iter().rev().filter(|name| length(&directory.join(name)) > 0) {
        let copy = copies.path().join(name);
        let copying = |source: rusqlite::Connection| {
            source.execute("VACUUM INTO CAST(? AS TEXT)", [copy.as_os_str().as_encoded_bytes()])
        };
        connect(&directory.join(name)).and_then(copying).context(name)?;
    }
    ConsistencyReport::of(copies.path())?.check()?;

    let mut archive = tar::Builder::new(tempfile::NamedTempFile::new_in(&parent)?);
    archive.follow_symlinks(false);
    for name in FILES.into_iter().chain([CONTROL_FILE]).chain(EXTRAS) {
        match if EXTRAS.contains(&name) { directory } else { copies.path() }.join(name) {
            path if path.is_dir() => archive.append_dir_all(name, path.canonicalize()?),
            path if path.exists() => archive.append_file(name, &mut File::open(path)?),
            _ => Ok(()),
        }
        .context(name)?;
    }
    let written = archive.into_inner()?;
    written.as_file().sync_all()?;
    written.persist_noclobber(file)?;
    File::open(parent)?.sync_all()?;
    let meta = SqliteStore::peek(&copies.path().join(DATABASE_FILE))?;
    let check = meta.iter().find(|(key, _)| key == KEY_CHECK);
    let key = read_key_file(&directory.join(KEY_FILE)).ok().flatten();
    Ok(key.zip(check).is_some_and(|((cipher, _), (_, encrypted))| {
        cipher.decrypt_base64(KEY_CHECK, encrypted).is_ok()
    }))
}

/// The directory must be locked. Without a `key_file`, this uses the backup's key, or else the directory's key.
pub async fn restore(
    directory: &Path,
    file: &Path,
    key_file: Option<&Path>,
    is_current: bool,
    audit: impl AuditFn,
) -> Result<RepairReport> {
    let unpacked = tempfile::tempdir_in(directory)?;
    let (unpacked, source) = (unpacked.path(), File::open(file).context("it cannot be read")?);
    tar::Archive::new(source).unpack(unpacked).map_err(|error| match error.kind() {
        std::io::ErrorKind::StorageFull => anyhow::Error::from(error),
        _ => anyhow::anyhow!("it is truncated, or is not a file from `outbound state backup`"),
    })?;
    ensure!(unpacked.join(DATABASE_FILE).exists(), "it is not a file from `outbound state backup`");
    let (found, old) = (ConsistencyReport::of(unpacked)?, ControlContents::read(directory)?);
    found.check()?;

    let is_behind = match &old.header {
        Some(header) => {
            header.files.iter().zip(found.serials).any(|(old, serial)| old.serial != serial)
        }
        None => FILES.iter().any(|name| directory.join(name).exists()),
    };
    let loss =
        if !is_current && (is_behind || !found.is_closed) { Loss::History } else { Loss::Nothing };
    let own_key = [unpacked, directory]
        .into_iter()
        .map(|place| place.join(KEY_FILE))
        .find(|path| path.exists());
    let key_file =
        key_file.map(Path::to_owned).or(own_key).unwrap_or_else(|| directory.join(KEY_FILE));
    let state = open_checked(unpacked, &key_file, found.control, loss).await?;
    let containers = state.load().await?.containers;
    for incarnation in containers.iter().map(|stored| &stored.record.incarnation) {
        if let Some((_, flags)) = old.flags().find(|(key, _)| key == incarnation) {
            state.restrict(incarnation, Restrictions(flags)).await?;
        }
    }
    let is_older = old.header.is_some_and(|header| header.files[0].serial >= found.serials[0]);
    // Errors are ignored, because an unreadable file is a common reason for a restore.
    let kept = if is_older { writes_to_preserve(directory, &state).await.ok() } else { None };
    let tokens = if kept.is_some() || loss == Loss::Nothing {
        TokenStatus::Current
    } else {
        TokenStatus::AsInBackup
    };
    if let Some(writes) = kept {
        state.store.commit(writes).await?;
    }
    audit(&state, "state.restore", json!({"gap": loss != Loss::Nothing})).await?;
    state.close().await?;

    let extras = EXTRAS.into_iter().filter(|name| unpacked.join(name).exists());
    let others: Vec<_> = extras.chain([CONTROL_FILE]).collect();
    let databases = FILES.iter().flat_map(|name| with_wal_files(&directory.join(name)));
    let old_files = databases.chain(others.iter().map(|name| directory.join(name)));
    let replaced = set_aside(directory, old_files)?;
    FILES
        .iter()
        .chain(&others)
        .try_for_each(|name| fs::rename(unpacked.join(name), directory.join(name)))?;
    File::open(directory)?.sync_all()?;
    Ok(RepairReport { containers: containers.len(), loss, tokens, replaced })
}

/// If `directory` has a newer copy of the same state, returns the writes that preserve what a restore must not undo:
/// token revocations, and the synthetic addresses that running containers use. A deleted container is restored locked
/// down.
async fn writes_to_preserve(directory: &Path, restored: &State) -> Result<Vec<Write>> {
    ensure!(length(&directory.join(DATABASE_FILE)) > 0, "it is missing");
    let later = connect(&directory.join(DATABASE_FILE))?;
    let read = |table| read_table(&later, table).map(HashMap::<String, Vec<u8>>::from_iter);
    let check = read(Table::Meta)?.remove(KEY_CHECK);
    ensure!(check == restored.store.get(Table::Meta, KEY_CHECK).await?, "it is another state");
    let (tokens, mut names) = (read(Table::Tokens)?, read(Table::Names)?);
    let existing = read(Table::Containers)?
        .into_iter()
        .map(|(id, record)| Ok(parse::<ContainerMetadata>(&id, &record)?.incarnation));
    let existing: HashSet<_> = existing.collect::<Result<_>>()?;
    let mut writes = Vec::new();
    for (id, record) in restored.store.read(Table::Containers).await? {
        let incarnation = parse::<ContainerMetadata>(&id, &record)?.incarnation;
        if !existing.contains(&incarnation) {
            writes.push(Write::new(
                Table::Restrictions,
                &incarnation,
                Restrictions::LOCKED.to_record(),
            ));
        } else if let Some(names) = names.remove(&id) {
            writes.push(Write::new(Table::Names, &id, Some(names.into())));
        }
    }
    let revoked = restored.store.read(Table::Tokens).await?.into_iter();
    let revoked = revoked.filter(|(name, token)| tokens.get(name) != Some(token));
    Ok(revoked.map(|(name, _)| Write::new(Table::Tokens, &name, None)).chain(writes).collect())
}

/// Accepts the files as they are, and replaces unreadable ones with empty ones. The directory must be locked.
pub async fn recover(
    directory: &Path,
    key_file: &Path,
    audit: impl AuditFn,
) -> Result<RepairReport> {
    let found = ConsistencyReport::of_all_pages(directory)?;
    if !found.is_recoverable() {
        found.check()?;
    }
    super::open::check_key(directory, key_file, false)?;
    let loss = match &found.faults {
        [None, None, None] => Loss::Nothing,
        [None, _, None] => Loss::History,
        _ => Loss::Anything,
    };
    let unusable = FILES.iter().zip(&found.faults).flat_map(|(name, fault)| match fault {
        Some(Fault::Missing | Fault::Corrupt(_)) => with_wal_files(&directory.join(name)).to_vec(),
        Some(Fault::OlderThanWal) => vec![wal_path(&directory.join(name))],
        _ => Vec::new(),
    });
    let replaced = set_aside(directory, unusable)?;
    let state = open_checked(directory, key_file, found.control, loss).await?;
    let containers = state.load().await?.containers.len();
    let mut tokens = TokenStatus::Current;
    // Revocations may have been lost, and a revoked token could unlock the containers, so all tokens are revoked.
    if found.faults[0].is_some() {
        let all = state.store.read(Table::Tokens).await?;
        let writes: Vec<_> =
            all.iter().map(|(name, _)| Write::new(Table::Tokens, name, None)).collect();
        state.store.commit(writes).await?;
        tokens = TokenStatus::AllRevoked;
    }
    if loss != Loss::Nothing {
        audit(&state, "state.recover", json!({"locked": loss == Loss::Anything})).await?;
    }
    state.close().await?;
    Ok(RepairReport { containers, loss, tokens, replaced })
}

fn with_wal_files(path: &Path) -> [PathBuf; 3] {
    [path.to_owned(), wal_path(path), path.with_extension("db-shm")]
}

/// Moves the `paths` that exist into a new subdirectory.
fn set_aside(directory: &Path, paths: impl Iterator<Item = PathBuf>) -> Result<Option<PathBuf>> {
    let paths: Vec<_> = paths.filter(|path| path.symlink_metadata().is_ok()).collect();
    if paths.is_empty() {
        return Ok(None);
    }
    let aside = tempfile::TempDir::with_prefix_in("replaced-", directory)?.keep();
    for path in paths {
        fs::rename(&path, aside.join(path.file_name().unwrap_or_default()))?;
    }
    Ok(Some(aside))
}
