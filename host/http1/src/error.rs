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
    #[error("its head did not arrive in time (limits.headSeconds)")]
    HeadTimeout,
    #[error("the connection closed before the message was complete")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Whether the connection is closed, so that no error response can be sent.
    pub(crate) fn is_disconnect(&self) -> bool {
        matches!(self, Self::Closed | Self::Io(_))
    }
}
