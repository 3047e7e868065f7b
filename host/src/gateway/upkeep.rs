//! What a host does by itself, now and then.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::unistd::Pid;
use tokio::time::sleep;

use super::Gateway;
use crate::fingerprint::Fingerprint;
use crate::history::retention::STEPS;
use crate::log::{self, Level};

/// An instance or a connection is dropped after it has been idle for one to two of these.
const SWEEP_INTERVAL: Duration = Duration::from_secs(20);
/// How far the stored names may lag, and how long an abandoned container may stay.
const STATE_INTERVAL: Duration = Duration::from_secs(1);
/// How long after a restart a launcher that seems to live has to come back. It may be suspended.
const RETURN_WITHIN: Duration = Duration::from_secs(3600);
/// How often a quiet server looks for lines of the audit log that are too old.
const RETENTION_INTERVAL: Duration = Duration::from_secs(3600);
/// Files are polled, which works on every file system and however a file is replaced.
const FILE_INTERVAL: Duration = Duration::from_millis(200);

impl Gateway {
    /// Frees what has been idle, for as long as it is polled.
    pub async fn keep_tidy(self: Arc<Self>) {
        tokio::spawn(self.clone().keep_logs_within_budget());
        loop {
            sleep(SWEEP_INTERVAL).await;
            self.containers().iter().for_each(|container| container.sweep());
            self.drop_expired_results().await;
        }
    }

    async fn keep_logs_within_budget(self: Arc<Self>) {
        let [audit, history] = self.keep_mb.map(|mb| u64::from(mb.get()) << 20);
        // Each time when it was last done, and how much had been written then.
        let mut last: [Option<(Instant, u64)>; 2] = [None; 2];
        loop {
            sleep(STATE_INTERVAL).await;
            let written = self.journal.written();
            let mut is_due = |index: usize, budget: u64| {
                let is_due = last[index].is_none_or(|(time, then)| {
                    time.elapsed() > RETENTION_INTERVAL || written - then > budget / STEPS
                });
                is_due.then(|| last[index] = Some((Instant::now(), written))).is_some()
            };
            let trimming = async {
                if is_due(0, audit) {
                    self.journal.trim_audit().await?;
                }
                if is_due(1, history) {
                    let oversized = self.journal.oversized_logs(history).await?;
                    for container in self.containers() {
                        if let Some(keep) = oversized.get(&container.identity.incarnation) {
                            container.history.prune(*keep).await;
                        }
                    }
                }
                anyhow::Ok(())
            };
            if let Err(error) = trimming.await {
                log::line(Level::Warn, format_args!("cannot drop old history: {error:#}"));
            }
        }
    }

    /// Stores lockdowns, names and the ends of allowances, and erases the containers of launchers that ended while the host was down.
    pub async fn keep_state(self: Arc<Self>) {
        let mut work = self.drain.work();
        while work.unless_stopped(sleep(STATE_INTERVAL)).await.is_some() {
            for container in self.containers() {
                let _ = container.save_restrictions().await;
                container.forget_expired_allowances().await;
                container.save_names().await;
                self.report(&container).await;
                self.end_abandoned_job(&container).await;
                // In a fleet it may be a process of another machine's.
                let is_gone = |pid| {
                    self.fleet.is_none()
                        && pid > 0
                        && nix::sys::signal::kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH)
                        || container.tenure.since.elapsed() > RETURN_WITHIN
                };
                if container.attachments.load(SeqCst) == 0
                    && container.snapshot().settings.launcher.is_some_and(is_gone)
                {
                    self.erase_if_abandoned(&container).await;
                }
            }
        }
        for container in self.containers() {
            container.save_names().await;
        }
    }

    /// Swaps in the code of the configured handler `name` whenever its file has changed.
    pub async fn watch_file(self: Arc<Self>, name: String) {
        let file = &self.handlers.declared[&name].file;
        let (mut handled, mut seen) = (None, None);
        loop {
            sleep(FILE_INTERVAL).await;
            let now = Fingerprint::of(file);
            // Not until it has stopped changing: a build may still be writing it.
            if std::mem::replace(&mut seen, now) != now
                || std::mem::replace(&mut handled, now) == now
            {
                continue;
            }
            let Ok(wasm) = std::fs::read(file) else { continue };
            if self
                .handlers
                .get(&name)
                .is_some_and(|old| old.module.version() == crate::crypto::sha256(&wasm))
            {
                continue;
            }
            match self.reload(&name, wasm.into()).await {
                Ok(new) => log::line(
                    Level::Info,
                    format_args!("{name} is now at version {}", new.module.version()),
                ),
                Err(why) => log::line(
                    Level::Error,
                    format_args!(
                        "{name} stays as it was, as {} is not usable: {why}",
                        file.display()
                    ),
                ),
            }
        }
    }
}
