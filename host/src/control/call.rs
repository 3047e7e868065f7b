//! What a route is given, and what it gives back.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use outbound_policy::Place;
use outbound_policy::config::{Limits, in_plain_words};
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Api;
use super::error::ApiError;
use crate::container::Container;
use crate::gateway::{Gateway, Precondition, Principal};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

#[derive(Clone)]
pub struct Call {
    pub api: Arc<Api>,
    pub asked: Asked,
}

/// All of a call but its body, as it can go to another host.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Asked {
    pub by: Principal,
    /// The `{id}` and the other parameter of the path, where it has them.
    pub id: String,
    pub name: String,
    /// Whether the `{id}` is a container's.
    pub is_of_container: bool,
    pub query: Vec<(String, String)>,
    pub expected: Precondition,
    /// The scheme and the authority under which it came, unless that was on the socket.
    pub reached_at: Option<String>,
    /// Whether it came on the socket.
    pub is_local: bool,
    /// Where workloads reach the explicit proxy of the host that was called.
    pub proxy_address: Option<String>,
}

impl std::ops::Deref for Call {
    type Target = Asked;

    fn deref(&self) -> &Asked {
        &self.asked
    }
}

pub type Answer<T> = Result<Reply<T>, ApiError>;

pub struct Reply<T> {
    pub status: StatusCode,
    pub etag: Option<String>,
    pub body: T,
}

/// Part of a list, in order of name.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    items: Vec<T>,
    /// The `after` of the next page, if there is one.
    next: Option<String>,
}

/// The body of a request: JSON, Wasm as [`Bytes`], or `()` for none.
pub trait Input: Sized + Send + 'static {
    /// The limit on its size, in MiB, and the key of that.
    fn limit(limits: &Limits) -> (NonZeroU16, &'static str) {
        (limits.api_body_mb, "apiBodyMb")
    }

    fn parse(bytes: Bytes) -> Result<Self, ApiError>;
    /// As OpenAPI's `content`.
    fn describe(schemas: &mut SchemaGenerator) -> Option<Value>;
}

pub struct Json<T>(pub T);

impl Call {
    pub fn gateway(&self) -> &Arc<Gateway> {
        &self.api.gateway
    }

    pub fn container(&self) -> Result<Arc<Container>, ApiError> {
        Ok(self.gateway().container(&self.id)?)
    }

    pub fn all_of(&self, key: &str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(name, _)| name == key).map(|(_, value)| &**value)
    }

    pub fn parsed<T: std::str::FromStr>(
        &self,
        key: &str,
        expected: &str,
    ) -> Result<Option<T>, ApiError> {
        self.all_of(key)
            .last()
            .map(str::parse)
            .transpose()
            .map_err(|_| ApiError::invalid(format_args!("{key}: expected {expected}")))
    }

    pub fn limit(&self) -> Result<usize, ApiError> {
        Ok(self.count("limit")?.unwrap_or(DEFAULT_PAGE))
    }

    /// A number of items for one page.
    pub fn count(&self, key: &str) -> Result<Option<usize>, ApiError> {
        let expected = format!("a number from 1 to {MAX_PAGE}");
        match self.parsed(key, &expected)? {
            count @ (None | Some(1..=MAX_PAGE)) => Ok(count),
            _ => Err(ApiError::invalid(format_args!("{key}: expected {expected}"))),
        }
    }

    /// One of the words that JSON has for a `T`, for each time that `key` is in the query.
    pub fn words<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<T>, ApiError> {
        let read = |word: &str| {
            serde_json::from_value(word.into()).map_err(|error| {
                ApiError::invalid(format_args!("{key}: {}", in_plain_words(&error.to_string())))
            })
        };
        self.all_of(key).flat_map(|list| list.split(',')).map(read).collect()
    }

    /// The name after which the page begins.
    pub fn after(&self) -> &str {
        self.all_of("after").last().unwrap_or_default()
    }

    /// The page that the query asks for. A cursor is a name, so changes between pages skip nothing.
    pub fn page<V, T>(
        &self,
        all: impl IntoIterator<Item = (String, V)>,
        show: impl Fn(&str, &V) -> T,
    ) -> Answer<Page<T>> {
        let limit = self.limit()?;
        let after = self.after();
        let rest: BTreeMap<_, _> = all.into_iter().filter(|(name, _)| **name > *after).collect();
        let next = rest.keys().nth(limit - 1).filter(|_| rest.len() > limit).cloned();
        Reply::ok(Page {
            items: rest.iter().take(limit).map(|(name, value)| show(name, value)).collect(),
            next,
        })
    }
}

impl<T> Reply<T> {
    pub fn ok(body: T) -> Answer<T> {
        Ok(Self { status: StatusCode::OK, etag: None, body })
    }

    pub fn tagged(etag: String, is_new: bool, body: T) -> Answer<T> {
        Ok(Self {
            status: if is_new { StatusCode::CREATED } else { StatusCode::OK },
            etag: Some(etag),
            body,
        })
    }
}

impl Reply<()> {
    pub fn empty() -> Answer<()> {
        Ok(Self { status: StatusCode::NO_CONTENT, etag: None, body: () })
    }
}

impl Input for () {
    fn parse(_: Bytes) -> Result<Self, ApiError> {
        Ok(())
    }

    fn describe(_: &mut SchemaGenerator) -> Option<Value> {
        None
    }
}

impl Input for Bytes {
    fn limit(limits: &Limits) -> (NonZeroU16, &'static str) {
        (limits.wasm_mb, "wasmMb")
    }

    fn parse(bytes: Bytes) -> Result<Self, ApiError> {
        Ok(bytes)
    }

    fn describe(_: &mut SchemaGenerator) -> Option<Value> {
        Some(json!({"application/wasm": {}}))
    }
}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for Json<T> {
    fn parse(bytes: Bytes) -> Result<Self, ApiError> {
        let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
        let malformed = |error| {
            ApiError::new(
                StatusCode::BAD_REQUEST,
                "malformed-json",
                format_args!("the body is not JSON: {error}"),
            )
        };
        serde_json::from_slice::<serde::de::IgnoredAny>(bytes).map_err(malformed)?;
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(bytes))
            .map(Self)
            .map_err(|error| {
                let message = error.inner().to_string();
                let message =
                    message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
                Place::from(error.path()).invalid(in_plain_words(message)).into()
            })
    }

    fn describe(schemas: &mut SchemaGenerator) -> Option<Value> {
        Some(json!({"application/json": {"schema": schemas.subschema_for::<T>()}}))
    }
}

/// For a body that may be left out.
impl<T: Input> Input for Option<T> {
    fn parse(bytes: Bytes) -> Result<Self, ApiError> {
        (!bytes.is_empty()).then(|| T::parse(bytes)).transpose()
    }

    fn describe(schemas: &mut SchemaGenerator) -> Option<Value> {
        T::describe(schemas)
    }
}
