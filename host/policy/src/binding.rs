//! One use of a handler, and the requests that it applies to.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::invalid::{Invalid, Place};
use crate::{Destination, PathPattern, Pattern};

/// Parsers give up at some depth, and params must still parse inside whatever record holds them.
const MAX_PARAMS_DEPTH: usize = 32;

/// A handler, its params, and what narrows it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a binding such as { handler = \"noHttp\" }")]
pub struct Binding {
    pub handler: String,
    #[serde(default, deserialize_with = "params")]
    pub params: serde_json::Map<String, serde_json::Value>,
    /// The binding applies only to requests that one of these matches.
    #[serde(
        rename = "match",
        default,
        deserialize_with = "filters",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub only: Vec<Filter>,
    /// The binding does not apply to requests that one of these matches.
    #[serde(default, deserialize_with = "filters", skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<Filter>,
    /// Guards only.
    #[serde(default)]
    pub mode: Mode,
    /// Catch-alls only: whether it also beats rules by host. By default, as the handler was
    /// registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclusive: Option<bool>,
}

/// What happens to a guard's denial.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    /// It is recorded, and the request goes on.
    Observe,
}

/// Matches a request that is in each of the lists given.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Vec<Pattern>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub methods: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paths: Option<Vec<PathPattern>>,
    /// Names such as `fs:read`, or `fs:*`. A filter with these matches no request over HTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actions: Option<Vec<String>>,
}

/// What policy knows of a request.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub destination: &'a Destination,
    pub method: &'a str,
    /// As sent, without the query.
    pub path: &'a str,
    /// Where it is no request over HTTP. Its `path` is then its resource, and it has no destination.
    pub action: Option<&'a str>,
}

/// Whether something applies to a request. Ordered so that `min` is "and" and `max` is "or".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Applies {
    No,
    /// It depends on how the origin reads the path.
    Unsure,
    Yes,
}

impl Binding {
    /// A binding with no params that applies everywhere.
    pub fn to(handler: &str) -> Self {
        Self { handler: handler.to_owned(), ..Self::default() }
    }

    pub fn is_narrowed(&self) -> bool {
        !(self.only.is_empty() && self.except.is_empty())
    }

    pub fn applies(&self, request: Facts<'_>) -> Applies {
        Filter::narrow(&self.only, &self.except, request)
    }

    pub(crate) fn check(&self, place: &Place) -> Result<(), Invalid> {
        if self.params.values().any(|value| depth(value) >= MAX_PARAMS_DEPTH) {
            return Err(place.key("params").invalid(format_args!(
                "they nest more than {MAX_PARAMS_DEPTH} deep; flatten them"
            )));
        }
        self.only.iter().try_for_each(|filter| filter.check(&place.key("match")))?;
        self.except.iter().try_for_each(|filter| filter.check(&place.key("except")))?;
        self.watched_paths()
            .iter()
            .try_for_each(|watched| check_is_absolute(&watched.pattern, &place.key("params")))
    }
}

impl Filter {
    /// Whether one of `only`, unless that is empty, and none of `except` match.
    pub fn narrow(only: &[Self], except: &[Self], request: Facts<'_>) -> Applies {
        let spared = match Self::any(except, request) {
            None | Some(Applies::No) => Applies::Yes,
            Some(Applies::Unsure) => Applies::Unsure,
            Some(Applies::Yes) => Applies::No,
        };
        Self::any(only, request).unwrap_or(Applies::Yes).min(spared)
    }

    /// None if there are no filters.
    pub fn any(filters: &[Self], request: Facts<'_>) -> Option<Applies> {
        filters.iter().map(|filter| filter.matches(request)).max()
    }

