//! Keeps each [gate](super::gate) of a container open for as long as the container is.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::door::Door;
use crate::container::{Container, Snapshot};
use crate::log::{self, Level};

/// How long a caller waits for the gates. Only opening one depends on the sidecar.
const SYNC_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a lockdown waits for a sidecar that was in the middle of opening a gate.
const OPENING_GRACE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct OpenGates(parking_lot::Mutex<Vec<Weak<Control>>>);

struct Control {
    door: Arc<Door>,
    /// The gate is open for as long as this is.
    socket: Mutex<Option<OwnedFd>>,
}

impl Container {
    /// Returns once its real interfaces and taps pass inbound traffic if it is open, and none if it is not.
    pub async fn sync_inbound(&self) {
        let controls: Vec<_> = self.gates.0.lock().iter().filter_map(Weak::upgrade).collect();
        let syncing = async {
            for control in controls {
                let _ = control.sync(self).await;
            }
        };
        let _ = timeout(SYNC_TIMEOUT, syncing).await;
    }

    async fn until_open_is(&self, wanted: bool) {
        self.until(|snapshot| (self.check_open(snapshot).is_ok() == wanted).then_some(())).await;
    }
}

/// Follows the container's state. Dropping the result closes the gate.
pub(super) fn control(container: Arc<Container>, door: Arc<Door>) -> impl Future<Output = ()> {
    let control = Arc::new(Control { door, socket: Mutex::default() });
    container.gates.0.lock().retain(|control| control.strong_count() > 0);
    container.gates.0.lock().push(Arc::downgrade(&control));
    async move {
        let mut has_warned = false;
        loop {
            match control.sync(&container).await {
                Ok(true) => {
                    container
                        .until(|snapshot| control.is_stale(&container, snapshot).then_some(()))
                        .await
                }
                // A lease can come back without a change.
                Ok(false) => drop(timeout(RETRY, container.until_open_is(true)).await),
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        let why = format!(
                            "inbound connections cannot be controlled ({error}); if its sidecar is of an earlier release, restart it"
                        );
                        log::about(&container.id, Level::Warn, why);
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }
}

impl Control {
    /// For a gate that was open. A caller of `sync_inbound` may have closed it since.
    fn is_stale(&self, container: &Container, snapshot: &Snapshot) -> bool {
        container.check_open(snapshot).is_err()
            || !self.socket.try_lock().is_ok_and(|socket| socket.is_some())
    }

    /// Returns whether the gate is open now.
    async fn sync(&self, container: &Container) -> std::io::Result<bool> {
        let is_open = || container.check_open(&container.current()).is_ok();
        let mut socket = self.socket.lock().await;
        if socket.is_none() && is_open() {
            let overtaken = async {
                container.until_open_is(false).await;
                sleep(OPENING_GRACE).await;
            };
            tokio::select! {
                opened = self.door.open_gate() => *socket = Some(opened?),
                () = overtaken => {}
            }
        }
        if let Some(socket) = socket.take_if(|_| !is_open()) {
            // Closing it waits for the packets that are passing through its rules.
            let _ = tokio::task::spawn_blocking(move || drop(socket)).await;
        }
        Ok(socket.is_some())
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if let (Some(socket), Ok(runtime)) =
            (self.socket.get_mut().take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn_blocking(move || drop(socket));
        }
    }
}
