//! The state in three SQLite files and a control file. Each statement runs on one of tokio's blocking threads.

mod archive;
pub(crate) mod consistency;
pub(crate) mod control;
pub(crate) mod file;
mod records;
mod values;

use outbound_common::paths::DATABASE_FILE;

pub use self::archive::SqliteArchive;
pub(crate) use self::records::{SqliteStore, read_table};
pub use self::values::SqliteValues;

/// History has its own file, so that a flood of entries cannot delay a policy change.
pub const ARCHIVE_FILE: &str = "history.db";
pub const VALUES_FILE: &str = "values.db";
/// In the same order as in the control file.
pub(crate) const FILES: [&str; 3] = [DATABASE_FILE, ARCHIVE_FILE, VALUES_FILE];

fn unsigned(row: &rusqlite::Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}
