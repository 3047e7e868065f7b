//! Bodies that a handler reads, writes, peeks at or moves.

use std::pin::Pin;
use std::task::{Context, Poll};

use ::http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use ::http::{HeaderMap, HeaderValue};
use bytes::Bytes;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use outbound_message::{Body, BodyError, Code, Decoder, Problem};
use tokio::sync::mpsc;
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Reply, headers};
use crate::bindings::http;
use crate::memory::Budget;
use crate::meter::Signals;
use crate::state::State;

/// Chunks that a writer can be ahead of its reader.
const PIPE_CHUNKS: usize = 16;

/// A body in a handler's hands.
#[derive(Default)]
pub(crate) struct Reader {
    body: Body,
    /// The `content-encoding` that it came with.
    encoding: Vec<HeaderValue>,
    /// Made by the first read.
    decoder: Option<Decoder>,
    trailers: HeaderMap,
}

/// The end of the stream is an explicit `None`, so that a dropped writer is an error.
pub(crate) struct Writer(mpsc::Sender<Option<Frame<Bytes>>>);

struct Pipe {
    frames: mpsc::Receiver<Option<Frame<Bytes>>>,
}

impl Reader {
    /// Takes the body out of a message, with the headers that describe it.
    pub(super) fn take(headers: &mut HeaderMap, body: &mut Body) -> Option<Self> {
        if body.is_end_stream() {
            return None;
        }
        let encoding = headers.get_all(CONTENT_ENCODING).iter().cloned().collect();
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
        body.held = None;
        Some(Self { body: std::mem::take(body), encoding, ..Self::default() })
    }

    /// Makes this the body of a message.
    pub(super) fn put(self, headers: &mut HeaderMap, body: &mut Body) {
        headers.remove(CONTENT_LENGTH);
        headers.remove(CONTENT_ENCODING);
        if self.decoder.is_some() && !self.encoding.is_empty() {
            let maker = self.body.maker;
            *body = Body::stream(self);
            body.maker = maker;
            return;
        }
        *body = self.body;
        for value in self.encoding {
            // Only a message that is full of headers refuses one, and no peer would take it.
            let _ = headers.try_append(CONTENT_ENCODING, value);
        }
    }

    /// One that comes from elsewhere than the handler.
    pub(super) fn of(body: Body) -> Self {
        Self { body, ..Self::default() }
    }

    pub(super) fn is_made_by(&self, instance: &Signals) -> bool {
        self.body.maker == instance.id()
    }

    async fn read(&mut self) -> Result<Option<Bytes>, BodyError> {
        while let Some(frame) = self.frame().await {
            match frame?.into_data() {
                Ok(chunk) => return Ok(Some(chunk)),
                Err(frame) => self.trailers = frame.into_trailers().unwrap_or_default(),
            }
        }
        Ok(None)
    }
}

/// The decoded frames.
impl http_body::Body for Reader {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let this = self.get_mut();
        let decoder = match &mut this.decoder {
            Some(decoder) => decoder,
            none => none.insert(Decoder::new(&this.encoding)?),
        };
        loop {
            if let Some(chunk) = std::task::ready!(decoder.poll_pull(cx))? {
                return Poll::Ready(Some(Ok(Frame::data(chunk))));
            }
            match std::task::ready!(Pin::new(&mut this.body).poll_frame(cx))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(chunk)) => decoder.push(chunk),
                end => {
                    decoder.finish()?;
                    return Poll::Ready(end.and_then(Result::err).map(Ok));
                }
            }
        }
    }
}

impl http_body::Body for Pipe {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        self.frames.poll_recv(cx).map(|received| match received {
            Some(frame) => frame.map(Ok),
            None => Some(Err("the handler did not finish the body".into())),
        })
    }
}

