//! Keeps a listener alive through errors.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use outbound_budget::Budget;
use outbound_common::drain::DrainGuard;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::warn;

/// The pause after a failed accept, for example when descriptors run out, so that the loop does not spin.
const BACKOFF: Duration = Duration::from_millis(50);
/// Failures are logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The connection budgets. Descriptors are per process, so any listener or dial may ask them to close idle connections.
static CONNECTIONS: OnceLock<[Budget; 2]> = OnceLock::new();
static LAST_LOGGED: Mutex<Option<Instant>> = Mutex::new(None);

/// Caps `wanted` connections at `1 / parts` of the process's descriptor limit, so that one kind of connection cannot
/// use them all.
pub(crate) fn cap_by_descriptors(wanted: usize, parts: usize) -> usize {
    let descriptors = getrlimit(Resource::Nofile).maximum;
    descriptors
        .and_then(|limit| usize::try_from(limit).ok())
        .map_or(wanted, |limit| wanted.min(limit / parts).max(1))
}

/// Permits for the connections of a listener that anyone can reach.
pub fn unauthenticated_permits() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(cap_by_descriptors(1024, 16)))
}

pub async fn next<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) => back_off("accept a connection", error).await,
        }
    }
}

pub(crate) fn close_when_descriptors_run_out(connections: [Budget; 2]) {
    let _ = CONNECTIONS.set(connections);
}

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Logs a failure to `attempt` something, closes idle connections if that can help, and pauses.
pub(crate) async fn back_off(attempt: &str, error: io::Error) {
    let mut advice = "";
    if is_out_of_descriptors(&error) {
        CONNECTIONS.get().into_iter().flatten().for_each(Budget::close_idle);
        advice = "; idle connections are being closed; raise the hard limit on open files";
    }
    let is_due = {
        let mut last = LAST_LOGGED.lock();
        last.take_if(|at| at.elapsed() >= LOG_INTERVAL);
        last.is_none().then(|| *last = Some(Instant::now())).is_some()
    };
    if is_due {
        warn!("cannot {attempt}: {error}{advice}");
    }
    tokio::time::sleep(BACKOFF).await;
}

/// Runs `serve` in a task for each connection, with one of `permits`, until the server drains.
pub async fn serve_tcp<F>(
    listener: TcpListener,
    permits: Arc<Semaphore>,
    mut work: DrainGuard,
    serve: impl Fn(TcpStream, OwnedSemaphorePermit) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let accept = || async {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        Ok((stream, permits.clone().acquire_owned().await.map_err(io::Error::other)?))
    };
    while let Some((stream, permit)) = work.unless_draining(next(accept)).await {
        tokio::spawn(serve(stream, permit));
    }
}
