//! Buffers an entire body, so that its length and digest are known before any of it is sent upstream.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use aws_lc_rs::digest::{Context as Hasher, SHA256};
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use outbound_budget::{Reservation, Wait};
use outbound_common::crypto;
use outbound_message::{Body, BodySummary, Code, PolledFrame, Problem};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncSeekExt, AsyncWriteExt, ReadBuf};

use crate::budgets;
use crate::budgets::HeldBodies;

/// This much of the body stays in memory and is shown to approvers. The rest goes to an unnamed file.
const IN_MEMORY: usize = 64 * 1024;

struct HeldBody {
    start: Bytes,
    rest: Option<File>,
    trailers: Option<HeaderMap>,
    left: u64,
    /// Whether the body arrived with a stated length. If so, it is sent with one.
    has_length: bool,
    _reserved: [Reservation; 3],
}

pub(crate) async fn buffer(body: &mut Body, limits: &HeldBodies) -> Result<(), Problem> {
    if body.summary.is_some() || body.is_end_stream() {
        return Ok(());
    }
    let has_length = body.size_hint().exact().is_some();
    // If this function fails, the request must not continue with the remainder of its body.
    let no_room = || {
        Code::BodyTooLarge.because(
            "this body must be buffered in full, and there is no room for it (limits.heldBodiesMb, limits.hostHeldBodiesMb)",
        )
    };
    if http_body::Body::size_hint(body).lower() > limits.bytes.available() as u64 {
        return Err(no_room());
    }
    // Reserves two copies of the body's start, plus the file's buffer.
    let in_memory = body.size_hint().exact().unwrap_or(u64::MAX).min(IN_MEMORY as u64) as usize;
    let memory = budgets::buffer(3 * in_memory).await?;
    let (mut bytes, mut files) = (limits.bytes.reservation(), limits.files.reservation());
    let mut source = std::mem::replace(body, Body::failed());
    let (mut start, mut rest, mut trailers) = (Vec::new(), None, None);
    let (mut hasher, mut length) = (Hasher::new(&SHA256), 0_u64);
    while let Some(frame) = source.frame().await {
        let frame = frame.map_err(Problem::unreadable_body)?;
        let mut chunk = match frame.into_data() {
            Ok(chunk) => chunk,
            Err(frame) => {
                trailers = frame.into_trailers().ok();
                continue;
            }
        };
        bytes.try_resize(bytes.amount() + chunk.len()).map_err(|_| no_room())?;
        if bytes.amount() > IN_MEMORY {
            files.resize(1, Wait::ForRelease).await.map_err(|_| {
                Code::Overloaded
                    .because("too many bodies are being buffered for the limit on open files")
            })?;
        }
        hasher.update(&chunk);
        length += chunk.len() as u64;
        start.extend_from_slice(&chunk.split_to(chunk.len().min(IN_MEMORY - start.len())));
        spill(&mut rest, &chunk).await.map_err(storage_error)?;
    }
    if let Some(file) = &mut rest {
        file.flush().await.and(file.rewind().await).map_err(storage_error)?;
    }
    let held =
        BodySummary { length, sha256: crypto::hex(hasher.finish().as_ref()), start: start.clone() };
    *body = Body::stream(HeldBody {
        start: start.into(),
        rest,
        trailers,
        left: length,
        has_length,
        _reserved: [memory, bytes, files],
    });
    body.summary = Some(held.into());
    Ok(())
}

async fn spill(file: &mut Option<File>, bytes: &[u8]) -> io::Result<()> {
    match file {
        _ if bytes.is_empty() => Ok(()),
        Some(file) => file.write_all(bytes).await,
        None => {
            let file = file.insert(tempfile::tempfile()?.into());
            file.set_max_buf_size(IN_MEMORY);
            file.write_all(bytes).await
        }
    }
}

fn storage_error(error: io::Error) -> Problem {
    Code::HistoryUnwritable
        .because(format_args!("this body must be buffered in full, which failed: {error}"))
}

impl http_body::Body for HeldBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame<io::Error> {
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
