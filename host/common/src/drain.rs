//! Graceful shutdown: lets work in progress finish before the server exits.

use tokio::sync::watch;

#[derive(Default)]
pub struct Drain(watch::Sender<bool>);

/// Shutdown waits until every guard has been dropped.
#[derive(Clone)]
pub struct DrainGuard(watch::Receiver<bool>);

impl Drain {
    pub fn guard(&self) -> DrainGuard {
        DrainGuard(self.0.subscribe())
    }

    pub fn is_draining(&self) -> bool {
        *self.0.borrow()
    }

    /// Signals shutdown to every guard, and waits until all of them are dropped.
    pub async fn run(&self) {
        self.0.send_replace(true);
        self.0.closed().await;
    }
}

impl DrainGuard {
    pub fn is_draining(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait_for_drain(&mut self) {
        let _ = self.0.wait_for(|draining| *draining).await;
    }

    /// Runs `work`. Cancels it and returns `None` if the server starts to drain first.
    pub async fn unless_draining<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.wait_for_drain() => None,
            done = work => Some(done),
        }
    }

    /// Runs a connection to completion, and calls `shut_down` on it when the server starts to drain.
    pub async fn serve<C: Future>(
        mut self,
        connection: C,
        shut_down: impl FnOnce(std::pin::Pin<&mut C>),
    ) -> C::Output {
        let mut connection = std::pin::pin!(connection);
        if let Some(ended) = self.unless_draining(connection.as_mut()).await {
            return ended;
        }
        shut_down(connection.as_mut());
        connection.await
    }
}
