//! Why a change was not made.

use outbound_policy::Invalid;

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    Wasm(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("it is not in the state that If-Match or If-None-Match asks for; read it again")]
    Precondition,
    #[error("the change could not be stored: {0}")]
    Unwritable(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    TooMany(String),
    /// For now, and perhaps only on this host.
    #[error("{0}")]
    Unavailable(String),
    /// Nothing was changed, and it is to be tried again from the start.
    #[error("another host came first; try again")]
    Overtaken,
}

impl Rejection {
    pub fn unavailable(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| {
            Self::Unavailable(format!("the state cannot be read just now: {error:#}"))
        })
    }

    pub fn missing(kind: &str, name: &str) -> Self {
        Self::NotFound(format!("there is no {kind} {name:?}"))
    }
}

/// What a change expects to find: the entity tags of `If-Match` and `If-None-Match`, or `*`.
#[derive(Clone, Default, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Precondition {
    pub one_of: Option<Vec<String>>,
    pub none_of: Vec<String>,
}

impl Precondition {
    /// `etag` is that of what is there, if anything is.
    pub fn check(&self, etag: Option<&str>) -> Result<(), Rejection> {
        // Quotes are easily lost on the way through a shell.
        let matches = |tags: &Vec<String>| {
            etag.is_some_and(|etag| {
                tags.iter().any(|tag| tag == "*" || tag.trim_matches('"') == etag.trim_matches('"'))
            })
        };
        match self.one_of.as_ref().is_none_or(matches) && !matches(&self.none_of) {
            true => Ok(()),
            false => Err(Rejection::Precondition),
        }
    }
}
