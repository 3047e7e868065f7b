//! One SQLite file of a state. Each commit is stamped with a serial number that is also recorded in the control file,
//! so the next startup can detect lost commits. If another program changes the file, this process stops using it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Transaction, ffi};

use super::control::{CONTROL_FILE, CommitProgress, ControlFile};
use crate::error::check_format;

/// The migration that gives a file its [`Stamp`].
macro_rules! add_stamp {
    () => {
        "CREATE TABLE stamp (run INTEGER NOT NULL, serial INTEGER NOT NULL, is_closed INTEGER NOT NULL);
        INSERT INTO stamp VALUES (0, 0, 0);"
    };
}
pub(crate) use add_stamp;

/// Identifies a file's last commit. It is all zeros for a new file or an older format.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp {
    pub run: i64,
    pub serial: i64,
    /// Whether this was the final commit of a clean shutdown.
    pub is_closed: bool,
}

/// The released formats of a file. A format's version is SQLite's `user_version`.
#[derive(Clone, Copy)]
pub(crate) struct Formats {
    /// The version that the first migration creates.
    pub first: usize,
    /// Each later migration upgrades to the next version. A released migration never changes.
    pub migrations: &'static [&'static str],
}

pub(crate) struct SqliteFile {
    /// Empty for a temporary file.
    path: PathBuf,
    inner: Mutex<Inner>,
    /// The control file, and this file's index in it. Commits are stamped once this is set.
    control: OnceLock<(Arc<ControlFile>, usize)>,
    was_changed_outside: AtomicBool,
    is_corrupt: AtomicBool,
}

struct Inner {
    connection: Connection,
    progress: CommitProgress,
    /// The serial that must be checkpointed promptly. Until then, a copy of the main file would look cleanly closed.
    checkpoint_due: i64,
    /// The inode, length and modification time of the file and its write-ahead log, after this process last wrote them.
    on_disk: [Option<(u64, u64, SystemTime)>; 2],
    has_failed: bool,
}

impl Formats {
    fn newest(self) -> usize {
        self.first + self.migrations.len() - 1
    }

    /// The migrations that a file of this `version` needs. A new file has version 0.
    pub fn after(self, version: usize) -> Result<&'static [&'static str]> {
        check_format(version, self.newest())?;
        ensure!(
            version == 0 || version >= self.first,
            "it has format {version}, which was never released; use a new state directory"
        );
        Ok(&self.migrations[(version + 1).saturating_sub(self.first)..])
    }
}

impl SqliteFile {
    /// Opens the file for durable writes, and migrates it to the newest format.
    pub fn open(path: &Path, formats: Formats) -> Result<Self> {
        Self::migrate(path, connect(path)?, formats)
    }

