//! Backs a state in SQLite up, restores it, and recovers one that has lost something.
//!
//! A backup is a tar file of the state's own files.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::consistency::{FILES, Fault, Findings, length};
use super::control::{CONTROL_FILE, Contents};
use super::open::{
    DATABASE_FILE, INPUTS_DIRECTORY, KEY_CHECK, KEY_FILE, Loss, WEBHOOK_SECRET_FILE, open_checked,
    read_key_file,
};
use super::records::{Outline, parse};
use super::sqlite::{Sqlite, read_table};
use super::sqlite_file::{connect, log_of};
use super::{State, Table, Write};
use crate::container::Restrictions;

/// What a backup has besides the databases and the control file, if the directory has it.
const EXTRAS: [&str; 3] = [KEY_FILE, WEBHOOK_SECRET_FILE, INPUTS_DIRECTORY];

pub struct Repaired {
    pub containers: usize,
    pub loss: Loss,
    pub tokens: Tokens,
    /// The directory that the replaced files were moved to, if there were any.
    pub replaced: Option<PathBuf>,
}

/// What has become of the tokens.
#[derive(Clone, Copy)]
pub enum Tokens {
    Current,
    /// Some may have been revoked since the backup.
    AsInBackup,
    AllRevoked,
}

/// A server may be using the state. Says whether the backup has the key.
pub fn backup(directory: &Path, file: &Path) -> Result<bool> {
    ensure!(
        file.symlink_metadata().is_err(),
        "{} already exists; choose another name",
        file.display()
    );
    let parent = std::path::absolute(file)?.with_file_name(".");
    let copies = tempfile::tempdir_in(&parent)
        .with_context(|| format!("cannot write {}", file.display()))?;
    // First, so that it is ahead of no database. `state.db` is last, so that it has no container whose history
    // and values have been erased.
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
    Findings::of(copies.path())?.check()?;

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
    let meta = Sqlite::peek(&copies.path().join(DATABASE_FILE))?;
    let check = meta.iter().find(|(key, _)| key == KEY_CHECK);
    let key = read_key_file(&directory.join(KEY_FILE)).ok().flatten();
    Ok(key
        .zip(check)
        .is_some_and(|((vault, _), (_, sealed))| vault.unseal(KEY_CHECK, sealed).is_ok()))
}

/// The directory must be locked. Without a `key_file`, the key is the backup's or else the directory's.
pub fn restore(
    directory: &Path,
    file: &Path,
    key_file: Option<&Path>,
    is_current: bool,
) -> Result<Repaired> {
    let unpacked = tempfile::tempdir_in(directory)?;
    let (unpacked, source) = (unpacked.path(), File::open(file).context("it cannot be read")?);
    tar::Archive::new(source).unpack(unpacked).map_err(|error| match error.kind() {
        std::io::ErrorKind::StorageFull => anyhow::Error::from(error),
        _ => anyhow::anyhow!("it is cut short, or is not a file from `outbound state backup`"),
    })?;
    ensure!(unpacked.join(DATABASE_FILE).exists(), "it is not a file from `outbound state backup`");
    let (found, old) = (Findings::of(unpacked)?, Contents::read(directory)?);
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
    let state = open_checked(unpacked, &key_file, found.control, loss)?;
    let containers = state.load()?.containers;
    for incarnation in containers.iter().map(|stored| &stored.identity.incarnation) {
        if let Some((_, flags)) = old.flags().find(|(key, _)| key == incarnation) {
            state.restrict(incarnation, flags)?;
        }
    }
    let is_older = old.header.is_some_and(|header| header.files[0].serial >= found.serials[0]);
    // A file that cannot be read is a usual reason for a restore.
    let kept = is_older.then(|| kept_from(directory, &state).ok()).flatten();
    kept.iter().try_for_each(|writes| state.store.commit(writes))?;
    let tokens =
        if kept.is_some() || loss == Loss::Nothing { Tokens::Current } else { Tokens::AsInBackup };
    state.audit_command("state.restore", json!({"gap": loss != Loss::Nothing}))?;
    state.close()?;

    let extras = EXTRAS.into_iter().filter(|name| unpacked.join(name).exists());
    let others: Vec<_> = extras.chain([CONTROL_FILE]).collect();
    let databases = FILES.iter().flat_map(|name| with_logs(&directory.join(name)));
    let old_files = databases.chain(others.iter().map(|name| directory.join(name)));
    let replaced = set_aside(directory, old_files)?;
    FILES
        .iter()
        .chain(&others)
        .try_for_each(|name| fs::rename(unpacked.join(name), directory.join(name)))?;
    File::open(directory)?.sync_all()?;
    Ok(Repaired { containers: containers.len(), loss, tokens, replaced })
}

