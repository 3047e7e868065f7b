//! Opens a state. A state that fails the checks is left unchanged.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use outbound_common::paths::DATABASE_FILE;
use outbound_policy::config::decode_text;

use super::State;
use super::local::{LocalFiles, restriction_write};
use crate::cipher::Cipher;
use crate::postgres::{Database, DatabaseAddress};
use crate::records::{ContainerMetadata, KEY_CHECK, MOVED, VALUES_KEY, parse};
use crate::restrictions::Restrictions;
use crate::sqlite::consistency::ConsistencyReport;
use crate::sqlite::control::{ControlContents, ControlFile};
use crate::sqlite::{ARCHIVE_FILE, SqliteArchive, SqliteStore, SqliteValues, VALUES_FILE};
use crate::tables::{Store, Table, Write};

pub const KEY_VARIABLE: &str = "OUTBOUND_KEY";

#[derive(Debug, thiserror::Error)]
#[error("a running server is using it; stop that server, or choose another --state-dir")]
pub struct StateInUse;

/// The data that a restored or recovered state may have lost.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    Nothing,
    /// A gap is recorded in each container's history. Approvals are deleted, because they may have been used.
    History,
    /// As for `History`, and every container is also locked down.
    Anything,
}

/// Locks a state directory against other servers, until the returned file is dropped.
pub fn lock(directory: &Path) -> Result<File> {
    let lock = File::open(directory)?;
    lock.try_lock().map_err(|_| StateInUse)?;
    Ok(lock)
}

/// Whether the directory has a state that has not been moved into PostgreSQL.
pub fn has_unmoved_state(directory: &Path) -> Result<bool> {
    let meta = SqliteStore::peek(&directory.join(DATABASE_FILE)).context(DATABASE_FILE)?;
    Ok(!meta.is_empty() && !meta.iter().any(|(key, _)| key == MOVED))
}

/// The directory must be [locked](lock). The key comes from the environment, or else from `key_file`, which is created
/// for a new state.
pub async fn open(directory: &Path, key_file: &Path) -> Result<State> {
    open_sqlite(directory, key_file, false).await
}

/// Opens the state even if it is marked as moved, so that an interrupted move can be repeated.
pub async fn open_to_move(directory: &Path, key_file: &Path) -> Result<State> {
    open_sqlite(directory, key_file, true).await
}

async fn open_sqlite(directory: &Path, key_file: &Path, may_be_moved: bool) -> Result<State> {
    check_key(directory, key_file, may_be_moved)?;
    let found = ConsistencyReport::of(directory)?;
    found.check()?;
    open_checked(directory, key_file, found.control, Loss::Nothing).await
}

/// Checks that the key matches the state, without modifying any file.
pub(crate) fn check_key(directory: &Path, key_file: &Path, may_be_moved: bool) -> Result<()> {
    let meta = SqliteStore::peek(&directory.join(DATABASE_FILE)).context(DATABASE_FILE)?;
    if !may_be_moved && meta.iter().any(|(key, _)| key == MOVED) {
        bail!("it has been moved into PostgreSQL; give --database-url");
    }
    key_for(
        meta.iter().find(|(key, _)| key == KEY_CHECK).map(|(_, encrypted)| &**encrypted),
        key_file,
    )
    .map(drop)
}

/// `check` is the state's [`KEY_CHECK`] entry. Returns `None` if the state is new and no key is given.
fn key_for(check: Option<&[u8]>, key_file: &Path) -> Result<Option<Cipher>> {
    match (check, read_key(key_file)?) {
        (Some(encrypted), Some((cipher, source)))
            if cipher.decrypt_base64(KEY_CHECK, encrypted).is_err() =>
        {
            Err(wrong_key(&source))
        }
        (Some(_), None) => {
            bail!("its key is missing; set {KEY_VARIABLE}, or restore {}", key_file.display())
        }
        (_, given) => Ok(given.map(|(cipher, _)| cipher)),
    }
}

