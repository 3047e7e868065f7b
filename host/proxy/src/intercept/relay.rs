//! Passes the bytes of an upgraded connection or a tunnel both ways.

use outbound_message::Problem;
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::dispatch::UpgradedConnection;

/// Relays until both sides have closed, one fails, or the connection is no longer allowed. A half-close is passed on,
/// and the other side may keep sending. The client's data is read only after `from_client` succeeds.
pub(super) async fn relay(
    from_client: impl Future<Output = Result<impl AsyncRead + Unpin, Problem>>,
    mut to_client: impl AsyncWrite + Unpin,
    UpgradedConnection { origin, outgoing, scrubber, is_websocket }: UpgradedConnection,
) -> Result<(), Problem> {
    let (mut from_origin, mut to_origin) = io::split(origin);
    // An I/O error on either side ends the relay, but is not reported as a problem.
    let outward = async {
        let (mut from_client, mut chunk) =
            (from_client.await.map_err(Some)?, Vec::with_capacity(16 * 1024));
        while from_client.read_buf(&mut chunk).await.map_err(|_| None)? > 0 {
            // Checked after the read, because the data may have been written after the revocation.
            outgoing.allowed().await.map_err(Some)?;
            to_origin.write_all(&chunk).await.and(to_origin.flush().await).map_err(|_| None)?;
            chunk.clear();
        }
        to_origin.shutdown().await.map_err(|_| None)
    };
    let inward = async {
        match &scrubber {
            Some(scrubber) if is_websocket => {
                scrubber.copy_frames(&mut from_origin, &mut to_client).await
            }
            Some(scrubber) => scrubber.copy_bytes(&mut from_origin, &mut to_client).await,
            None => io::copy(&mut from_origin, &mut to_client).await.map(drop),
        }
        .map_err(|_| None)?;
        to_client.shutdown().await.map_err(|_| None)
    };
    tokio::select! {
        biased;
        problem = outgoing.clone().revoked() => Err(problem),
        ended = async { tokio::try_join!(inward, outward) } => ended.err().flatten().map_or(Ok(()), Err),
    }
}