    /// Like [`open`](Self::open), for a `connection` on which the caller has registered SQL functions for the
    /// migrations.
    pub fn migrate(path: &Path, mut connection: Connection, formats: Formats) -> Result<Self> {
        let migrations = formats.after(version(&connection)?)?;
        // With `secure_delete` a secret's old ciphertext does not linger in free pages.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON",
        )?;
        if !migrations.is_empty() {
            let transaction = connection.transaction()?;
            migrations.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
            transaction.pragma_update(None, "user_version", formats.newest() as i64)?;
            transaction.commit()?;
        }
        let Stamp { run, serial, is_closed } = Stamp::of(&connection)?;
        let inner = Inner {
            connection,
            progress: CommitProgress { run, serial, checkpointed: 0 },
            checkpoint_due: if is_closed { serial + 1 } else { 0 },
            on_disk: on_disk(path),
            has_failed: false,
        };
        Ok(Self {
            path: path.to_owned(),
            inner: inner.into(),
            control: OnceLock::new(),
            was_changed_outside: false.into(),
            is_corrupt: false.into(),
        })
    }

    pub fn progress(&self) -> CommitProgress {
        self.inner.lock().progress
    }

    pub fn attach(&self, control: &Arc<ControlFile>, index: usize) {
        self.control.get_or_init(|| (control.clone(), index));
    }

    /// Runs statements as part of opening the file. It blocks.
    pub fn configure(&self, sql: &str) -> Result<()> {
        self.change(|inner| Ok(inner.connection.execute_batch(sql)?))
    }

    /// Runs `work` on a blocking thread. It runs to completion even if the caller is cancelled.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.clone();
        tokio::task::spawn_blocking(move || work(&file)).await?
    }

    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.blocking(|file| {
            let inner = file.inner.lock();
            file.check_unchanged(Some(&inner))?;
            work(&inner.connection).inspect_err(|error| file.record_corruption(error))
        })
        .await
    }

    /// Checks for outside changes before a read on another connection. Skips the check during a write, which has just
    /// done it.
    pub fn check_readable(&self) -> Result<()> {
        self.check_unchanged(self.inner.try_lock().as_deref())
    }

    /// Fails if a write would fail. If the last write failed, this tries an empty one.
    pub async fn check_writable(self: &Arc<Self>) -> Result<()> {
        let has_failed = self.inner.try_lock().is_some_and(|inner| inner.has_failed);
        self.blocking(Self::check_readable).await?;
        ensure!(
            !self.is_corrupt.load(Relaxed),
            "{} is corrupt; stop the server, and run `outbound state restore` or `recover`",
            self.name()
        );
        if has_failed { self.write(|_| Ok(())).await.context(self.name()) } else { Ok(()) }
    }

    /// Runs `work` in a durable transaction, which is rolled back if `work` fails.
    pub async fn write<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.blocking(|file| {
            file.change(|inner| {
                let done = file.commit(inner, false, work);
                inner.has_failed = done.as_ref().is_err_and(|error| {
                    error.is::<rusqlite::Error>() || error.is::<std::io::Error>()
                });
                done
            })
        })
        .await
    }

    /// Runs statements whose effects may be lost in a crash.
    pub async fn write_unstamped<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.blocking(|file| file.change(|inner| work(&inner.connection))).await
    }

    /// Like [`write_unstamped`](Self::write_unstamped), for one statement. Returns the number of changed rows.
    pub async fn execute_unstamped(
        self: &Arc<Self>,
        sql: String,
        values: impl rusqlite::Params + Send + 'static,
    ) -> Result<usize> {
        self.write_unstamped(move |connection| Ok(connection.execute(&sql, values)?)).await
    }

    /// Checkpoints the entire write-ahead log into the file, and truncates the log.
    pub async fn flush(self: &Arc<Self>) -> Result<()> {
        self.blocking(|file| file.change(|inner| inner.checkpoint("TRUNCATE"))).await
    }

    /// Stamps the file as cleanly closed and checkpoints it. The mutex stays locked, so any later use blocks until the
    /// process exits.
    pub async fn close(self: &Arc<Self>) -> Result<()> {
        self.blocking(|file| {
            let mut inner = file.inner.lock();
            file.check_unchanged(Some(&inner))?;
            file.commit(&mut inner, true, |_| Ok(()))?;
            inner.checkpoint("TRUNCATE")?;
            file.record_progress(&inner);
            std::mem::forget(inner);
            Ok(())
        })
        .await
    }

    fn change<T>(&self, work: impl FnOnce(&mut Inner) -> Result<T>) -> Result<T> {
        let inner = &mut *self.inner.lock();
        self.check_unchanged(Some(inner))?;
        let done = work(inner).inspect_err(|error| self.record_corruption(error));
        let (mut now, CommitProgress { serial, checkpointed, .. }) =
            (on_disk(&self.path), inner.progress);
        // If SQLite has checkpointed automatically, a second checkpoint is quick and reports whether the first was
        // complete.
        if checkpointed < serial
            && (now[0] != inner.on_disk[0]
                || (checkpointed + 1..=serial).contains(&inner.checkpoint_due))
        {
            let _ = inner.checkpoint("PASSIVE");
            now = on_disk(&self.path);
        }
        inner.on_disk = now;
        self.record_progress(inner);
        done
    }

    fn commit<T>(
        &self,
        inner: &mut Inner,
        is_closed: bool,
        work: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let (transaction, mut progress) = (inner.connection.transaction()?, inner.progress);
        let done = work(&transaction)?;
        if let Some((control, _)) = self.control.get() {
            control.ensure_written().context(CONTROL_FILE)?;
            (progress.run, progress.serial) = (control.run, progress.serial + 1);
            let sql = "UPDATE stamp SET run = ?, serial = ?, is_closed = ?";
            transaction.prepare_cached(sql)?.execute((progress.run, progress.serial, is_closed))?;
        }
        transaction.commit()?;
        inner.progress = progress;
        Ok(done)
    }

    /// Ignores failures, because the commit has succeeded and the control file is allowed to lag.
    fn record_progress(&self, inner: &Inner) {
        if let Some((control, index)) = self.control.get() {
            let _ = control.set_progress(*index, inner.progress);
        }
    }

    fn check_unchanged(&self, inner: Option<&Inner>) -> Result<()> {
        if inner.is_some_and(|inner| inner.on_disk != on_disk(&self.path)) {
            self.was_changed_outside.store(true, Relaxed);
        }
        ensure!(
            !self.was_changed_outside.load(Relaxed),
            "{} was removed or changed by another program; restart the server",
            self.name()
        );
        Ok(())
    }

    fn record_corruption(&self, error: &anyhow::Error) {
        self.is_corrupt.fetch_or(is_corrupt(error), Relaxed);
    }

    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

