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
use super::postgres::{Address, Database};
use super::sqlite::Sqlite;
use super::values::{SqliteValues, VALUES_FILE};
use super::{State, Store, Table, Vault, Write};

pub const DATABASE_FILE: &str = "state.db";
/// In the directory of a fleet's host, so that no empty state is made there by mistake.
pub const FLEET_FILE: &str = "fleet";
pub const KEY_VARIABLE: &str = "OUTBOUND_KEY";
/// An entry of `meta` that is sealed with the key, to tell a wrong one from damage.
pub(super) const KEY_CHECK: &str = "key-check";
/// An entry of `meta` in a state that has been moved into PostgreSQL.
pub(super) const MOVED: &str = "moved";

#[derive(Debug, thiserror::Error)]
#[error("another host is using it; stop that one, or choose another --state-dir")]
pub struct InUse;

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
    let (path, given) = (directory.join(DATABASE_FILE), read_key(key_file)?);
    let check = |meta: Vec<(String, Vec<u8>)>| match (
        meta.iter().find(|(key, _)| key == KEY_CHECK),
        &given,
    ) {
        _ if !may_be_moved && meta.iter().any(|(key, _)| key == MOVED) => {
            Err(anyhow!("it has been moved into PostgreSQL; give --database-url"))
        }
        (None, _) => Ok(false),
        (Some((_, sealed)), Some((vault, _))) if vault.unseal(KEY_CHECK, sealed).is_ok() => {
            Ok(true)
        }
        (Some(_), Some((_, source))) => Err(wrong_key(source)),
        (Some(_), None) => Err(anyhow!(
            "its key is missing; set {KEY_VARIABLE}, or restore {}",
            key_file.display()
        )),
    };
    check(Sqlite::peek(&path).context(DATABASE_FILE)?)?;

    let store = Sqlite::open(&path).context(DATABASE_FILE)?;
    let has_key = check(store.read(Table::Meta)?)?;
    let vault = match given {
        Some((vault, _)) => vault,
        None => make_key(key_file)?,
    };
    if !has_key {
        store.commit(&[Write::new(
            Table::Meta,
            KEY_CHECK,
            Some(vault.seal(KEY_CHECK, b"").into()),
        )])?;
    }
    store.flush()?;
    let archive =
        Arc::new(SqliteArchive::open(&directory.join(ARCHIVE_FILE)).context(ARCHIVE_FILE)?);
    let values = Arc::new(SqliteValues::open(&directory.join(VALUES_FILE)).context(VALUES_FILE)?);
    Ok(State { store: Arc::new(store), archive, values, database: None, vault })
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
    let opened = Database::open(address, lease, vault.seal(KEY_CHECK, b"").as_bytes());
    let (database, check) = opened.map_err(with_mend).context(place.clone())?;
    vault.unseal(KEY_CHECK, &check).map_err(|_| wrong_key(&source)).context(place)?;
    let (store, archive, values) = (database.clone(), database.clone(), database.clone());
    Ok(State { store, archive, values, database: Some(database), vault })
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
