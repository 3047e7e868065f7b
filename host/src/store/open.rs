//! Opens a state, or refuses it and leaves it as it was.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use outbound_policy::config::decode_text;

use super::archive::{ARCHIVE_FILE, SqliteArchive};
use super::consistency::Findings;
use super::control::{Contents, ControlFile};
use super::local::Local;
use super::postgres::{Address, Database};
use super::records::{Outline, parse};
use super::sqlite::Sqlite;
use super::values::{SqliteValues, VALUES_FILE};
use super::{State, Store, Table, Vault, Write};
use crate::container::Restrictions;

pub const DATABASE_FILE: &str = "state.db";
/// In the directory of a fleet's host, so that no empty state is made there by mistake.
pub const FLEET_FILE: &str = "fleet";
/// In the directory, unless another is named.
pub const KEY_FILE: &str = "key";
/// Where tenants have the inputs of their jobs, unless another place is configured.
pub const INPUTS_DIRECTORY: &str = "inputs";
/// What signs the approval webhook, unless another file is configured.
pub const WEBHOOK_SECRET_FILE: &str = "webhook-secret";
pub const KEY_VARIABLE: &str = "OUTBOUND_KEY";
/// An entry of `meta` that is sealed with the key, to tell a wrong one from damage.
pub(super) const KEY_CHECK: &str = "key-check";
/// An entry of `meta`: the key of handlers' values, sealed. A rotation seals only this anew, and not the values.
pub(super) const VALUES_KEY: &str = "values-key";
/// An entry of `meta` in a state that has been moved into PostgreSQL.
pub(super) const MOVED: &str = "moved";

#[derive(Debug, thiserror::Error)]
#[error("another host is using it; stop that one, or choose another --state-dir")]
pub struct InUse;

/// What a state that is restored or recovered may have lost.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    Nothing,
    /// Each container's history gets a gap. Approvals are dropped, as they may have been spent.
    History,
    /// Each container is locked down as well.
    Anything,
}

/// Keeps other hosts away from a state directory, until it is dropped.
pub fn lock(directory: &Path) -> Result<File> {
    let lock = File::open(directory)?;
    lock.try_lock().map_err(|_| InUse)?;
    Ok(lock)
}

/// Whether a host has used the directory, alone or in a fleet.
pub fn is_a_hosts(directory: &Path) -> bool {
    [DATABASE_FILE, FLEET_FILE].iter().any(|name| directory.join(name).exists())
}

/// Whether the directory has a state that has not been moved.
pub fn is_live(directory: &Path) -> Result<bool> {
    let meta = Sqlite::peek(&directory.join(DATABASE_FILE)).context(DATABASE_FILE)?;
    Ok(!meta.is_empty() && !meta.iter().any(|(key, _)| key == MOVED))
}

/// The directory must be [locked](lock). `key_file` is used unless the environment has the key, and is made
/// for a state that is new.
pub fn open(directory: &Path, key_file: &Path) -> Result<State> {
    open_sqlite(directory, key_file, false)
}

/// Even if a move has begun, so that one which was interrupted can be repeated.
pub fn open_to_move(directory: &Path, key_file: &Path) -> Result<State> {
    open_sqlite(directory, key_file, true)
}

fn open_sqlite(directory: &Path, key_file: &Path, may_be_moved: bool) -> Result<State> {
    check_key(directory, key_file, may_be_moved)?;
    let found = Findings::of(directory)?;
    found.check()?;
    open_checked(directory, key_file, found.control, Loss::Nothing)
}

/// Without touching any file.
pub(super) fn check_key(directory: &Path, key_file: &Path, may_be_moved: bool) -> Result<()> {
    let meta = Sqlite::peek(&directory.join(DATABASE_FILE)).context(DATABASE_FILE)?;
    if !may_be_moved && meta.iter().any(|(key, _)| key == MOVED) {
        bail!("it has been moved into PostgreSQL; give --database-url");
    }
    key_for(meta.iter().find(|(key, _)| key == KEY_CHECK).map(|(_, sealed)| &**sealed), key_file)
        .map(drop)
}

/// `check` is the state's [`KEY_CHECK`]. None if the state is new and no key is given.
fn key_for(check: Option<&[u8]>, key_file: &Path) -> Result<Option<Vault>> {
    match (check, read_key(key_file)?) {
        (Some(sealed), Some((vault, source))) if vault.unseal(KEY_CHECK, sealed).is_err() => {
            Err(wrong_key(&source))
        }
        (Some(_), None) => {
            bail!("its key is missing; set {KEY_VARIABLE}, or restore {}", key_file.display())
        }
        (_, given) => Ok(given.map(|(vault, _)| vault)),
    }
}

