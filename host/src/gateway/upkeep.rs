//! What a host does by itself, now and then.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::Pid;
use tokio::time::sleep;

use super::Gateway;
use crate::fingerprint::Fingerprint;
use crate::log::{self, Level};

/// An instance or a connection is dropped after it has been idle for one to two of these.
const SWEEP_INTERVAL: Duration = Duration::from_secs(20);
/// How far the stored names may lag, and how long an abandoned container may stay.
const STATE_INTERVAL: Duration = Duration::from_secs(1);
/// How long after a restart a launcher that seems to live has to come back. It may be suspended.
const RETURN_WITHIN: Duration = Duration::from_secs(3600);
/// Files are polled, which works on every file system and however a file is replaced.
const FILE_INTERVAL: Duration = Duration::from_millis(200);

impl Gateway {
    /// Frees what has been idle, for as long as it is polled.
    pub async fn keep_tidy(self: Arc<Self>) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            self.containers().iter().for_each(|container| container.sweep());
            self.drop_expired_results().await;
        }
    }

    /// Ends allowances, stores names, and erases the containers of launchers that ended while the host was down.
    pub async fn keep_state(self: Arc<Self>) {
        let mut work = self.drain.work();
        while work.unless_stopped(sleep(STATE_INTERVAL)).await.is_some() {
            for container in self.containers() {
                container.end_allowances().await;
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
