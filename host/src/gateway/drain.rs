//! Lets work in progress finish before the host ends.

use tokio::sync::watch;

#[derive(Default)]
pub struct Drain(watch::Sender<bool>);

/// Something that the host waits for. Dropping it says that it is done.
#[derive(Clone)]
pub struct Work(watch::Receiver<bool>);

impl Drain {
    pub fn work(&self) -> Work {
        Work(self.0.subscribe())
    }

    pub fn has_begun(&self) -> bool {
        *self.0.borrow()
    }

    /// Tells all work to wind up, and waits until it has.
    pub async fn run(&self) {
        self.0.send_replace(true);
        self.0.closed().await;
    }
}

impl Work {
    pub fn is_told_to_stop(&self) -> bool {
        *self.0.borrow()
    }

    /// Returns once the host is draining.
    pub async fn told_to_stop(&mut self) {
        let _ = self.0.wait_for(|draining| *draining).await;
    }

    /// Runs `work`, unless the host starts to drain first.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.told_to_stop() => None,
            done = work => Some(done),
        }
    }

    /// Runs a connection to its end, and has `wind_up` tell it when the host starts to drain.
    pub async fn serve<C: Future>(
        mut self,
        connection: C,
        wind_up: impl FnOnce(std::pin::Pin<&mut C>),
    ) -> C::Output {
        let mut connection = std::pin::pin!(connection);
        if let Some(ended) = self.unless_stopped(connection.as_mut()).await {
            return ended;
        }
        wind_up(connection.as_mut());
        connection.await
    }
}
