//! The `body` and `writer` resources, and `peek`.

use ::http::HeaderMap;
use ::http::header::CONTENT_ENCODING;
use bytes::Bytes;
use http_body::Frame;
use outbound_message::{Body, Code, Decoder, Problem};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Reply, headers};
use crate::bindings::http;
use crate::body::{BodyReader, BodyWriter, pipe};
use crate::memory::InstanceBudget;
use crate::meter::CallSignals;
use crate::state::InstanceState;

/// Implements `peek` for both requests and responses.
pub(super) async fn peek(
    headers: &HeaderMap,
    body: &mut Body,
    limit: u32,
    signals: &CallSignals,
    budget: &mut InstanceBudget,
) -> Result<Result<http::Prefix, Problem>> {
    let _waiting = (body.producer_id != signals.id()).then(|| signals.network_wait());
    let decoder = match Decoder::new(headers.get_all(CONTENT_ENCODING)) {
        Ok(decoder) => decoder,
        Err(error) => return Ok(Err(Problem::unreadable_body(error))),
    };
    // There will be three copies of the bytes: in the body, in the result and in the guest.
    let affordable = budget.available() / 3;
    let before = body.buffered();
    let prefix = body.peek(affordable.min(limit as usize), decoder).await;
    budget.charge_for_call(body.buffered() - before)?;
    Ok(prefix
        .map(|prefix| http::Prefix { bytes: prefix.bytes, complete: prefix.complete })
        .map_err(Problem::unreadable_body))
}

impl InstanceState {
    fn new_body(&mut self, mut body: Body) -> Result<Resource<http::Body>> {
        body.producer_id = self.signals.id();
        self.handles.insert(BodyReader::new(body))
    }

    /// Waiting for room in the pipe counts as a network wait only if the pipe may have an outside
    /// reader.
    async fn send_frame(
        &mut self,
        pipe: &BodyWriter,
        frame: Option<Frame<Bytes>>,
    ) -> Result<(), Problem> {
        let waiting = self.call.has_outside_reader.then(|| self.signals.network_wait());
        pipe.0
            .send(frame)
            .await
            .map_err(|_| Code::BodyError.because("the body's reader has gone"))?;
        if waiting.is_some() {
            self.signals.progress();
        }
        Ok(())
    }
}

impl http::HostBody for InstanceState {
    fn new(&mut self, bytes: Vec<u8>) -> Result<Resource<http::Body>> {
        self.new_body(self.budget.charge_body(bytes)?.into())
    }

    fn pipe(&mut self) -> Result<(Resource<http::Body>, Resource<http::Writer>)> {
        let (writer, body) = pipe();
        Ok((self.new_body(body)?, self.handles.insert(writer)?))
    }

    async fn read(&mut self, handle: Resource<http::Body>) -> Reply<Option<Vec<u8>>> {
        try_or_reply!(self, self.check_no_view());

        let reader = self.handles.get(&handle)?;
        let waiting = (!reader.is_made_by(&self.signals)).then(|| self.signals.network_wait());
        let chunk = reader.read().await;
        if waiting.is_some() && matches!(chunk, Ok(Some(_))) {
            self.signals.progress();
        }
        chunk.iter().flatten().for_each(|chunk| self.record_body(chunk, false));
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

impl http::HostWriter for InstanceState {
    async fn write(&mut self, handle: Resource<http::Writer>, bytes: Vec<u8>) -> Reply<()> {
        try_or_reply!(self, self.check_no_view());
        let writer = BodyWriter(self.handles.get(&handle)?.0.clone());
        if bytes.is_empty() {
            return Ok(Ok(()));
        }
        let sent =
            self.send_frame(&writer, Some(Frame::data(self.budget.charge_body(bytes)?))).await;
        self.reply(sent)
    }

    async fn finish(
        &mut self,
        handle: Resource<http::Writer>,
        trailers: http::Headers,
    ) -> Reply<()> {
        let writer = self.handles.take(handle)?;
        try_or_reply!(self, self.check_no_view());

        self.budget.charge_for_call(
            trailers.iter().map(|(name, value)| headers::cost(name, value)).sum(),
        )?;
        let finish = async {
            let mut map = HeaderMap::new();
            for (name, value) in trailers {
                headers::write(&mut map, headers::WriteMode::Append, &name, value)?;
            }
            if !map.is_empty() {
                self.send_frame(&writer, Some(Frame::trailers(map))).await?;
            }
            // A reader that knew the length may already have closed, which is not an error.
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
