//! The paths in guards' `fs:read` and `fs:write` filters. The sandbox reports every file that is
//! opened below them.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::filter::{action_matches, check_is_absolute};
use crate::{Binding, Filter, Invalid, PathPattern, Place};

const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'<').add(b'>').add(b'?').add(b'`');

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum FileAccess {
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct WatchedPath {
    pub access: FileAccess,
    pub pattern: PathPattern,
}

impl FileAccess {
    pub fn action(self) -> &'static str {
        match self {
            Self::Read => "fs:read",
            Self::Write => "fs:write",
        }
    }
}

/// Percent-encodes an action's resource into the path that guards see.
pub fn escape_resource(resource: &str) -> String {
    utf8_percent_encode(resource, ESCAPED).to_string()
}

impl Binding {
    /// Collects the watched paths from `match`, `except`, and every table in the params that has
    /// the form of a filter.
    pub fn watched_paths(&self) -> Vec<WatchedPath> {
        let mut filters = [&self.only[..], &self.except].concat();
        for_each_filter(&mut self.params.clone(), &mut |table| {
            filters.extend(Filter::deserialize(&*table).ok());
        });
        let paths_for = |filter: &Filter, access: FileAccess| {
            let is_named =
                filter.actions.iter().flatten().any(|name| action_matches(name, access.action()));
            let patterns = filter.paths.clone().filter(|_| is_named).into_iter().flatten();
            patterns.map(move |pattern| WatchedPath { access, pattern })
        };
        let both = |filter| {
            paths_for(filter, FileAccess::Read).chain(paths_for(filter, FileAccess::Write))
        };
        filters.iter().flat_map(both).collect()
    }

    pub(crate) fn check_watched_paths(&self, place: &Place) -> Result<(), Invalid> {
        self.watched_paths()
            .iter()
            .try_for_each(|watched| check_is_absolute(&watched.pattern, &place.key("params")))
    }

    /// Makes `./` and `~/` paths in action filters absolute.
    pub fn anchor_paths(&mut self, directory: &str, home: Option<&str>) {
        let anchored = |text: &str| {
            let (start, rest) = match text.split_once('/').unwrap_or((text, "")) {
                (".", rest) => (directory, rest),
                ("~", rest) => (home?, rest),
                _ => return None,
            };
            Some(format!("{}/{rest}", escape_resource(start.trim_end_matches('/'))))
        };
        let action_filters =
            self.only.iter_mut().chain(&mut self.except).filter(|filter| filter.actions.is_some());
        for path in action_filters.flat_map(|filter| filter.paths.iter_mut().flatten()) {
            *path = anchored(&path.to_string())
                .and_then(|text| text.parse().ok())
                .unwrap_or(path.clone());
        }
        for_each_filter(&mut self.params, &mut |table| {
            for path in table["paths"].as_array_mut().into_iter().flatten() {
                *path = path.as_str().and_then(anchored).map_or(path.clone(), Value::from);
            }
        });
    }
}

/// Visits each table with `actions` and `paths`.
fn for_each_filter(
    table: &mut Map<String, Value>,
    visit: &mut impl FnMut(&mut Map<String, Value>),
) {
    if table.contains_key("actions") && table.contains_key("paths") {
        return visit(table);
    }
    let mut values: Vec<_> = table.values_mut().collect();
    while let Some(value) = values.pop() {
        match value {
            Value::Array(items) => values.extend(items),
            Value::Object(table) => for_each_filter(table, visit),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_filter_for_files_is_anchored_and_watched() {
        let mut binding: Binding = serde_json::from_value(serde_json::json!({
            "handler": "any",
            "match": [{"actions": ["fs:write"], "paths": ["./out"]}, {"paths": ["/of-a-request"]}],
            "params": {"deep": [{"sources": {"actions": ["fs:*"], "paths": ["~/a"]}}],
                       "other": {"actions": ["mcp:call"], "paths": ["/mail"]}},
        }))
        .unwrap();
        binding.anchor_paths("/50% of?", Some("/home/"));
        let watched = binding.watched_paths().into_iter();
        let watched: Vec<_> =
            watched.map(|one| format!("{} {}", one.access.action(), one.pattern)).collect();
        assert_eq!(watched, ["fs:write /50%25%20of%3F/out", "fs:read /home/a", "fs:write /home/a"]);
        assert_eq!(binding.watched_paths()[0].pattern.literal_prefix(), "/50% of?/out");
    }
}
