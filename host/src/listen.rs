//! Keeps a listener alive through errors.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use outbound_budget::Budget;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::gateway::Work;
use crate::log::{self, Level};

/// After a failed accept, as when descriptors have run out, so that the loop does not spin.
const BACKOFF: Duration = Duration::from_millis(50);
/// Failures are logged at most this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Descriptors belong to the process, so any listener or dial may have these close idle connections.
static CONNECTIONS: OnceLock<[Budget; 2]> = OnceLock::new();
static LAST_LOGGED: Mutex<Option<Instant>> = Mutex::new(None);

/// `wanted` connections, but no more than one part in `parts` of the descriptors that this process
/// can have, so that those of one kind never take them all.
pub fn affordable(wanted: usize, parts: usize) -> usize {
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    descriptors
        .and_then(|most| usize::try_from(most).ok())
        .map_or(wanted, |most| wanted.min(most / parts).max(1))
}

/// Places for the connections of a listener that anyone can reach.
pub fn places_for_strangers() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(affordable(1024, 16)))
}

/// The next connection that `accept` yields.
pub async fn next<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) => back_off("accept a connection", error).await,
        }
    }
}

pub fn close_when_descriptors_run_out(connections: [Budget; 2]) {
    let _ = CONNECTIONS.set(connections);
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Logs a failure to `attempt` something, closes idle connections if that can help, and pauses.
pub async fn back_off(attempt: &str, error: io::Error) {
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
        log::line(Level::Warn, format_args!("cannot {attempt}: {error}{advice}"));
    }
    tokio::time::sleep(BACKOFF).await;
}

/// Runs `serve` in a task for each connection, with one of `places`, until the host drains.
pub async fn serve_tcp<F>(
    listener: TcpListener,
    places: Arc<Semaphore>,
    mut work: Work,
    serve: impl Fn(TcpStream, OwnedSemaphorePermit) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let accept = || async {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        Ok((stream, places.clone().acquire_owned().await.map_err(io::Error::other)?))
    };
    while let Some((stream, place)) = work.unless_stopped(next(accept)).await {
        tokio::spawn(serve(stream, place));
    }
}

pub fn raise_descriptor_limit() -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    Ok(())
}
