//! Takes in a whole body, so that its length and its digest are known before any of it leaves.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use aws_lc_rs::digest::{Context as Hasher, SHA256};
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use outbound_message::{Body, Code, Held, Problem};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncSeekExt, AsyncWriteExt, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::crypto;

/// What stays in memory, and what an approver is shown. The rest goes to a file without a name.
const IN_MEMORY: usize = 64 * 1024;

struct Stored {
    start: Bytes,
    rest: Option<File>,
    trailers: Option<HeaderMap>,
    left: u64,
    /// Whether it came with its length, and so leaves with it.
    has_length: bool,
    _room: Option<OwnedSemaphorePermit>,
}

/// `room` has a permit for each KiB.
pub(super) async fn hold(body: &mut Body, room: &Arc<Semaphore>) -> Result<(), Problem> {
    if body.held.is_some() || body.is_end_stream() {
        return Ok(());
    }
    let has_length = body.size_hint().exact().is_some();
    // If this fails, the request must not go on with what is left of its body.
    let no_room = || {
        Code::TooLarge.because(
            "this body has to be held whole, and there is no room for it (limits.heldBodiesMb)",
        )
    };
    if http_body::Body::size_hint(body).lower().div_ceil(1024) > room.available_permits() as u64 {
        return Err(no_room());
    }
    let mut source = std::mem::replace(body, Body::failed());
    let (mut start, mut rest, mut trailers) = (Vec::new(), None, None);
    let (mut hasher, mut length, mut taken) =
        (Hasher::new(&SHA256), 0_u64, None::<OwnedSemaphorePermit>);
    while let Some(frame) = source.frame().await {
        let frame = frame.map_err(Problem::unreadable_body)?;
        let mut chunk = match frame.into_data() {
            Ok(chunk) => chunk,
            Err(frame) => {
                trailers = frame.into_trailers().ok();
                continue;
            }
        };
        let more = (length + chunk.len() as u64).div_ceil(1024) - length.div_ceil(1024);
        let permit = u32::try_from(more)
            .ok()
            .and_then(|more| room.clone().try_acquire_many_owned(more).ok());
        let permit = permit.ok_or_else(no_room)?;
        match &mut taken {
            Some(taken) => taken.merge(permit),
            none => *none = Some(permit),
        }
        hasher.update(&chunk);
        length += chunk.len() as u64;
        start.extend_from_slice(&chunk.split_to(chunk.len().min(IN_MEMORY - start.len())));
        spill(&mut rest, &chunk).await.map_err(unstorable)?;
    }
    if let Some(file) = &mut rest {
        file.flush().await.and(file.rewind().await).map_err(unstorable)?;
    }
    let held = Held { length, sha256: crypto::hex(hasher.finish().as_ref()), start: start.clone() };
    *body = Body::stream(Stored {
        start: start.into(),
        rest,
        trailers,
        left: length,
        has_length,
        _room: taken,
    });
    body.held = Some(held.into());
    Ok(())
}

async fn spill(file: &mut Option<File>, bytes: &[u8]) -> io::Result<()> {
    match file {
        _ if bytes.is_empty() => Ok(()),
        Some(file) => file.write_all(bytes).await,
        None => file.insert(tempfile::tempfile()?.into()).write_all(bytes).await,
    }
}

fn unstorable(error: io::Error) -> Problem {
    Code::HistoryUnwritable
        .because(format_args!("this body has to be held whole, which failed: {error}"))
}

impl http_body::Body for Stored {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut chunk = std::mem::take(&mut self.start);
        if self.left == 0 {
            return Poll::Ready(self.trailers.take().map(Frame::trailers).map(Ok));
        } else if let Some(file) = self.rest.as_mut().filter(|_| chunk.is_empty()) {
            let mut bytes = vec![0; IN_MEMORY];
            let mut buffer = ReadBuf::new(&mut bytes);
            ready!(Pin::new(file).poll_read(cx, &mut buffer))?;
            let count = buffer.filled().len();
            chunk = Bytes::from(bytes).slice(..count);
        }
        self.left = self.left.saturating_sub(chunk.len() as u64);
        Poll::Ready(Some(if chunk.is_empty() {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            Ok(Frame::data(chunk))
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.left == 0 && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.has_length { SizeHint::with_exact(self.left) } else { SizeHint::default() }
    }
}
