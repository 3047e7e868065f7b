use outbound_message::Code;
use wasmtime::Result;
use wasmtime::component::Resource;

use super::response::parse_status;
use super::{Reply, headers};
use crate::bindings::http;
use crate::state::{InstanceState, truncated};

type Handle = Resource<http::Denial>;

impl http::HostDenial for InstanceState {
    fn new(&mut self, code: String, message: String) -> Result<Handle> {
        let mut denial = Code::Denied.because(truncated(&message));
        // The code is sent in a header, so an invalid code is replaced by the default.
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.');
        if (1..=64).contains(&code.len()) && code.bytes().all(allowed) {
            denial.code = code.into();
        }
        self.handles.insert(denial)
    }

    fn set_status(&mut self, handle: Handle, status: u16) -> Reply<()> {
        let denial = self.handles.get(&handle)?;
        let result = parse_status(status, 400).map(|status| denial.status = status);
        self.reply(result)
    }

    fn set_header(&mut self, handle: Handle, name: String, value: Vec<u8>) -> Reply<()> {
        self.budget.charge_for_call(headers::cost(&name, &value))?;
        let denial = self.handles.get(&handle)?;
        let result = headers::parse(&name, value).map(|header| denial.headers.push(header));
        self.reply(result)
    }

    fn set_reply(
        &mut self,
        handle: Handle,
        status: u16,
        content_type: String,
        body: Vec<u8>,
    ) -> Reply<()> {
        self.budget.charge_for_call(content_type.len())?;
        let status = try_or_reply!(self, parse_status(status, 200));
        let (_, content_type) =
            try_or_reply!(self, headers::parse("content-type", content_type.into_bytes()));
        self.handles.get(&handle)?.reply =
            Some((status, content_type, self.budget.charge_body(body)?));
        Ok(Ok(()))
    }

    fn drop(&mut self, handle: Handle) -> Result<()> {
        self.handles.release(handle);
        Ok(())
    }
}