    /// From JSON: one filter, or a list of them.
    pub fn parse_all(json: &str) -> Result<Vec<Self>, String> {
        let all = filters(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
            let message = error.to_string();
            crate::config::in_plain_words(
                message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message),
            )
        })?;
        all.iter()
            .try_for_each(|filter| filter.check(&Place::default()))
            .map_err(|invalid| invalid.message)?;
        Ok(all)
    }

    fn matches(&self, request: Facts<'_>) -> Applies {
        let host = |hosts: &Vec<Pattern>| {
            request.action.is_none() && hosts.iter().any(|host| host.matches(request.destination))
        };
        let action = |actions: &Vec<String>| {
            request
                .action
                .is_some_and(|action| actions.iter().any(|pattern| names_action(pattern, action)))
        };
        if !self.actions.as_ref().is_none_or(action) {
            return Applies::No;
        }
        let method = |methods: &Vec<String>| {
            methods.iter().any(|method| method.eq_ignore_ascii_case(request.method))
        };
        if !(self.hosts.as_ref().is_none_or(host) && self.methods.as_ref().is_none_or(method)) {
            return Applies::No;
        }
        let paths = self.paths.iter().flatten();
        let covers = match request.action {
            Some("mcp:call" | "mcp:read") => PathPattern::covers_tool,
            Some(_) => PathPattern::covers_resource,
            None => PathPattern::covers,
        };
        paths.map(|path| covers(path, request.path)).max().unwrap_or(Applies::Yes)
    }

    fn check(&self, place: &Place) -> Result<(), Invalid> {
        let lengths = [
            ("hosts", self.hosts.as_ref().map(Vec::len)),
            ("methods", self.methods.as_ref().map(Vec::len)),
            ("paths", self.paths.as_ref().map(Vec::len)),
            ("actions", self.actions.as_ref().map(Vec::len)),
        ];
        if lengths.iter().all(|(_, length)| length.is_none()) {
            return Err(place.invalid(
                "it is empty; give `hosts`, `methods`, `paths` or `actions`, or leave it out",
            ));
        }
        if let Some((key, _)) = lengths.iter().find(|(_, length)| *length == Some(0)) {
            return Err(place
                .key(key)
                .invalid("an empty list never matches; fill it or leave it out"));
        }
        self.paths
            .iter()
            .flatten()
            .try_for_each(|path| check_is_absolute(path, &place.key("paths")))?;
        if self.hosts.is_some() && self.actions.is_some() {
            return Err(place
                .key("actions")
                .invalid("an action has no host, so this never matches; make it two filters"));
        }
        let is_pattern = |text: &&String| {
            *text == "*" || is_action_name(text.strip_suffix(":*").unwrap_or(text))
        };
        if let Some(text) = self.actions.iter().flatten().find(|text| !is_pattern(text)) {
            return Err(place.key("actions").invalid(format!(
                "{text:?} is not an action; write one like \"fs:read\" or \"fs:*\""
            )));
        }
        let is_method = |text: &str| {
            !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-')
        };
        match self.methods.iter().flatten().find(|method| !is_method(method)) {
            Some(text) => Err(place.key("methods").invalid(format!(
                "{text:?} is not a method; write a list like [\"GET\", \"POST\"]"
            ))),
            None => Ok(()),
        }
    }
}

fn check_is_absolute(path: &PathPattern, place: &Place) -> Result<(), Invalid> {
    match path.is_relative() {
        true => Err(place.invalid(format!(
            "\"{path}\" is not a path pattern: start it with `/`; `./` and `~/` are for a guard's filters with `actions`, in a configuration file"
        ))),
        false => Ok(()),
    }
}

pub(crate) fn names_action(pattern: &str, action: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == action, |start| action.starts_with(start))
}

/// For an action, an event or a series.
pub fn is_action_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":._-".contains(&byte))
}

fn depth(value: &serde_json::Value) -> usize {
    match value {
        serde_json::Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        serde_json::Value::Object(entries) => 1 + entries.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn params<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<serde_json::Map<String, serde_json::Value>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// One filter, or a list of them.
fn filters<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Filter>, D::Error> {
    struct OneOrMore;

    impl<'de> Visitor<'de> for OneOrMore {
        type Value = Vec<Filter>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table with `hosts`, `methods` or `paths`, or a list of such tables")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<Filter>, A::Error> {
            Ok(vec![Filter::deserialize(MapAccessDeserializer::new(map))?])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Vec<Filter>, A::Error> {
            let filters = Vec::deserialize(SeqAccessDeserializer::new(seq))?;
            match filters.is_empty() {
                true => Err(serde::de::Error::custom(
                    "an empty list never matches; fill it or leave it out",
                )),
                false => Ok(filters),
            }
        }
    }

    deserializer.deserialize_any(OneOrMore)
}
