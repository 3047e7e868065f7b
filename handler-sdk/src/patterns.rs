use serde::{Deserialize, Deserializer};

use crate::bindings::outbound::handler::patterns;
use crate::{Request, Result};

/// Host, glob and CIDR patterns, matched by the host just as it matches its own lists. As a field
/// of a handler, it deserializes from a list of strings.
#[derive(Debug)]
pub struct PatternSet(patterns::PatternSet);

impl PatternSet {
    /// Fails on a pattern that is malformed or could never match.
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

/// What a binding's `match` is written in. As a field of a handler, it deserializes from an object
/// with `hosts`, `methods`, `paths` or `actions`, or from a list of them.
#[derive(Debug)]
pub struct Filter(pub(crate) patterns::Filter);

impl Filter {
    /// From that JSON.
    pub fn parse(json: &str) -> Result<Self> {
        patterns::Filter::parse(json).map(Self)
    }

    /// However the origin reads the path. Use it for what is to be allowed.
    pub fn matches(&self, request: &Request) -> bool {
        self.0.matches(&request.0)
    }

    /// In some reading of the path. Use it for what is to be restricted.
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