/// `peek`, for a request or a response.
pub(super) async fn peek(
    headers: &HeaderMap,
    body: &mut Body,
    limit: u32,
    signals: &Signals,
    budget: &mut Budget,
) -> Result<Result<http::Prefix, Problem>> {
    let _waiting = (body.maker != signals.id()).then(|| signals.network_wait());
    let decoder = match Decoder::new(headers.get_all(CONTENT_ENCODING)) {
        Ok(decoder) => decoder,
        Err(error) => return Ok(Err(Problem::unreadable_body(error))),
    };
    // The bytes will be in the body, in the result and in the guest.
    let affordable = budget.room() / 3;
    let before = body.buffered();
    let prefix = body.peek(affordable.min(limit as usize), decoder).await;
    budget.spend_for_call(body.buffered() - before)?;
    Ok(prefix
        .map(|prefix| http::Prefix { bytes: prefix.bytes, complete: prefix.complete })
        .map_err(Problem::unreadable_body))
}

impl State {
    fn new_body(&mut self, mut body: Body) -> Result<Resource<http::Body>> {
        body.maker = self.signals.id();
        self.handles.insert(Reader { body, ..Reader::default() })
    }

    /// Waiting on a pipe that nobody else can be reading is not waiting on the network.
    async fn send_frame(
        &mut self,
        pipe: &Writer,
        frame: Option<Frame<Bytes>>,
    ) -> Result<(), Problem> {
        let waiting = self.call.has_audience.then(|| self.signals.network_wait());
        pipe.0.send(frame).await.map_err(|_| Code::Body.because("the body's reader has gone"))?;
        if waiting.is_some() {
            self.signals.progress();
        }
        Ok(())
    }
}

impl http::HostBody for State {
    fn new(&mut self, bytes: Vec<u8>) -> Result<Resource<http::Body>> {
        self.new_body(self.budget.hold(bytes)?.into())
    }

    fn pipe(&mut self) -> Result<(Resource<http::Body>, Resource<http::Writer>)> {
        let (writer, frames) = mpsc::channel(PIPE_CHUNKS);
        Ok((self.new_body(Body::stream(Pipe { frames }))?, self.handles.insert(Writer(writer))?))
    }

    async fn read(&mut self, handle: Resource<http::Body>) -> Reply<Option<Vec<u8>>> {
        or_reply!(self, self.check_no_view());

        let reader = self.handles.get(&handle)?;
        let waiting = (reader.body.maker != self.signals.id()).then(|| self.signals.network_wait());
        let chunk = reader.read().await;
        if waiting.is_some() && matches!(chunk, Ok(Some(_))) {
            self.signals.progress();
        }
        self.reply(chunk.map(|chunk| chunk.map(Vec::from)).map_err(Problem::unreadable_body))
    }

    fn trailers(&mut self, handle: Resource<http::Body>) -> Result<http::Headers> {
        Ok(headers::list(&self.handles.get(&handle)?.trailers))
    }

    fn drop(&mut self, handle: Resource<http::Body>) -> Result<()> {
        self.handles.release(handle);
        Ok(())
    }
}

impl http::HostWriter for State {
    async fn write(&mut self, handle: Resource<http::Writer>, bytes: Vec<u8>) -> Reply<()> {
        or_reply!(self, self.check_no_view());
        let writer = Writer(self.handles.get(&handle)?.0.clone());
        if bytes.is_empty() {
            return Ok(Ok(()));
        }
        let sent = self.send_frame(&writer, Some(Frame::data(self.budget.hold(bytes)?))).await;
        self.reply(sent)
    }

    async fn finish(
        &mut self,
        handle: Resource<http::Writer>,
        trailers: http::Headers,
    ) -> Reply<()> {
        let writer = self.handles.take(handle)?;
        or_reply!(self, self.check_no_view());

        self.budget.spend_for_call(
            trailers.iter().map(|(name, value)| headers::cost(name, value)).sum(),
        )?;
        let finish = async {
            let mut map = HeaderMap::new();
            for (name, value) in trailers {
                headers::write(&mut map, headers::Write::Append, &name, value)?;
            }
            if !map.is_empty() {
                self.send_frame(&writer, Some(Frame::trailers(map))).await?;
            }
            // A reader that knew the length has rightly gone by now.
            let _ = self.send_frame(&writer, None).await;
            Ok(())
        };
        let finished = finish.await;
        self.reply(finished)
    }

    fn drop(&mut self, handle: Resource<http::Writer>) -> Result<()> {
        self.handles.release(handle);
        Ok(())
    }
}
