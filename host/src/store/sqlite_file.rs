//! One SQLite file of a state. Each commit is stamped and noted in the control file, so that the next start can
//! tell whether the file is complete. A file that something else has changed meanwhile is no longer used.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Transaction, ffi};

use super::control::{CONTROL_FILE, ControlFile, Progress};

/// The migration that gives a file its [`Stamp`].
macro_rules! add_stamp {
    () => {
        "CREATE TABLE stamp (run INTEGER NOT NULL, serial INTEGER NOT NULL, is_closed INTEGER NOT NULL);
        INSERT INTO stamp VALUES (0, 0, 0);"
    };
}
pub(super) use add_stamp;

/// Of a file's last commit. That of a new file, or of an older format, is all zero.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    pub run: i64,
    pub serial: i64,
    /// Whether it was the last of a clean stop.
    pub is_closed: bool,
}

pub(super) struct SqliteFile {
    /// Empty for a temporary one.
    path: PathBuf,
    inner: Mutex<Inner>,
    /// With this file's place in it. Commits are stamped once it is set.
    control: OnceLock<(Arc<ControlFile>, usize)>,
    was_changed_outside: AtomicBool,
    is_damaged: AtomicBool,
}

struct Inner {
    connection: Connection,
    progress: Progress,
    /// The serial that the file itself must reach soon: until then a copy of it passes for a clean stop's.
    checkpoint_due: i64,
    /// The inode, length and time of the file and of its write-ahead log, as this process left them.
    on_disk: [Option<(u64, u64, SystemTime)>; 2],
    has_failed: bool,
}

impl SqliteFile {
    /// Opens it for durable writes, and brings it to the last of `migrations`. Each takes the format from its
    /// position to the next, and a released one never changes. The format's version is SQLite's `user_version`.
    pub fn open(path: &Path, migrations: &[&str]) -> Result<Self> {
        Self::migrate(path, connect(path)?, migrations)
    }

