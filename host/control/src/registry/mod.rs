//! The containers, tokens, handlers and shared secrets of one server, and every change to them.
//!
//! Each change is checked, then stored, then applied. It must not be cancelled in between.

mod containers;
mod handlers;
mod registration;
mod secrets;
mod tokens;

use std::sync::Arc;

use outbound_common::Rejection;
use outbound_proxy::container::{Container, Snapshot};
use outbound_proxy::history::SERVER;
use outbound_proxy::secrets::SecretSet;
use outbound_proxy::services::Services;

pub use self::containers::{Containers, Ownership};
pub use self::handlers::Handlers;
pub(crate) use self::handlers::report_missing;
pub use self::registration::{Registration, Run};
pub use self::secrets::SharedSecrets;
pub use self::tokens::{Principal, TokenSpec, TokenTable, Tokens};

pub struct Registry {
    pub containers: Arc<Containers>,
    pub tokens: Tokens,
    pub handlers: Handlers,
    pub secrets: SharedSecrets,
}

impl Registry {
    /// `configured` are the secrets of the configuration file.
    pub fn new(services: &Arc<Services>, tokens: TokenTable, configured: SecretSet) -> Self {
        let containers = Arc::new(Containers::new(services.clone()));
        Self {
            tokens: Tokens::new(services.clone(), containers.clone(), tokens),
            handlers: Handlers::new(services.clone(), containers.clone()),
            secrets: SharedSecrets::new(services.clone(), configured),
            containers,
        }
    }

    /// Erases `container` and its tokens, unless `allowed` returns an error.
    pub async fn erase(
        &self,
        container: &Container,
        by: &str,
        allowed: impl FnOnce(&Snapshot) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        self.containers.erase(container, by, allowed).await?;
        self.tokens.revoke_for_container(container).await;
        Ok(())
    }

    /// Erases a container that `run` created, unless a launcher is attached to it.
    pub async fn erase_if_abandoned(&self, container: &Container) {
        let check = |snapshot: &Snapshot| {
            let is_abandoned = snapshot.settings.launcher.is_some() && !container.is_attached();
            is_abandoned.then_some(()).ok_or(Rejection::Precondition)
        };
        // If this fails, the background task retries it.
        let _ = self.erase(container, SERVER, check).await;
    }
}
