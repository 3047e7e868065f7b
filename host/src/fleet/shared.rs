//! Handlers, secrets and tokens, which every host holds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use crate::gateway::{Gateway, Rejection};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

impl Gateway {
    /// Makes a change, again if another host has made one to the same thing first. Returns once every host has
    /// applied it or has lost its lease.
    pub async fn everywhere<T, F: Future<Output = Result<T, Rejection>>>(
        self: &Arc<Self>,
        change: impl Fn() -> F,
    ) -> Result<T, Rejection> {
        let Some(fleet) = &self.fleet else { return change().await };
        let end = Instant::now() + fleet.patience();
        let made = loop {
            self.apply_changes(false).await.map_err(Rejection::unavailable)?;
            match change().await {
                Err(Rejection::Overtaken) if Instant::now() < end => self.check_lease()?,
                made => break made?,
            }
        };
        let unsure = |why: &dyn std::fmt::Display| {
            Rejection::Unavailable(format!(
                "the change is stored, but may not be in force on every host yet: {why:#}"
            ))
        };
        let generation = fleet.database.generation().await.map_err(|error| unsure(&error))?;
        let mut pause = FIRST_PAUSE;
        while let Some(name) =
            fleet.database.laggard(generation).await.map_err(|error| unsure(&error))?
        {
            if Instant::now() >= end {
                return Err(unsure(&format_args!("{name} has not applied it")));
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 5 / 4);
        }
        Ok(made)
    }

    /// Those that are new, or all: then whatever the database does not have goes.
    pub(super) async fn apply_changes(self: &Arc<Self>, is_whole: bool) -> Result<()> {
        let Some((fleet, state)) = self.in_fleet() else { return Ok(()) };
        let _turn = fleet.applying.lock().await;
        let changes = state.changes(is_whole).await?;
        self.adopt_secrets(changes.secrets, is_whole).await;
        self.adopt_tokens(changes.tokens, is_whole).await;
        self.adopt_handlers(changes.handlers, is_whole).await;
        fleet.database.set_applied(changes.generation).await
    }
}
