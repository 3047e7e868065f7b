//! Secrets: values that the host puts into a request as it leaves, and that nobody else holds.

pub mod foreign;
mod identity;
mod inject;
mod isolation;
pub mod known;
mod oauth;
mod placeholder;
mod places;
pub mod recognize;
mod renewable;
mod secret;
mod sigv4;
pub mod source;
mod value;

use std::collections::BTreeMap;
use std::sync::Arc;

use outbound_message::{Code, Problem};
use parking_lot::Mutex;

pub use self::identity::{Issuer, Jwks, SigningKey};
pub use self::isolation::Isolation;
use self::renewable::Renewable;
pub use self::renewable::Term;
pub use self::secret::{Secret, SecretSpec};
use self::value::Value;
use crate::container::Container;

pub type SecretSet = BTreeMap<String, Arc<Secret>>;

/// The secrets that one container can use: its own, and the shared ones of other names.
pub struct Secrets<'a> {
    own: Arc<SecretSet>,
    shared: Arc<SecretSet>,
    /// The container's part of each placeholder.
    tag: &'a str,
    wallet: &'a Wallet,
}

/// What the host holds for one container besides its secrets.
#[derive(Default)]
pub struct Wallet {
    /// The access tokens that its identity got, by the name of their secret, with the revision of that
    /// and the labels that they were got under.
    tokens: Mutex<BTreeMap<String, (String, Arc<Renewable>)>>,
    issued: foreign::Issued,
}

/// A value, and where it was taken from.
type Taken = (Arc<Value>, Arc<Renewable>);

const PLACEHOLDER_START: &str = "outbound";
/// Inside a longer text, a value shorter than this is more likely chance than a copy.
const RECOGNISABLE_LENGTH: usize = 8;

impl<'a> Secrets<'a> {
    pub fn new(
        own: Arc<SecretSet>,
        shared: Arc<SecretSet>,
        tag: &'a str,
        wallet: &'a Wallet,
    ) -> Self {
        Self { own, shared, tag, wallet }
    }

    pub async fn reveal(&self, name: &str, container: &Arc<Container>) -> Result<Vec<u8>, Problem> {
        Ok(self.take(name, self.get(name)?, container).await?.0.text.clone().into())
    }

    /// The names and stand-ins of the secrets that have one.
    pub fn placeholders(&self) -> impl Iterator<Item = (&str, String)> {
        self.iter().filter_map(|(name, secret)| Some((name, self.placeholder(secret)?)))
    }

    /// `text` with placeholders in place of values. None if it holds a value that has none.
    pub fn conceal(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut concealed = text.to_vec();
        for (secret, value) in self.found_in(text) {
            concealed =
                replace(&concealed, &value, &self.placeholder(secret)?, |_| 0).unwrap_or(concealed);
        }
        Some(concealed)
    }

    /// `text` without the values, for a log.
    pub fn mask(&self, text: &str) -> String {
        self.found_in(text.as_bytes())
            .into_iter()
            .fold(text.to_owned(), |text, (_, value)| text.replace(&value, "[secret]"))
    }

    /// What `secret` stands for now: its value, or an access token.
    async fn take(
        &self,
        name: &str,
        secret: &Arc<Secret>,
        container: &Arc<Container>,
    ) -> Result<Taken, Problem> {
        if secret.has_expired() {
            return Err(Code::SecretUnavailable
                .because(format_args!("the secret {name} has expired; ask for it to be renewed")));
        }
        if secret.spec.oauth.is_none() {
            return Ok((secret.value(name).await?, secret.values.clone()));
        }
        let tokens = if secret.needs_identity() {
            self.wallet.tokens_of(
                name,
                format!("{} {:?}", secret.revision, container.current().settings.labels),
            )
        } else {
            secret.tokens.clone()
        };
        let fetch = || oauth::fetch(name.to_owned(), secret.clone(), container.clone());
        Ok((Box::pin(tokens.get(fetch)).await?, tokens))
    }

    /// All that `secret` has lately stood for.
    fn remembered(&self, name: &str, secret: &Secret) -> Vec<Arc<Value>> {
        let mut values = secret.values.remembered();
        values.extend(secret.tokens.remembered());
        values.extend(
            self.wallet.tokens.lock().get(name).into_iter().flat_map(|(_, own)| own.remembered()),
        );
        values
    }

    fn placeholder(&self, secret: &Secret) -> Option<String> {
        let values = secret.values.remembered();
        let value = values.first().filter(|_| secret.spec.oauth.is_none());
        Some(
            value.map_or("", |value| known::public_prefix(&value.text)).to_owned()
                + &self.bare_placeholder(secret)?,
        )
    }

    /// A placeholder without its public prefix, which a rotation may change.
    fn bare_placeholder(&self, secret: &Secret) -> Option<String> {
        secret.spec.placeholder.then(|| [PLACEHOLDER_START, self.tag, &secret.name_tag].concat())
    }

    /// Longest first, as one value may be part of another.
    fn found_in(&self, text: &[u8]) -> Vec<(&Secret, String)> {
        let occurs = |part: &&str| match part.as_bytes() {
            short if short.len() < RECOGNISABLE_LENGTH => text == short,
            value => memchr::memmem::find(text, value).is_some(),
        };
        let mut found = Vec::new();
        for (name, secret) in self.own.iter().chain(&*self.shared) {
            for value in self.remembered(name, secret) {
                found.extend(value.parts().filter(occurs).map(|part| (&**secret, part.to_owned())));
            }
        }
        found.sort_by_key(|(_, part)| std::cmp::Reverse(part.len()));
        found
    }

    fn iter(&self) -> impl Iterator<Item = (&str, &Arc<Secret>)> {
        let shared = self.shared.iter().filter(|(name, _)| !self.own.contains_key(*name));
        self.own.iter().chain(shared).map(|(name, secret)| (&**name, secret))
    }

    fn get(&self, name: &str) -> Result<&Arc<Secret>, Problem> {
        self.own.get(name).or_else(|| self.shared.get(name)).ok_or_else(|| {
            Code::SecretUnavailable.because(format_args!("this container has no secret {name}"))
        })
    }
}

impl Wallet {
    fn tokens_of(&self, name: &str, terms: String) -> Arc<Renewable> {
        let mut all = self.tokens.lock();
        let (known, tokens) = all.entry(name.to_owned()).or_default();
        if *known != terms {
            let earlier = std::mem::take(tokens);
            tokens.succeed(&earlier);
            *known = terms;
        }
        tokens.clone()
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
