//! Decodes and re-encodes streaming bodies.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame};
use outbound_message::{Body, BodyError, Coding, Decoder, Encoder, PolledFrame};
use tokio::task::coop;

/// Also reserves memory for an encoder, because the result is later passed to [`encoded`].
pub(crate) fn decoded(body: Body, coding: Coding) -> Body {
    let mut decoder = coding.decoder();
    decoder.set_extra_memory(Encoder::size(coding));
    Body::stream(Decoded { body, decoder })
}

pub(crate) fn encoded(body: Body, coding: Coding) -> Body {
    Body::stream(Encoded {
        body,
        coding,
        encoder: None,
        has_ended: false,
        is_flushed: true,
        last: None,
    })
}

/// Returns the decoder's next chunk. A few bytes can decode to gigabytes, so this yields to other
/// tasks.
pub(crate) fn poll_pull(
    decoder: &mut Decoder,
    cx: &mut Context<'_>,
) -> Poll<std::io::Result<Option<Bytes>>> {
    ready!(coop::poll_proceed(cx)).made_progress();
    decoder.poll_pull(cx)
}

struct Decoded {
    body: Body,
    decoder: Decoder,
}

impl HttpBody for Decoded {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        loop {
            if let Some(chunk) = ready!(poll_pull(&mut self.decoder, cx))? {
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            match ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?.map(Frame::into_data)
            {
                Some(Ok(chunk)) => self.decoder.push(chunk),
                end => {
                    self.decoder.finish()?;
                    return Poll::Ready(end.and_then(Result::err).map(Ok));
                }
            }
        }
    }
}

/// Flushes whenever its source pauses.
struct Encoded {
    body: Body,
    coding: Coding,
    /// Created when the source first yields, because by then the encoder's memory has been
    /// reserved.
    encoder: Option<Encoder>,
    has_ended: bool,
    is_flushed: bool,
    /// The source's trailers or its error.
    last: Option<Result<Frame<Bytes>, BodyError>>,
}

impl HttpBody for Encoded {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let this = self.get_mut();
        while !this.has_ended {
            let polled = Pin::new(&mut this.body).poll_frame(cx);
            if polled.is_pending() && this.is_flushed {
                return Poll::Pending;
            }
            let encoder = this.encoder.get_or_insert_with(|| Encoder::new(this.coding));
            match polled {
                Poll::Pending => {
                    encoder.flush()?;
                    this.is_flushed = true;
                }
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                    encoder.write(&frame.into_data().unwrap_or_default())?;
                    this.is_flushed = false;
                }
                Poll::Ready(last) => {
                    if matches!(last, Some(Err(_))) {
                        encoder.flush()?
                    } else {
                        encoder.finish()?
                    }
                    (this.last, this.has_ended) = (last, true);
                }
            }
            let output = encoder.take();
            if this.has_ended {
                (this.encoder, this.body) = (None, Body::default());
            }
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
        Poll::Ready(this.last.take())
    }
}
