use serde::{Deserialize, Deserializer};

use crate::bindings::outbound::handler::patterns;
use crate::{Request, Result};

/// A set of host names, globs and CIDR blocks, matched in the same way as `allowedHosts`. As a
/// field of a handler, it deserializes from a list of strings.
#[derive(Debug)]
pub struct PatternSet(patterns::PatternSet);

impl PatternSet {
    /// Parses the patterns. Fails if one is malformed or could never match.
    pub fn parse(patterns: impl IntoIterator<Item: Into<String>>) -> Result<Self> {
        let patterns: Vec<String> = patterns.into_iter().map(Into::into).collect();
        patterns::PatternSet::parse(&patterns).map(Self)
    }

    /// Whether any pattern matches the request's host and port.
    pub fn matches(&self, request: &Request) -> bool {
        self.0.matches(&request.0)
    }
}

impl<'de> Deserialize<'de> for PatternSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(Vec::<String>::deserialize(deserializer)?)
            .map_err(|error| serde::de::Error::custom(error.message))
    }
}

/// A request filter, in the same syntax as a binding's `match`. As a field of a handler, it
/// deserializes from an object with `hosts`, `methods`, `paths` or `actions`, or from a list of
/// such objects.
#[derive(Debug)]
pub struct Filter(pub(crate) patterns::Filter);

impl Filter {
    /// Parses a filter from JSON.
    pub fn parse(json: &str) -> Result<Self> {
        patterns::Filter::parse(json).map(Self)
    }

    /// Whether the request matches no matter how the origin normalises its path. Use this to allow
    /// requests.
    pub fn matches(&self, request: &Request) -> bool {
        self.0.matches(&request.0)
    }

    /// Whether the request matches under at least one way of normalising its path. Use this to
    /// restrict requests.
    pub fn may_match(&self, request: &Request) -> bool {
        self.0.may_match(&request.0)
    }
}

impl<'de> Deserialize<'de> for Filter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&serde_json::Value::deserialize(deserializer)?.to_string())
            .map_err(|error| serde::de::Error::custom(error.message))
    }
}
