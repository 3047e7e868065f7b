//! Keeps a listener alive through errors.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::gateway::Work;

/// After a failed accept, as when descriptors have run out, so that the loop does not spin.
const BACKOFF: Duration = Duration::from_millis(50);

/// The next connection that `accept` yields.
pub async fn next<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(_) => tokio::time::sleep(BACKOFF).await,
        }
    }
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
