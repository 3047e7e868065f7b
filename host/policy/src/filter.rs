//! Filters, which select requests and actions by host, method, path or action name.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::de::reword_serde_error;
use crate::invalid::{Invalid, Place};
use crate::{Applies, Destination, PathPattern, Pattern};

/// Selects requests or actions. Every list that is present must have a matching entry.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Vec<Pattern>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub methods: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paths: Option<Vec<PathPattern>>,
    /// Action names such as `fs:read` or `fs:*`. A filter with `actions` never matches an HTTP
    /// request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actions: Option<Vec<String>>,
}

/// The properties of a request or action that a policy can match on.
#[derive(Clone, Copy, Debug)]
pub struct RequestFacts<'a> {
    pub destination: &'a Destination,
    pub method: &'a str,
    /// The path as the workload sent it, without the query.
    pub path: &'a str,
    /// Set for an action. `path` is then the action's resource, and `destination` is ignored.
    pub action: Option<&'a str>,
}

impl Filter {
    /// Whether the request matches one of `only` and none of `except`. An empty `only` matches
    /// everything.
    pub fn match_with_exceptions(
        only: &[Self],
        except: &[Self],
        request: RequestFacts<'_>,
    ) -> Applies {
        let not_excepted = match Self::any(except, request) {
            None | Some(Applies::No) => Applies::Yes,
            Some(Applies::Unsure) => Applies::Unsure,
            Some(Applies::Yes) => Applies::No,
        };
        Self::any(only, request).unwrap_or(Applies::Yes).min(not_excepted)
    }

    /// Whether any of the filters matches. Returns `None` if there are no filters.
    pub fn any(filters: &[Self], request: RequestFacts<'_>) -> Option<Applies> {
        filters.iter().map(|filter| filter.matches(request)).max()
    }

    /// Parses and validates one filter, or a list of filters, from JSON.
    pub fn parse_all(json: &str) -> Result<Vec<Self>, String> {
        let all = one_or_more(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
            let message = error.to_string();
            reword_serde_error(
                message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message),
            )
        })?;
        all.iter()
            .try_for_each(|filter| filter.check(&Place::default()))
            .map_err(|invalid| invalid.message)?;
        Ok(all)
    }

    fn matches(&self, request: RequestFacts<'_>) -> Applies {
        let host = |hosts: &Vec<Pattern>| {
            request.action.is_none() && hosts.iter().any(|host| host.matches(request.destination))
        };
        let action = |actions: &Vec<String>| {
            request
                .action
                .is_some_and(|action| actions.iter().any(|pattern| action_matches(pattern, action)))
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

    pub(crate) fn check(&self, place: &Place) -> Result<(), Invalid> {
        let lengths = [
            ("hosts", self.hosts.as_ref().map(Vec::len)),
            ("methods", self.methods.as_ref().map(Vec::len)),
            ("paths", self.paths.as_ref().map(Vec::len)),
            ("actions", self.actions.as_ref().map(Vec::len)),
        ];
        if lengths.iter().all(|(_, length)| length.is_none()) {
            return Err(place.invalid(
                "the filter is empty; give `hosts`, `methods`, `paths` or `actions`, or leave it out",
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

pub(crate) fn check_is_absolute(path: &PathPattern, place: &Place) -> Result<(), Invalid> {
    match path.is_relative() {
        true => Err(place.invalid(format!(
            "\"{path}\" is not a path pattern: start it with `/`; `./` and `~/` are for a guard's filters with `actions`, in a configuration file"
        ))),
        false => Ok(()),
    }
}

pub(crate) fn action_matches(pattern: &str, action: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == action, |start| action.starts_with(start))
}

/// Whether `name` is valid for an action, an event or a series.
pub fn is_action_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":._-".contains(&byte))
}

/// Deserializes one filter or a list of filters.
pub(crate) fn one_or_more<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Filter>, D::Error> {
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
