//! Secrets: values that the host puts into a request as it leaves, and that nobody else holds.

mod inject;
pub mod known;
mod secret;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;

use outbound_message::{Code, Problem};

pub use self::secret::{Secret, SecretSpec};
pub use self::source::{load, read_spec};

pub type SecretSet = BTreeMap<String, Arc<Secret>>;

/// The secrets that one container can use: its own, and the shared ones of other names.
pub struct Secrets<'a> {
    own: Arc<SecretSet>,
    shared: Arc<SecretSet>,
    /// The container's part of each placeholder.
    tag: &'a str,
}

/// Inside a longer text, a value shorter than this is more likely chance than a copy.
const RECOGNISABLE_LENGTH: usize = 8;

impl<'a> Secrets<'a> {
    pub fn new(own: Arc<SecretSet>, shared: Arc<SecretSet>, tag: &'a str) -> Self {
        Self { own, shared, tag }
    }

    pub fn reveal(&self, name: &str) -> Result<&str, Problem> {
        let secret = self.get(name)?;
        check_current(name, secret).map(|()| &*secret.spec.value)
    }

    /// The names and stand-ins of the secrets that have one.
    pub fn placeholders(&self) -> impl Iterator<Item = (&str, String)> {
        self.iter().filter_map(|(name, secret)| Some((name, self.placeholder(secret)?)))
    }

    /// `text` with placeholders in place of values. None if it holds a value that has none.
    pub fn conceal(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut concealed = text.to_vec();
        for secret in self.found_in(text) {
            concealed = replace(&concealed, &secret.spec.value, &self.placeholder(secret)?, |_| 0)
                .unwrap_or(concealed);
        }
        Some(concealed)
    }

    /// `text` without the values, for a log.
    pub fn mask(&self, text: &str) -> String {
        self.found_in(text.as_bytes())
            .into_iter()
            .fold(text.to_owned(), |text, secret| text.replace(&secret.spec.value, "[secret]"))
    }

    fn placeholder(&self, secret: &Secret) -> Option<String> {
        Some(known::public_prefix(&secret.spec.value).to_owned() + &self.bare_placeholder(secret)?)
    }

    /// A placeholder without its public prefix, which a rotation may change.
    fn bare_placeholder(&self, secret: &Secret) -> Option<String> {
        secret.spec.placeholder.then(|| ["outbound", self.tag, &secret.name_tag].concat())
    }

    /// Longest first, as one value may be part of another.
    fn found_in(&self, text: &[u8]) -> Vec<&Secret> {
        let occurs = |secret: &&Secret| match secret.spec.value.as_bytes() {
            short if short.len() < RECOGNISABLE_LENGTH => text == short,
            value => memchr::memmem::find(text, value).is_some(),
        };
        let mut found: Vec<_> = self
            .own
            .values()
            .chain(self.shared.values())
            .map(|secret| &**secret)
            .filter(occurs)
            .collect();
        found.sort_by_key(|secret| std::cmp::Reverse(secret.spec.value.len()));
        found
    }

    fn iter(&self) -> impl Iterator<Item = (&str, &Secret)> {
        let shared = self.shared.iter().filter(|(name, _)| !self.own.contains_key(*name));
        self.own.iter().chain(shared).map(|(name, secret)| (&**name, &**secret))
    }

    fn get(&self, name: &str) -> Result<&Secret, Problem> {
        let secret = self.own.get(name).or_else(|| self.shared.get(name));
        secret.map(|secret| &**secret).ok_or_else(|| {
            Code::SecretUnavailable.because(format_args!("this container has no secret {name}"))
        })
    }
}

fn check_current(name: &str, secret: &Secret) -> Result<(), Problem> {
    match secret.has_expired() {
        true => Err(Code::SecretUnavailable
            .because(format_args!("the secret {name} has expired; ask for it to be renewed"))),
        false => Ok(()),
    }
}

/// `text` with `to` for each `from`, unless there is no `from`. `lead` says how many of the bytes
/// before one go with it.
fn replace(text: &[u8], from: &str, to: &str, lead: impl Fn(&[u8]) -> usize) -> Option<Vec<u8>> {
    let mut found = memchr::memmem::find_iter(text, from).peekable();
    found.peek()?;
    let (mut replaced, mut done) = (Vec::with_capacity(text.len() + to.len()), 0);
    for at in found {
        replaced.extend_from_slice(&text[done..at - lead(&text[done..at])]);
        replaced.extend_from_slice(to.as_bytes());
        done = at + from.len();
    }
    replaced.extend_from_slice(&text[done..]);
    Some(replaced)
}