pub(crate) fn is_corrupt(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code)
        == Some(rusqlite::ErrorCode::DatabaseCorrupt)
}

impl Inner {
    fn checkpoint(&mut self, mode: &str) -> Result<()> {
        let is_complete = |row: &rusqlite::Row| {
            Ok(row.get::<_, i64>(0)? == 0 && row.get::<_, i64>(1)? == row.get::<_, i64>(2)?)
        };
        // A reader, such as a backup, can prevent a complete checkpoint.
        if self.connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], is_complete)? {
            self.progress.checkpointed = self.progress.serial;
        }
        Ok(())
    }
}

impl Stamp {
    pub fn of(connection: &Connection) -> rusqlite::Result<Self> {
        if !connection.table_exists(None, "stamp")? {
            return Ok(Self::default());
        }
        connection.query_row("SELECT run, serial, is_closed FROM stamp", [], |row| {
            Ok(Self { run: row.get(0)?, serial: row.get(1)?, is_closed: row.get(2)? })
        })
    }
}

/// Opens a connection that changes nothing on disk unless it runs a write, not even when it is closed.
pub(crate) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let with_vfs = |vfs: &str| {
        let connection = Connection::open_with_flags_and_vfs(path, OpenFlags::default(), vfs)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // Without this, SQLite plans a statement again for each set of parameters.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        version(&connection).map(|_| connection)
    };
    with_vfs("unix").or_else(|error| {
        match error.sqlite_error().map(|error| error.extended_code.get()) {
            // A full disk has no space for the `-shm` file. `unix-excl` needs none, but locks out other processes.
            Some(ffi::SQLITE_IOERR_SHMSIZE | ffi::SQLITE_IOERR_SHMOPEN) => with_vfs("unix-excl"),
            _ => Err(error),
        }
    })
}

/// Opens a read-only connection that ignores the write-ahead log and modifies no file.
pub(crate) fn connect_without_wal(path: &Path) -> rusqlite::Result<Connection> {
    let uri = format!(
        "file:{}?immutable=1",
        percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC)
    );
    Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)
}

pub(crate) fn version(connection: &Connection) -> rusqlite::Result<usize> {
    connection
        .pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))
        .map(|version| version as usize)
}

pub(crate) fn wal_path(path: &Path) -> PathBuf {
    path.with_extension("db-wal")
}

/// Uses mtime rather than ctime, because a `chmod` or a backup by root changes ctime.
fn on_disk(path: &Path) -> [Option<(u64, u64, SystemTime)>; 2] {
    [path, &wal_path(path)].map(|path| {
        let found = path.metadata().ok()?;
        Some((found.ino(), found.len(), found.modified().ok()?))
    })
}
