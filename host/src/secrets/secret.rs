//! One secret: its value and the terms of its use.

use http::HeaderName;
use outbound_policy::config::check_secret_name;
use outbound_policy::{Invalid, Pattern, PatternSet, Place};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::known;
use crate::{crypto, random};

/// Far more than any credential, and small enough to copy into a request.
const MAX_VALUE: usize = 64 * 1024;

/// A secret as it is given to the host. It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with `value` and `hosts`"
)]
pub struct SecretSpec {
    pub value: String,
    /// The only destinations that the value is sent to.
    pub hosts: Vec<Pattern>,
    /// Whether the container's environment holds a stand-in under the secret's name.
    #[serde(default)]
    pub placeholder: bool,
    /// Headers, besides the usual ones, in which the placeholder is swapped.
    #[serde(default)]
    pub headers: Vec<String>,
    /// Query keys whose values have the placeholder swapped.
    #[serde(default)]
    pub query_keys: Vec<String>,
    #[serde(default)]
    pub allow_plaintext: bool,
    /// In RFC 3339. From then on the value is not used.
    #[serde(default, with = "time::serde::rfc3339::option")]
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<OffsetDateTime>,
}

pub struct Secret {
    pub spec: SecretSpec,
    /// Random, and new with each value.
    pub revision: String,
    /// Whether it comes from the configuration, and not from the API.
    pub is_configured: bool,
    pub(super) hosts: PatternSet,
    /// Where its placeholder is swapped.
    pub(super) headers: Vec<HeaderName>,
    /// The part of its placeholder that comes from its name, and so outlives a rotation.
    pub(super) name_tag: String,
}

impl Secret {
    pub fn new(name: &str, spec: SecretSpec, place: &Place) -> Result<Self, Invalid> {
        check_secret_name(name).map_err(|why| place.invalid(why))?;
        if spec.value.is_empty() || spec.value.len() > MAX_VALUE {
            return Err(place
                .key("value")
                .invalid(format_args!("a secret's value has 1 to {MAX_VALUE} bytes")));
        }
        if spec.hosts.is_empty() {
            return Err(place
                .key("hosts")
                .invalid("list the hosts that this secret may be sent to"));
        }
        for (key, list) in [("headers", &spec.headers), ("queryKeys", &spec.query_keys)] {
            if !spec.placeholder && !list.is_empty() {
                return Err(place.key(key).invalid(
                    "this says where a placeholder is swapped; set `placeholder` to true",
                ));
            }
        }
        let header = |(index, name): (usize, &String)| {
            let invalid = |_| {
                place.key("headers").index(index).invalid(format_args!(
                    "{name:?} is not a header name; write one like \"x-token\""
                ))
            };
            HeaderName::try_from(name).map_err(invalid)
        };
        let mut headers =
            spec.headers.iter().enumerate().map(header).collect::<Result<Vec<_>, _>>()?;
        headers.extend(known::CREDENTIAL_HEADERS.map(HeaderName::from_static));
        Ok(Self {
            revision: random::hex::<8>(),
            is_configured: false,
            hosts: spec.hosts.iter().collect(),
            headers,
            name_tag: format!("{:.12}", crypto::sha256(name)),
            spec,
        })
    }

    pub fn etag(&self) -> String {
        format!("\"{}\"", self.revision)
    }

    pub(super) fn has_expired(&self) -> bool {
        self.spec.expires_at.is_some_and(|end| OffsetDateTime::now_utc() >= end)
    }
}
