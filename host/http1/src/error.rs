use std::io;

/// Why a message could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("{0}")]
    Syntax(#[from] httparse::Error),
    #[error("its head or its trailers are too large (limits.headKb, limits.headerLines)")]
    TooLarge,
    #[error("its target is longer than 64 KiB")]
    LongTarget,
    #[error("its head did not arrive whole in time (limits.headSeconds)")]
    Slow,
    #[error("the connection closed before the message was whole")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Whether there is nobody left to tell.
    pub fn is_hang_up(&self) -> bool {
        matches!(self, Self::Closed | Self::Io(_))
    }
}
