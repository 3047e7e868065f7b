//! Swaps a secret's placeholder for its value, in the places of a request that the secret lists.

use std::ops::Range;
use std::sync::Arc;

use http::HeaderValue;
use outbound_message::{Problem, Request};

use super::body_fields::BodyFields;
use super::placeholder::Placeholder;
use super::request_parts::{
    basic, basic_credentials, escape, escape_path, has_key, query_pairs, sensitive, set_path,
    set_query,
};
use super::{Secret, replace};

/// A value can be far longer than its placeholder, so this bounds how much a body can grow.
const MAX_SWAPPED_FIELDS: usize = 16;

pub(super) struct Swap {
    pub name: String,
    pub secret: Arc<Secret>,
    pub placeholder: Placeholder,
}

/// Swaps the placeholders of several secrets at once. The workload chooses how far a placeholder reaches, so a search
/// after a swap could cut a value, and an echo of the rest would not be masked.
pub(super) fn swap_head(request: &mut Request, swaps: &[(&Swap, &str)]) -> Result<(), Problem> {
    for (name, sent) in &mut request.headers {
        let listed = swaps.iter().filter(|(swap, _)| swap.secret.headers.contains(name));
        let in_text = |text: &[u8]| {
            let edits = listed.clone().flat_map(|(swap, value)| {
                swap.placeholder.find(text).into_iter().map(move |at| (at, *value))
            });
            replace(text, edits.collect())
        };
        let Some((swap, _)) = listed.clone().find(|(swap, _)| swap.is_in_header(sent)) else {
            continue;
        };
        let swapped =
            in_text(sent.as_bytes()).or_else(|| Some(basic(&in_text(&basic_credentials(sent)?)?)));
        if let Some(swapped) = swapped {
            *sent = sensitive(&swap.name, swapped)?;
        }
    }
    if let Some(path) = swaps.iter().find_map(|(swap, value)| swap.in_path(request, value)) {
        set_path(request, &path)?;
    }
    if !swaps.iter().any(|(swap, _)| swap.is_in_query(request)) {
        return Ok(());
    }
    let escaped: Vec<_> = swaps.iter().map(|(swap, value)| (swap, escape(value))).collect();
    let in_pair = |pair: &str| {
        let edits = escaped.iter().flat_map(|(swap, value)| {
            swap.in_pair(pair).into_iter().map(move |at| (at, value.as_str()))
        });
        let swapped = replace(pair.as_bytes(), edits.collect());
        swapped.map_or_else(|| pair.to_owned(), |text| String::from_utf8_lossy(&text).into_owned())
    };
    let pairs: Vec<_> = query_pairs(request).map(in_pair).collect();
    set_query(request, &pairs)
}

impl Swap {
    pub fn is_in_head(&self, request: &Request) -> bool {
        let mut sent =
            self.secret.headers.iter().flat_map(|header| request.headers.get_all(header));
        sent.any(|sent| self.is_in_header(sent))
            || self.is_in_query(request)
            || self.in_path(request, "").is_some()
    }

    /// The values of the listed fields that hold the placeholder and nothing else.
    pub fn in_body(&self, body: &BodyFields) -> Vec<Range<usize>> {
        let listed =
            body.fields.iter().filter(|field| self.secret.spec.body_fields.contains(&field.name));
        listed
            .map(|field| field.value.clone())
            .filter(|value| self.placeholder.is_all_of(&body.start[value.clone()]))
            .take(MAX_SWAPPED_FIELDS)
            .collect()
    }

    pub fn is_in_header(&self, sent: &HeaderValue) -> bool {
        let is_in = |text: &[u8]| !self.placeholder.find(text).is_empty();
        is_in(sent.as_bytes()) || basic_credentials(sent).is_some_and(|pair| is_in(&pair))
    }

    fn is_in_query(&self, request: &Request) -> bool {
        !self.secret.spec.query_keys.is_empty()
            && query_pairs(request).any(|pair| !self.in_pair(pair).is_empty())
    }

    /// Where the placeholder is in `pair`, if its key is listed.
    fn in_pair(&self, pair: &str) -> Vec<Range<usize>> {
        let is_listed = self.secret.spec.query_keys.iter().any(|key| has_key(pair, key));
        let Some(equals) = pair.find('=').filter(|_| is_listed) else { return Vec::new() };
        let mut found = self.placeholder.find(pair.as_bytes());
        // An unfinished escape would change the value's first characters, and an echo of the rest would not be masked.
        found.retain(|at| {
            at.start > equals
                && !pair.as_bytes()[at.start.saturating_sub(2)..at.start].contains(&b'%')
        });
        found
    }

    fn in_path(&self, request: &Request, value: &str) -> Option<String> {
        self.secret.spec.path_prefixes.iter().find_map(|prefix| {
            let rest = request.target.path().strip_prefix(&**prefix)?;
            let found = self.placeholder.find(rest.as_bytes());
            let rest = &rest[found.first().filter(|at| at.start == 0)?.end..];
            // A dot segment would remove the end of a value that has slashes, and an echo of the rest would not be masked.
            let decoded = percent_encoding::percent_decode_str(rest).decode_utf8_lossy();
            let climbs = decoded.split(['/', '\\']).any(|segment| segment.starts_with(".."));
            (!climbs).then(|| [prefix.as_str(), &escape_path(value), rest].concat())
        })
    }
}