    /// The same, on a `connection` that has the functions which the migrations call.
    pub fn migrate(path: &Path, mut connection: Connection, migrations: &[&str]) -> Result<Self> {
        let version = version(&connection)?;
        super::check_format(version, migrations.len())?;
        // With `secure_delete` a secret's old ciphertext does not linger in free pages.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON",
        )?;
        if version < migrations.len() {
            let transaction = connection.transaction()?;
            migrations[version..]
                .iter()
                .try_for_each(|migration| transaction.execute_batch(migration))?;
            transaction.pragma_update(None, "user_version", migrations.len() as i64)?;
            transaction.commit()?;
        }
        let Stamp { run, serial, is_closed } = Stamp::of(&connection)?;
        let inner = Inner {
            connection,
            progress: Progress { run, serial, checkpointed: 0 },
            checkpoint_due: if is_closed { serial + 1 } else { 0 },
            on_disk: on_disk(path),
            has_failed: false,
        };
        Ok(Self {
            path: path.to_owned(),
            inner: inner.into(),
            control: OnceLock::new(),
            was_changed_outside: false.into(),
            is_damaged: false.into(),
        })
    }

    pub fn progress(&self) -> Progress {
        self.inner.lock().progress
    }

    pub fn attach(&self, control: &Arc<ControlFile>, index: usize) {
        self.control.get_or_init(|| (control.clone(), index));
    }

    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let inner = self.inner.lock();
        self.check_unchanged(Some(&inner))?;
        work(&inner.connection).inspect_err(|error| self.note_damage(error))
    }

    /// For a read on another connection. It does not wait for a write, which has just made the same check.
    pub fn check_readable(&self) -> Result<()> {
        self.check_unchanged(self.inner.try_lock().as_deref())
    }

    /// Fails if a write would. After a failed one it tries another.
    pub fn check_writable(&self) -> Result<()> {
        let has_failed = self.inner.try_lock().is_some_and(|inner| inner.has_failed);
        self.check_readable()?;
        ensure!(
            !self.is_damaged.load(Relaxed),
            "{} is damaged; stop the server, and run `outbound state restore` or `recover`",
            self.name()
        );
        if has_failed { self.write(|_| Ok(())).context(self.name()) } else { Ok(()) }
    }

    /// One durable transaction, which is rolled back if `work` fails.
    pub fn write<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.change(|inner| {
            let done = self.commit(inner, false, work);
            inner.has_failed = done
                .as_ref()
                .is_err_and(|error| error.is::<rusqlite::Error>() || error.is::<std::io::Error>());
            done
        })
    }

    /// For statements whose effect need not outlive a crash.
    pub fn write_unstamped<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.change(|inner| work(&inner.connection))
    }

    /// Moves all of the write-ahead log into the file, and empties it.
    pub fn flush(&self) -> Result<()> {
        self.change(|inner| inner.checkpoint("TRUNCATE"))
    }

    /// Leaves a file that is complete by itself. It stays locked, so whatever else would use it waits until the
    /// process ends.
    pub fn close(&self) -> Result<()> {
        let mut inner = self.inner.lock();
        self.check_unchanged(Some(&inner))?;
        self.commit(&mut inner, true, |_| Ok(()))?;
        inner.checkpoint("TRUNCATE")?;
        self.report(&inner);
        std::mem::forget(inner);
        Ok(())
    }

    fn change<T>(&self, work: impl FnOnce(&mut Inner) -> Result<T>) -> Result<T> {
        let inner = &mut *self.inner.lock();
        self.check_unchanged(Some(inner))?;
        let done = work(inner).inspect_err(|error| self.note_damage(error));
        let (mut now, Progress { serial, checkpointed, .. }) =
            (on_disk(&self.path), inner.progress);
        // If SQLite has made a checkpoint by itself, another one is quick and says whether it was complete.
        if checkpointed < serial
            && (now[0] != inner.on_disk[0]
                || (checkpointed + 1..=serial).contains(&inner.checkpoint_due))
        {
            let _ = inner.checkpoint("PASSIVE");
            now = on_disk(&self.path);
        }
        inner.on_disk = now;
        self.report(inner);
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

    /// A failure is ignored: the commit has been made, and the control file may lag.
    fn report(&self, inner: &Inner) {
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

    fn note_damage(&self, error: &anyhow::Error) {
        self.is_damaged.fetch_or(is_corrupt(error), Relaxed);
    }

    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

pub(super) fn is_corrupt(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code)
        == Some(rusqlite::ErrorCode::DatabaseCorrupt)
}

impl Inner {
    fn checkpoint(&mut self, mode: &str) -> Result<()> {
        let is_complete = |row: &rusqlite::Row| {
            Ok(row.get::<_, i64>(0)? == 0 && row.get::<_, i64>(1)? == row.get::<_, i64>(2)?)
        };
        // A reader, such as a backup, may keep it from being complete.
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

/// A connection that changes nothing until it is told to write.
pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let with_vfs = |vfs: &str| {
        let connection = Connection::open_with_flags_and_vfs(path, OpenFlags::default(), vfs)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // Otherwise a statement is planned anew for each set of values.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        version(&connection).map(|_| connection)
    };
    with_vfs("unix").or_else(|error| {
        match error.sqlite_error().map(|error| error.extended_code.get()) {
            // A full disk has no room for the `-shm` file. This does without one, and shuts other processes out.
            Some(ffi::SQLITE_IOERR_SHMSIZE | ffi::SQLITE_IOERR_SHMOPEN) => with_vfs("unix-excl"),
            _ => Err(error),
        }
    })
}

/// One that reads the file alone, and touches neither it nor its write-ahead log.
pub(super) fn connect_without_log(path: &Path) -> rusqlite::Result<Connection> {
    let uri = format!(
        "file:{}?immutable=1",
        percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC)
    );
    Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)
}

pub(super) fn version(connection: &Connection) -> rusqlite::Result<usize> {
    connection
        .pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))
        .map(|version| version as usize)
}

pub(super) fn log_of(path: &Path) -> PathBuf {
    path.with_extension("db-wal")
}

/// Not by the time of the last change of status, which a backup by root or a `chmod` moves.
fn on_disk(path: &Path) -> [Option<(u64, u64, SystemTime)>; 2] {
    [path, &log_of(path)].map(|path| {
        let found = path.metadata().ok()?;
        Some((found.ino(), found.len(), found.modified().ok()?))
    })
}
