//! The start, the health and the stop of a server.

use std::sync::Arc;

use serde_json::{Map, json};

use super::Gateway;
use crate::history::AdminChange;
use crate::log::{self, Level};
use crate::telemetry::Exporter;

impl Gateway {
    /// A start is how the configuration's handlers, grants and secrets change, so the audit log has them.
    pub async fn audit_start(&self) {
        let loaded = |name: &String| Some((name.clone(), self.handlers.get(name)?.audited()));
        let handlers: Map<_, _> = self.handlers.declared.keys().filter_map(loaded).collect();
        let secrets: Map<_, _> = self
            .configured_secrets
            .iter()
            .map(|(name, secret)| (name.clone(), secret.audited()))
            .collect();
        let policy = crate::crypto::sha256(json!(self.default_policy).to_string());
        let details = json!({"version": env!("CARGO_PKG_VERSION"), "cleanStop": self.journal.was_closed, "policy": policy, "handlers": handlers, "secrets": secrets});
        let by = &AdminChange::this_user();
        self.journal
            .audit_and_wait(AdminChange {
                by,
                action: "server.start",
                details,
                ..AdminChange::default()
            })
            .await;
    }

    /// Why it cannot do its job, if it cannot.
    pub async fn check_health(self: &Arc<Self>) -> anyhow::Result<()> {
        let gateway = self.clone();
        tokio::task::spawn_blocking(move || {
            gateway.state.iter().try_for_each(|state| state.check_health())
        })
        .await??;
        anyhow::ensure!(!self.journal.is_failing(), "the history cannot be written");
        Ok(())
    }

    /// Stores all that is left. Nothing can use the state afterwards.
    pub async fn close(self: &Arc<Self>) {
        let save_restrictions = async || {
            let mut saved = Ok(());
            for container in self.containers() {
                saved = saved.and(container.save_restrictions().await);
            }
            saved
        };
        let _ = save_restrictions().await;
        self.leave_fleet().await;
        self.journal.close().await;
        Exporter::finish(self).await;
        // Again, as `control.sock` takes a lockdown until the end.
        let closed = save_restrictions()
            .await
            .map_err(Into::into)
            .and_then(|()| self.state.iter().try_for_each(|state| state.close()));
        if let Err(error) = closed {
            log::line(
                Level::Warn,
                format_args!(
                    "cannot close the state, so it needs all of its files, as after a crash: {error:#}"
                ),
            );
        }
    }
}
