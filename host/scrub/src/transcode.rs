//! Bodies that are decoded, and encoded again, as they stream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame};
use outbound_message::{Body, BodyError, Coding, Decoder, Encoder};
use tokio::task::coop;

type Polled = Poll<Option<Result<Frame<Bytes>, BodyError>>>;

pub(crate) fn decoded(body: Body, coding: Coding) -> Body {
    Body::stream(Decoded { body, decoder: coding.decoder() })
}

pub(crate) fn encoded(body: Body, coding: Coding) -> Body {
    Body::stream(Encoded {
        body,
        encoder: Some(Encoder::new(coding)),
        is_flushed: true,
        last: None,
    })
}

/// The decoder's next chunk. A few bytes can decode to gigabytes, so other tasks get their turn.
pub(crate) fn poll_pull(
    decoder: &mut Decoder,
    cx: &mut Context<'_>,
) -> Poll<std::io::Result<Option<Bytes>>> {
    ready!(coop::poll_proceed(cx)).made_progress();
    Poll::Ready(decoder.pull())
}

struct Decoded {
    body: Body,
    decoder: Decoder,
}

impl HttpBody for Decoded {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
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
    /// None once the source has ended.
    encoder: Option<Encoder>,
    is_flushed: bool,
    /// The source's trailers or its error.
    last: Option<Result<Frame<Bytes>, BodyError>>,
}

impl HttpBody for Encoded {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        while let Some(mut encoder) = this.encoder.take() {
            let mut has_ended = false;
            match Pin::new(&mut this.body).poll_frame(cx) {
                Poll::Pending if this.is_flushed => {
                    this.encoder = Some(encoder);
                    return Poll::Pending;
                }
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
                    (this.last, has_ended) = (last, true);
                }
            }
            let output = encoder.take();
            this.encoder = (!has_ended).then_some(encoder);
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
        Poll::Ready(this.last.take())
    }
}