/// What a restore must not undo, if `directory` has a later copy of the same state: the revocation of a token, and
/// the synthetic addresses that running containers hold. A container that was deleted comes back locked down.
fn kept_from(directory: &Path, restored: &State) -> Result<Vec<Write>> {
    ensure!(length(&directory.join(DATABASE_FILE)) > 0, "it is missing");
    let later = connect(&directory.join(DATABASE_FILE))?;
    let read = |table| read_table(&later, table).map(HashMap::<String, Vec<u8>>::from_iter);
    let check = read(Table::Meta)?.remove(KEY_CHECK);
    ensure!(check == restored.store.get(Table::Meta, KEY_CHECK)?, "it is another state");
    let (tokens, mut names) = (read(Table::Tokens)?, read(Table::Names)?);
    let living = read(Table::Containers)?
        .into_iter()
        .map(|(id, record)| Ok(parse::<Outline>(&id, &record)?.incarnation));
    let living: HashSet<_> = living.collect::<Result<_>>()?;
    let mut writes = Vec::new();
    for (id, record) in restored.store.read(Table::Containers)? {
        let incarnation = parse::<Outline>(&id, &record)?.incarnation;
        if !living.contains(&incarnation) {
            writes.push(Write::new(
                Table::Restrictions,
                &incarnation,
                Restrictions::LOCKED.to_record(),
            ));
        } else if let Some(names) = names.remove(&id) {
            writes.push(Write::new(Table::Names, &id, Some(names.into())));
        }
    }
    let revoked = restored.store.read(Table::Tokens)?.into_iter();
    let revoked = revoked.filter(|(name, token)| tokens.get(name) != Some(token));
    Ok(revoked.map(|(name, _)| Write::new(Table::Tokens, &name, None)).chain(writes).collect())
}

/// Takes the files as they are, and replaces those that cannot be read by empty ones. The directory must be locked.
pub fn recover(directory: &Path, key_file: &Path) -> Result<Repaired> {
    let found = Findings::of_all_pages(directory)?;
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
        Some(Fault::Missing | Fault::Damaged(_)) => with_logs(&directory.join(name)).to_vec(),
        Some(Fault::OlderThanLog) => vec![log_of(&directory.join(name))],
        _ => Vec::new(),
    });
    let replaced = set_aside(directory, unusable)?;
    let state = open_checked(directory, key_file, found.control, loss)?;
    let containers = state.load()?.containers.len();
    let mut tokens = Tokens::Current;
    // Which of them have been revoked is not known, and one of those could unlock the containers.
    if found.faults[0].is_some() {
        let all = state.store.read(Table::Tokens)?;
        let writes: Vec<_> =
            all.iter().map(|(name, _)| Write::new(Table::Tokens, name, None)).collect();
        state.store.commit(&writes)?;
        tokens = Tokens::AllRevoked;
    }
    if loss != Loss::Nothing {
        state.audit_command("state.recover", json!({"locked": loss == Loss::Anything}))?;
    }
    state.close()?;
    Ok(Repaired { containers, loss, tokens, replaced })
}

fn with_logs(path: &Path) -> [PathBuf; 3] {
    [path.to_owned(), log_of(path), path.with_extension("db-shm")]
}

/// Moves those of `paths` that exist into a new subdirectory.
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
