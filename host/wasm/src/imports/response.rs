use ::http::StatusCode;
use outbound_message::{Body, Problem, Response};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::headers::{self, WriteMode};
use super::{Reply, body, invalid};
use crate::bindings::http;
use crate::body::BodyReader;
use crate::state::InstanceState;

type Handle = Resource<http::Response>;

impl http::HostResponse for InstanceState {
    fn new(&mut self, status: u16) -> Result<Handle> {
        let mut response = Response::new(Body::default());
        *response.status_mut() = parse_status(status, 200)?;
        self.handles.insert(response)
    }

    fn status(&mut self, handle: Handle) -> Result<u16> {
        Ok(self.handles.get(&handle)?.status().as_u16())
    }

    fn set_status(&mut self, handle: Handle, status: u16) -> Reply<()> {
        let response = self.handles.get(&handle)?;
        let result = parse_status(status, 200).map(|status| {
            *response.status_mut() = status;
            // The extensions hold the origin's reason phrase, and the upgraded connection of a 101.
            response.extensions_mut().clear();
        });
        self.reply(result)
    }

    fn headers(&mut self, handle: Handle) -> Result<http::Headers> {
        Ok(headers::list(self.handles.get(&handle)?.headers()))
    }

    fn header(&mut self, handle: Handle, name: String) -> Result<Vec<Vec<u8>>> {
        Ok(headers::values(self.handles.get(&handle)?.headers(), &name))
    }

    fn set_header(&mut self, handle: Handle, name: String, value: Vec<u8>) -> Reply<()> {
        self.write_header(&handle, Response::headers_mut, WriteMode::Set, &name, value)
    }

    fn append_header(&mut self, handle: Handle, name: String, value: Vec<u8>) -> Reply<()> {
        self.write_header(&handle, Response::headers_mut, WriteMode::Append, &name, value)
    }

    fn remove_header(&mut self, handle: Handle, name: String) -> Result<()> {
        headers::remove(self.handles.get(&handle)?.headers_mut(), &name);
        Ok(())
    }

    async fn peek(&mut self, handle: Handle, limit: u32) -> Reply<http::Prefix> {
        try_or_reply!(self, self.check_no_view());

        let response = self.handles.get(&handle)?;
        let (head, mut body) = std::mem::take(response).into_parts();
        let prefix =
            body::peek(&head.headers, &mut body, limit, &self.signals, &mut self.budget).await?;
        *response = Response::from_parts(head, body);
        prefix.iter().for_each(|prefix| self.record_body(&prefix.bytes, true));
        self.reply(prefix)
    }

    fn take_body(&mut self, handle: Handle) -> Result<Option<Resource<http::Body>>> {
        let reader = with_parts(self.handles.get(&handle)?, BodyReader::take);
        reader.map(|reader| self.handles.insert(reader)).transpose()
    }

    fn set_body(&mut self, handle: Handle, body: Resource<http::Body>) -> Result<()> {
        let reader = self.handles.take(body)?;
        with_parts(self.handles.get(&handle)?, |headers, body| reader.put(headers, body));
        Ok(())
    }

    fn drop(&mut self, handle: Handle) -> Result<()> {
        self.handles.release(handle);
        Ok(())
    }
}

/// Accepts only a final status. A 1xx status would leave the client waiting for the real response.
pub(super) fn parse_status(status: u16, lowest: u16) -> Result<StatusCode, Problem> {
    let parsed = StatusCode::from_u16(status).ok().filter(|_| (lowest..600).contains(&status));
    parsed.ok_or_else(|| {
        invalid(format_args!("the status must be from {lowest} to 599, not {status}"))
    })
}

fn with_parts<T>(
    response: &mut Response,
    work: impl FnOnce(&mut ::http::HeaderMap, &mut Body) -> T,
) -> T {
    let mut body = std::mem::take(response.body_mut());
    let result = work(response.headers_mut(), &mut body);
    *response.body_mut() = body;
    result
}