/// Opens the files without checking their consistency. `loss` is recorded before the control file accepts the files, so
/// a crash cannot skip it.
pub(crate) async fn open_checked(
    directory: &Path,
    key_file: &Path,
    control: ControlContents,
    loss: Loss,
) -> Result<State> {
    let store = SqliteStore::open(&directory.join(DATABASE_FILE)).context(DATABASE_FILE)?;
    let cipher = match key_for(store.get(Table::Meta, KEY_CHECK).await?.as_deref(), key_file)? {
        Some(cipher) => cipher,
        None => make_key(key_file)?,
    };
    for (key, plain) in [(KEY_CHECK, String::new()), (VALUES_KEY, Cipher::new_key())] {
        if store.get(Table::Meta, key).await?.is_none() {
            let encrypted = cipher.encrypt_base64(key, plain.as_bytes());
            store.commit(vec![Write::new(Table::Meta, key, Some(encrypted.into()))]).await?;
        }
    }
    let values_cipher = cipher
        .decrypt_key(VALUES_KEY, &store.get(Table::Meta, VALUES_KEY).await?.unwrap_or_default())?;
    let archive =
        Arc::new(SqliteArchive::open(&directory.join(ARCHIVE_FILE)).context(ARCHIVE_FILE)?);
    let values = Arc::new(
        SqliteValues::open(&directory.join(VALUES_FILE), values_cipher).context(VALUES_FILE)?,
    );
    if loss != Loss::Nothing {
        archive.mark_gap().await?;
        let approvals = store.read(Table::Approvals).await?;
        let mut writes: Vec<_> =
            approvals.iter().map(|(id, _)| Write::new(Table::Approvals, id, None)).collect();
        for (id, record) in
            store.read(Table::Containers).await?.into_iter().filter(|_| loss == Loss::Anything)
        {
            let incarnation = parse::<ContainerMetadata>(&id, &record)?.incarnation;
            writes.push(restriction_write(&store, &incarnation, Restrictions::LOCKED).await?);
        }
        store.commit(writes).await?;
    }

    // The server must be able to start on a full disk, so errors are ignored from here on.
    let files = [store.0.clone(), archive.file.clone(), values.file.clone()];
    for file in &files {
        let _ = file.flush().await;
    }
    let control = Arc::new(ControlFile::new(
        directory,
        control,
        files.each_ref().map(|file| file.progress()),
    ));
    files.iter().enumerate().for_each(|(index, file)| file.attach(&control, index));
    let _ = control.ensure_written();
    let local = Some(LocalFiles { directory: directory.to_owned(), files, control });
    let state = State { store: Arc::new(store), archive, values, database: None, local, cipher };
    let _ = state.remove_revoked().await;
    Ok(state)
}

/// Opens a fleet's state. This never creates the key, because each server would create a different one.
pub async fn open_shared(url: &str, key_file: &Path, lease: Duration) -> Result<State> {
    let address = DatabaseAddress::parse(url).context("--database-url")?;
    let Some((cipher, source)) = read_key(key_file)? else {
        bail!(
            "every server of a fleet needs the same key, in {KEY_VARIABLE} or {}; for a new fleet, make one with `head -c 32 /dev/urandom | base64`",
            key_file.display()
        )
    };
    let context = format!("cannot use the database at {address}");
    let database =
        Database::open(address, lease, &cipher).await.map_err(with_fix).context(context.clone())?;
    let database = database.ok_or_else(|| wrong_key(&source)).context(context)?;
    let (store, archive, values) = (database.clone(), database.clone(), database.clone());
    Ok(State { store, archive, values, database: Some(database), local: None, cipher })
}

fn with_fix(error: anyhow::Error) -> anyhow::Error {
    let fix = match error.to_string() {
        why if why.contains("UnknownIssuer") => {
            "add sslrootcert=FILE to the URL, with the certificate of the database's CA"
        }
        why if why.contains("does not support TLS") => {
            "enable TLS in PostgreSQL, or add sslmode=disable to the URL"
        }
        why if why.contains("password missing") => "put the password in the URL, or in PGPASSWORD",
        _ => return error,
    };
    anyhow!("{error}; {fix}")
}

fn wrong_key(source: &str) -> anyhow::Error {
    anyhow!(
        "the key in {source} is not the one that the state was encrypted with; use the original key"
    )
}

/// A key, and where it came from.
type Key = (Cipher, String);

fn read_key(file: &Path) -> Result<Option<Key>> {
    match std::env::var_os(KEY_VARIABLE) {
        Some(key) => parse_key(key.as_encoded_bytes(), KEY_VARIABLE.to_owned()).map(Some),
        None => read_key_file(file),
    }
}

pub(crate) fn read_key_file(file: &Path) -> Result<Option<Key>> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", file.display()))?,
    };
    parse_key(&bytes, file.display().to_string()).map(Some)
}

fn parse_key(bytes: &[u8], source: String) -> Result<Key> {
    let cipher = decode_text(bytes).ok().and_then(|text| Cipher::new(&text));
    let cipher = cipher.with_context(|| format!("the key in {source} is not 32 bytes in base64; make one with `head -c 32 /dev/urandom | base64`"))?;
    Ok((cipher, source))
}

/// Creates a key file, atomically and durably, before anything is encrypted with the key.
pub(crate) fn make_key(file: &Path) -> Result<Cipher> {
    let (key, partial) = (Cipher::new_key(), file.with_added_extension("new"));
    let write = || -> io::Result<()> {
        let mut written =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        writeln!(written, "{key}")?;
        written.sync_all()?;
        fs::rename(&partial, file)?;
        File::open(std::path::absolute(file)?.parent().unwrap_or(Path::new("/")))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", file.display()))?;
    Cipher::new(&key).context("the new key is not usable")
}
