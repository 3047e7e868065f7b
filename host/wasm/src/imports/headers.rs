//! Header access that is shared by requests and responses.

use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderMap, HeaderName, HeaderValue};
use outbound_message::Problem;
use outbound_message::framing::is_connection_header;
use wasmtime::component::Resource;

use super::{Reply, invalid};
use crate::bindings::http::Headers;
use crate::handles::ResourceKind;
use crate::state::InstanceState;

/// The server's memory overhead for one header, in addition to its name and value.
const OVERHEAD: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteMode {
    Set,
    Append,
}

impl InstanceState {
    /// Writes a header of the message that `handle` refers to, and charges it to the memory budget.
    pub(super) fn write_header<K: ResourceKind>(
        &mut self,
        handle: &Resource<K>,
        headers_of: impl FnOnce(&mut K::Value) -> &mut HeaderMap,
        mode: WriteMode,
        name: &str,
        value: Vec<u8>,
    ) -> Reply<()> {
        self.budget.charge_for_call(cost(name, &value))?;
        let written = write(headers_of(self.handles.get(handle)?), mode, name, value);
        self.reply(written)
    }
}

pub(super) fn list(headers: &HeaderMap) -> Headers {
    let visible = headers.iter().filter(|(name, _)| !is_reserved(name));
    visible.map(|(name, value)| (name.as_str().to_owned(), value.as_bytes().to_vec())).collect()
}

pub(super) fn values(headers: &HeaderMap, name: &str) -> Vec<Vec<u8>> {
    let Ok(name) = parse_name(name) else { return Vec::new() };
    headers.get_all(name).iter().map(|value| value.as_bytes().to_vec()).collect()
}

pub(super) fn write(
    headers: &mut HeaderMap,
    mode: WriteMode,
    name: &str,
    value: Vec<u8>,
) -> Result<(), Problem> {
    let (name, value) = parse(name, value)?;
    // Two lengths would be ambiguous framing.
    let written = match mode == WriteMode::Set || name == CONTENT_LENGTH {
        true => headers.try_insert(name, value).map(drop),
        false => headers.try_append(name, value).map(drop),
    };
    written.map_err(|_| invalid("there are too many headers"))
}

pub(super) fn remove(headers: &mut HeaderMap, name: &str) {
    if let Ok(name) = parse_name(name) {
        headers.remove(name);
    }
}

/// Returns the bytes to charge for a header.
pub(super) fn cost(name: &str, value: &[u8]) -> usize {
    name.len() + value.len() + OVERHEAD
}

pub(super) fn parse(name: &str, value: Vec<u8>) -> Result<(HeaderName, HeaderValue), Problem> {
    let name = parse_name(name)?;
    let is_number = || value.iter().all(u8::is_ascii_digit) && (1..=18).contains(&value.len());
    if name == CONTENT_LENGTH && !is_number() {
        return Err(invalid("content-length must be a number"));
    }
    let value = HeaderValue::try_from(value).map_err(|_| {
        invalid(format_args!("the value of {name} has a line break or another control character"))
    })?;
    Ok((name, value))
}

fn parse_name(text: &str) -> Result<HeaderName, Problem> {
    match HeaderName::try_from(text) {
        Ok(name) if is_reserved(&name) => {
            Err(invalid(format_args!("the header {name} can only be set by the server")))
        }
        Ok(name) => Ok(name),
        Err(_) => Err(invalid(format_args!("{text:.100?} is not a header name"))),
    }
}

fn is_reserved(name: &HeaderName) -> bool {
    name == HOST || is_connection_header(name)
}
