//! Errors for failed writes and unsupported stored formats.

use anyhow::{Result, ensure};
use outbound_common::Rejection;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// Nothing was written.
    #[error("write conflict with another server")]
    Conflict,
    #[error("{0}")]
    Unwritable(String),
}

impl From<WriteError> for Rejection {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Conflict => Self::WriteConflict,
            WriteError::Unwritable(why) => Self::Unwritable(why),
        }
    }
}

pub(crate) fn check_format(found: usize, known: usize) -> Result<()> {
    ensure!(
        found <= known,
        "it has format {found}, from a newer release, but this release reads only formats up to {known}; upgrade outbound"
    );
    Ok(())
}
