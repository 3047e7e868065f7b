//! Changes to the secrets that all containers share.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Gateway, Precondition, Rejection};
use crate::container::check_secrets_growth;
use crate::history::AdminChange;
use crate::secrets::{Secret, SecretSet};

impl Gateway {
    /// Sets a secret, or with none removes it, which brings back a configured one of its name.
    pub async fn set_secret(
        &self,
        name: &str,
        secret: Option<Arc<Secret>>,
        expected: &Precondition,
        by: &str,
    ) -> Result<(), Rejection> {
        let _turn = self.changing.lock().await;
        let mut secrets = (*self.secrets.load_full()).clone();
        let old = secrets.get(name).cloned();
        if secret.is_none() && old.as_ref().is_some_and(|old| old.is_configured) {
            return Err(Rejection::Conflict(format!(
                "the secret {name} comes from the configuration file; remove it there"
            )));
        } else if old.is_none() && secret.is_none() {
            return Err(Rejection::missing("secret", name));
        }
        expected.check(old.as_ref().map(|old| old.etag()).as_deref())?;
        let changed = secret.iter().map(|secret| (name.to_owned(), secret.clone()));
        check_secrets_growth(&secrets.clone().into_iter().chain(changed).collect(), &secrets)?;
        if let Some(state) = &self.state {
            state.set_secret(name, secret.as_deref()).await?;
        }
        let (action, details) =
            secret.as_ref().map_or(("secret.delete", serde_json::Value::Null), |secret| {
                ("secret.set", secret.audited())
            });
        self.put_secret(&mut secrets, name, secret);
        self.secrets.store(secrets.into());
        self.journal
            .audit_and_wait(AdminChange { by, action, container: "", name: Some(name), details })
            .await;
        Ok(())
    }

    /// Puts in force what is stored. If that `is_whole`, any other that came through the API goes.
    pub async fn adopt_secrets(
        &self,
        mut stored: BTreeMap<String, Option<Arc<Secret>>>,
        is_whole: bool,
    ) {
        let _turn = self.changing.lock().await;
        let mut secrets = (*self.secrets.load_full()).clone();
        for name in secrets.keys().filter(|_| is_whole) {
            stored.entry(name.clone()).or_default();
        }
        for (name, secret) in stored {
            let known = secrets.get(&name).filter(|known| !known.is_configured);
            if known.map(|known| &known.revision) != secret.as_ref().map(|secret| &secret.revision)
            {
                self.put_secret(&mut secrets, &name, secret);
            }
        }
        self.secrets.store(secrets.into());
    }

    fn put_secret(&self, secrets: &mut SecretSet, name: &str, secret: Option<Arc<Secret>>) {
        let old = secrets.remove(name);
        let secret = secret.or_else(|| self.configured_secrets.get(name).cloned());
        secret.iter().for_each(|secret| secret.succeed(old.as_ref()));
        secrets.extend(secret.map(|secret| (name.to_owned(), secret)));
    }
}
