//! One secret: its value and the terms of its use.

use std::sync::Arc;

use http::HeaderName;
use outbound_message::{Code, Problem};
use outbound_policy::config::{OAuth, SecretConfig, SecretSource, check_secret_name};
use outbound_policy::{Invalid, Pattern, PatternSet, Place};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use super::renewable::{Renewable, Term};
use super::source::{self, Occasion};
use super::value::{MAX_VALUE, Value};
use super::{known, oauth};
use crate::log::{self, Level};
use crate::{crypto, random};

/// A secret as it is given to the host. It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with `value` and `hosts`"
)]
pub struct SecretSpec {
    /// Only an OAuth client can do without.
    pub value: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuth>,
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
    /// Whether the workload may send credentials of its own to the `hosts`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub other_credentials: bool,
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
    /// Where the value comes from, unless it is in `spec`.
    source: Option<SecretSource>,
    pub(super) values: Arc<Renewable>,
    /// The access tokens that were got with the value, which are the same for every container.
    pub(super) tokens: Arc<Renewable>,
    pub(super) hosts: PatternSet,
    /// Where its placeholder is swapped.
    pub(super) headers: Vec<HeaderName>,
    /// The part of its placeholder that comes from its name, and so outlives a rotation.
    pub(super) name_tag: String,
    /// Of its hosts and other options, as JSON.
    pub options_size: usize,
}

impl SecretSpec {
    /// Without its value.
    pub fn configured(config: &SecretConfig) -> Self {
        let SecretConfig {
            oauth,
            hosts,
            placeholder,
            headers,
            query_keys,
            allow_plaintext,
            other_credentials,
            ..
        } = config.clone();
        Self {
            value: None,
            oauth,
            hosts,
            placeholder,
            headers,
            query_keys,
            allow_plaintext,
            other_credentials,
            expires_at: None,
        }
    }
}

impl Secret {
    pub fn new(name: &str, spec: SecretSpec, place: &Place) -> Result<Self, Invalid> {
        let is_fit = |value: &String| (1..=MAX_VALUE).contains(&value.len());
        if !spec.value.as_ref().map_or(spec.oauth.is_some(), is_fit) {
            return Err(place
                .key("value")
                .invalid(format_args!("a secret needs a value of 1 to {MAX_VALUE} bytes")));
        }
        let secret = Self::checked(name, spec, None, place)?;
        secret
            .spec
            .value
            .iter()
            .for_each(|value| drop(secret.values.set(value.clone(), Term::Always)));
        Ok(secret)
    }

    /// Its source is not yet read.
    pub fn configured(name: &str, config: &SecretConfig) -> Result<Self, Invalid> {
        let place = Place::at("secrets").key(name);
        let secret =
            Self::checked(name, SecretSpec::configured(config), config.source(&place)?, &place)?;
        Ok(Self { is_configured: true, ..secret })
    }

    /// Reads the source for the first time. It blocks.
    pub fn read_source(&self, name: &str) -> Result<(), Invalid> {
        let read = self
            .source
            .as_ref()
            .map(|source| source::read(source, name, Occasion::Start))
            .transpose()?;
        read.into_iter().for_each(|(text, term)| drop(self.values.set(text, term)));
        Ok(())
    }

    /// Goes on masking the values of the secret that this takes the place of.
    pub fn succeed(&self, earlier: Option<&Arc<Self>>) {
        if let Some(earlier) = earlier {
            self.values.succeed(&earlier.values);
            self.tokens.succeed(&earlier.tokens);
        }
    }

    pub fn needs_identity(&self) -> bool {
        self.spec.oauth.as_ref().is_some_and(|oauth| oauth::needs_identity(oauth, self.has_value()))
    }

    pub(super) fn has_value(&self) -> bool {
        self.source.is_some() || self.spec.value.is_some()
    }

    /// Why a source failed is for the operator alone: it names this machine's files.
    pub(super) async fn value(&self, name: &str) -> Result<Arc<Value>, Problem> {
        let renew = || {
            let (source, name) = (self.source.clone(), name.to_owned());
            let failed = Code::SecretUnavailable.because(format_args!(
                "the source of the secret {name} has failed, so nothing was sent; the host's log says why"
            ));
            let read = move || {
                let read = source::read(&source?, &name, Occasion::Refresh);
                read.inspect_err(|why| log::line(Level::Error, why)).ok()
            };
            async { tokio::task::spawn_blocking(read).await.ok().flatten().ok_or(failed) }
        };
        self.values.get(renew).await
    }

    fn checked(
        name: &str,
        spec: SecretSpec,
        source: Option<SecretSource>,
        place: &Place,
    ) -> Result<Self, Invalid> {
        check_secret_name(name).map_err(|why| place.invalid(why))?;
        if let Some(oauth) = &spec.oauth {
            let has_value = source.is_some() || spec.value.is_some();
            oauth::check(oauth, has_value, spec.allow_plaintext, &place.key("oauth"))?;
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
        let options = (&spec.hosts, &spec.headers, &spec.query_keys, &spec.oauth);
        Ok(Self {
            options_size: serde_json::to_vec(&options).map_or(0, |json| json.len()),
            revision: random::hex::<8>(),
            is_configured: false,
            source,
            values: Arc::default(),
            tokens: Arc::default(),
            hosts: spec.hosts.iter().collect(),
            headers,
            name_tag: format!("{:.12}", crypto::sha256(name)),
            spec,
        })
    }

    /// What the audit log says of it.
    pub fn audited(&self) -> serde_json::Value {
        serde_json::json!({"hosts": self.spec.hosts, "placeholder": self.spec.placeholder})
    }

    pub fn etag(&self) -> String {
        format!("\"{}\"", self.revision)
    }

    pub(super) fn has_expired(&self) -> bool {
        self.spec.expires_at.is_some_and(|end| OffsetDateTime::now_utc() >= end)
    }
}
