//! Keeps a container's inbound gates open exactly while the container accepts traffic.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use outbound_ipc::netns_dialer::NetnsDialer;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::container::{Container, Snapshot};

/// How long a caller waits for the gates. Opening a gate depends on the sidecar, but closing one does not.
const SYNC_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a lockdown waits for a sidecar that was in the middle of opening a gate.
const OPENING_GRACE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct OpenGates(parking_lot::Mutex<Vec<Weak<Gate>>>);

struct Gate {
    dialer: Arc<NetnsDialer>,
    /// The gate stays open until this socket is closed.
    socket: Mutex<Option<OwnedFd>>,
}

impl Container {
    /// Waits until the container's real interfaces and taps pass or block inbound traffic to match its state.
    pub async fn sync_inbound(&self) {
        let gates: Vec<_> = self.gates.0.lock().iter().filter_map(Weak::upgrade).collect();
        let syncing = async {
            for control in gates {
                let _ = control.sync(self).await;
            }
        };
        let _ = timeout(SYNC_TIMEOUT, syncing).await;
    }

    async fn wait_until_open_is(&self, wanted: bool) {
        self.wait_until(|snapshot| (self.check_open(snapshot).is_ok() == wanted).then_some(()))
            .await;
    }
}

/// Opens and closes a gate to follow the container's state. Dropping the future closes the gate.
pub fn control(container: Arc<Container>, dialer: Arc<NetnsDialer>) -> impl Future<Output = ()> {
    let control = Arc::new(Gate { dialer, socket: Mutex::default() });
    container.gates.0.lock().retain(|control| control.strong_count() > 0);
    container.gates.0.lock().push(Arc::downgrade(&control));
    async move {
        let mut has_warned = false;
        loop {
            match control.sync(&container).await {
                Ok(true) => {
                    container
                        .wait_until(|snapshot| control.is_stale(&container, snapshot).then_some(()))
                        .await
                }
                // Polls, because regaining the lease does not notify the container.
                Ok(false) => drop(timeout(RETRY, container.wait_until_open_is(true)).await),
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        let why = format!(
                            "inbound connections cannot be controlled ({error}); if its sidecar is of an earlier release, restart it"
                        );
                        warn!(container = %container.id, "{why}");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }
}

impl Gate {
    /// Whether a gate that was open needs syncing. A caller of `sync_inbound` may have closed it since.
    fn is_stale(&self, container: &Container, snapshot: &Snapshot) -> bool {
        container.check_open(snapshot).is_err()
            || !self.socket.try_lock().is_ok_and(|socket| socket.is_some())
    }

    /// Returns whether the gate is open now.
    async fn sync(&self, container: &Container) -> std::io::Result<bool> {
        let is_open = || container.check_open(&container.current()).is_ok();
        let mut socket = self.socket.lock().await;
        if socket.is_none() && is_open() {
            let cancelled = async {
                container.wait_until_open_is(false).await;
                sleep(OPENING_GRACE).await;
            };
            tokio::select! {
                opened = self.dialer.open_gate() => *socket = Some(opened?),
                () = cancelled => {}
            }
        }
        if let Some(socket) = socket.take_if(|_| !is_open()) {
            // Closing the socket blocks until in-flight packets have passed through its rules.
            let _ = tokio::task::spawn_blocking(move || drop(socket)).await;
        }
        Ok(socket.is_some())
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        if let (Some(socket), Ok(runtime)) =
            (self.socket.get_mut().take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn_blocking(move || drop(socket));
        }
    }
}
