//! Opens a state directory, or refuses it and leaves it as it was.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use outbound_policy::config::decode_text;

use super::archive::{ARCHIVE_FILE, SqliteArchive};
use super::sqlite::Sqlite;
use super::values::{SqliteValues, VALUES_FILE};
use super::{State, Store, Table, Vault, Write};

pub const DATABASE_FILE: &str = "state.db";
pub const KEY_VARIABLE: &str = "OUTBOUND_KEY";
/// An entry of `meta` that is sealed with the key, to tell a wrong one from damage.
const KEY_CHECK: &str = "key-check";

/// `key_file` is used unless the environment has the key, and is made for a state that is new.
pub fn open(directory: &Path, key_file: &Path) -> Result<State> {
    let lock = File::open(directory)?;
    if lock.try_lock().is_err() {
        bail!("another host is using it; stop that one, or choose another --state-dir");
    }
    let (path, given) = (directory.join(DATABASE_FILE), read_key(key_file)?);
    let check = |meta: Vec<(String, Vec<u8>)>| match (
        meta.iter().find(|(key, _)| key == KEY_CHECK),
        &given,
    ) {
        (None, _) => Ok(false),
        (Some((_, sealed)), Some((vault, _))) if vault.unseal(KEY_CHECK, sealed).is_ok() => {
            Ok(true)
        }
        (Some(_), Some((_, source))) => {
            Err(anyhow!("the key in {source} is not the one that it was made with; give that one"))
        }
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
        store.commit(&[Write {
            table: Table::Meta,
            key: KEY_CHECK.into(),
            value: Some(vault.seal(KEY_CHECK, b"").into()),
        }])?;
    }
    store.flush()?;
    let archive =
        Arc::new(SqliteArchive::open(&directory.join(ARCHIVE_FILE)).context(ARCHIVE_FILE)?);
    let values = Arc::new(SqliteValues::open(&directory.join(VALUES_FILE)).context(VALUES_FILE)?);
    Ok(State { store: Arc::new(store), archive, values, vault, _lock: lock })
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
