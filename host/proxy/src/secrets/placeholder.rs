//! Finds a secret's placeholder in a request's credentials, and swaps it for the value.

use http::HeaderValue;
use http::header::Entry;
use outbound_message::{Problem, Request};

use super::request_parts::{
    basic, basic_credentials, escape, has_key, query_pairs, sensitive, set_query,
};
use super::{Secret, known, replace};

pub(super) struct Placeholder<'a> {
    pub name: &'a str,
    pub secret: &'a Secret,
    /// The placeholder without its public prefix. Any known prefix before it is replaced too.
    pub text: String,
}

impl Placeholder<'_> {
    pub fn is_in(&self, request: &Request) -> bool {
        let mut sent =
            self.secret.headers.iter().flat_map(|header| request.headers.get_all(header));
        sent.any(|sent| self.in_header(sent, "").is_some()) || self.is_in_query(request)
    }

    pub fn swap(&self, request: &mut Request, value: &str) -> Result<(), Problem> {
        for header in &self.secret.headers {
            let Ok(Entry::Occupied(mut entry)) = request.headers.try_entry(header) else {
                continue;
            };
            for sent in entry.iter_mut() {
                if let Some(swapped) = self.in_header(sent, value) {
                    *sent = sensitive(self.name, swapped)?;
                }
            }
        }
        if !self.is_in_query(request) {
            return Ok(());
        }
        let pairs: Vec<_> = query_pairs(request)
            .map(|pair| self.in_pair(pair, value).unwrap_or_else(|| pair.to_owned()))
            .collect();
        set_query(request, &pairs)
    }

    fn is_in_query(&self, request: &Request) -> bool {
        !self.secret.spec.query_keys.is_empty()
            && query_pairs(request).any(|pair| self.in_pair(pair, "").is_some())
    }

    fn in_header(&self, sent: &HeaderValue, value: &str) -> Option<Vec<u8>> {
        self.in_text(sent.as_bytes(), value)
            .or_else(|| Some(basic(&self.in_text(&basic_credentials(sent)?, value)?)))
    }

    fn in_pair(&self, pair: &str, value: &str) -> Option<String> {
        self.secret.spec.query_keys.iter().find(|key| has_key(pair, key))?;
        String::from_utf8(self.in_text(pair.as_bytes(), &escape(value))?).ok()
    }

    /// Returns `text` with the placeholder swapped, or `None` if it has none.
    fn in_text(&self, text: &[u8], value: &str) -> Option<Vec<u8>> {
        replace(text, &self.text, value, known::trailing_prefix)
    }
}