/// Opens the files as they are. `loss` is recorded before the control file accepts them, so no crash skips it.
pub(super) fn open_checked(
    directory: &Path,
    key_file: &Path,
    control: Contents,
    loss: Loss,
) -> Result<State> {
    let store = Sqlite::open(&directory.join(DATABASE_FILE)).context(DATABASE_FILE)?;
    let vault = match key_for(store.get(Table::Meta, KEY_CHECK)?.as_deref(), key_file)? {
        Some(vault) => vault,
        None => make_key(key_file)?,
    };
    for (key, plain) in [(KEY_CHECK, String::new()), (VALUES_KEY, Vault::new_key())] {
        if store.get(Table::Meta, key)?.is_none() {
            store.commit(&[Write::new(
                Table::Meta,
                key,
                Some(vault.seal(key, plain.as_bytes()).into()),
            )])?;
        }
    }
    let values_key =
        vault.unseal_key(VALUES_KEY, &store.get(Table::Meta, VALUES_KEY)?.unwrap_or_default())?;
    let archive =
        Arc::new(SqliteArchive::open(&directory.join(ARCHIVE_FILE)).context(ARCHIVE_FILE)?);
    let values = Arc::new(
        SqliteValues::open(&directory.join(VALUES_FILE), values_key).context(VALUES_FILE)?,
    );
    if loss != Loss::Nothing {
        archive.mark_gap()?;
        let approvals = store.read(Table::Approvals)?;
        let mut writes: Vec<_> =
            approvals.iter().map(|(id, _)| Write::new(Table::Approvals, id, None)).collect();
        for (id, record) in
            store.read(Table::Containers)?.into_iter().filter(|_| loss == Loss::Anything)
        {
            let incarnation = parse::<Outline>(&id, &record)?.incarnation;
            let old =
                Restrictions::parse(store.get(Table::Restrictions, &incarnation)?.as_deref())?;
            writes.push(Write::new(
                Table::Restrictions,
                &incarnation,
                (old | Restrictions::LOCKED).to_record(),
            ));
        }
        store.commit(&writes)?;
    }

    // The server must start on a full disk too, so what follows may fail.
    let files = [store.0.clone(), archive.file.clone(), values.file.clone()];
    files.iter().for_each(|file| _ = file.flush());
    let control = Arc::new(ControlFile::new(
        directory,
        control,
        files.each_ref().map(|file| file.progress()),
    ));
    files.iter().enumerate().for_each(|(index, file)| file.attach(&control, index));
    let _ = control.ensure_written();
    let local = Some(Local { directory: directory.to_owned(), files, control });
    let state = State { store: Arc::new(store), archive, values, database: None, local, vault };
    let _ = state.remove_revoked();
    Ok(state)
}

/// That of a fleet. Its key is never made here, as each host would make another.
pub fn open_shared(url: &str, key_file: &Path, lease: Duration) -> Result<State> {
    let address = Address::parse(url).context("--database-url")?;
    let Some((vault, source)) = read_key(key_file)? else {
        bail!(
            "every host of a fleet needs the same key, in {KEY_VARIABLE} or {}; for a new fleet, make one with `head -c 32 /dev/urandom | base64`",
            key_file.display()
        )
    };
    let place = format!("cannot use the database at {address}");
    let database =
        Database::open(address, lease, &vault).map_err(with_mend).context(place.clone())?;
    let database = database.ok_or_else(|| wrong_key(&source)).context(place)?;
    let (store, archive, values) = (database.clone(), database.clone(), database.clone());
    Ok(State { store, archive, values, database: Some(database), local: None, vault })
}

fn with_mend(error: anyhow::Error) -> anyhow::Error {
    let mend = match error.to_string() {
        why if why.contains("UnknownIssuer") => {
            "name the file of its authority with sslrootcert=FILE in the URL"
        }
        why if why.contains("does not support TLS") => {
            "turn that on, or add sslmode=disable to the URL"
        }
        why if why.contains("password missing") => "put it in the URL, or in PGPASSWORD",
        _ => return error,
    };
    anyhow!("{error}; {mend}")
}

fn wrong_key(source: &str) -> anyhow::Error {
    anyhow!("the key in {source} is not the one that it was made with; give that one")
}

/// A key, and where it came from.
type Key = (Vault, String);

fn read_key(file: &Path) -> Result<Option<Key>> {
    match std::env::var_os(KEY_VARIABLE) {
        Some(key) => parse_key(key.as_encoded_bytes(), KEY_VARIABLE.to_owned()).map(Some),
        None => read_key_file(file),
    }
}

pub(super) fn read_key_file(file: &Path) -> Result<Option<Key>> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", file.display()))?,
    };
    parse_key(&bytes, file.display().to_string()).map(Some)
}

fn parse_key(bytes: &[u8], source: String) -> Result<Key> {
    let vault = decode_text(bytes).ok().and_then(|text| Vault::new(&text));
    let vault = vault.with_context(|| format!("the key in {source} is not 32 bytes in base64; make one with `head -c 32 /dev/urandom | base64`"))?;
    Ok((vault, source))
}

/// The file is whole and on disk before anything is sealed with it.
pub(super) fn make_key(file: &Path) -> Result<Vault> {
    let (key, partial) = (Vault::new_key(), file.with_added_extension("new"));
    let write = || -> io::Result<()> {
        let mut written =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        writeln!(written, "{key}")?;
        written.sync_all()?;
        fs::rename(&partial, file)?;
        File::open(std::path::absolute(file)?.parent().unwrap_or(Path::new("/")))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", file.display()))?;
    Vault::new(&key).context("the new key is not usable")
}
