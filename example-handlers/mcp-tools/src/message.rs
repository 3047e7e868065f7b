//! Parses a JSON-RPC request strictly, so that no MCP server can read a different method or tool
//! name from it.

use outbound_sdk::{Request, Result};
use serde::de::{
    Deserialize, DeserializeOwned, Deserializer, Error, IgnoredAny, MapAccess, Visitor,
};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::reply::Poll;

pub const BAD_NAME: &str = "the tool name must be 1 to 256 visible ASCII characters";
/// Limited by the number of history tags that one request can have.
const MAX_BATCH: usize = 16;

pub struct Message {
    pub id: Option<Box<RawValue>>,
    /// The tool's name, if this is a `tools/call`.
    pub tool: Option<String>,
    pub lists_tools: bool,
    pub poll: Option<Poll>,
    /// Whether it asks for notifications about tasks.
    pub follows_tasks: bool,
    pub is_in_batch: bool,
}

/// The fields needed from a message or from its params. `P` is the type of the nested `params`.
struct Fields<P> {
    id: Option<Box<RawValue>>,
    task_id: Option<Box<RawValue>>,
    notifications: Option<Value>,
    method: Option<Value>,
    name: Option<Value>,
    params: Option<P>,
}

type Envelope = Fields<Fields<IgnoredAny>>;

/// Returns the request's messages, or an empty list if it has no body.
pub fn read(request: &mut Request, limit: u32) -> Result<Result<Vec<Message>, String>> {
    if request.upgrade().is_some() || request.method() == "CONNECT" {
        return Ok(Err(
            "tools cannot be checked inside a WebSocket or a tunnel; use HTTP".to_owned()
        ));
    }
    let (body, kind) = (
        request.peek(limit)?,
        request.header("content-type").unwrap_or_default().to_ascii_lowercase().replace('"', ""),
    );
    Ok(match body.bytes.trim_ascii_start().first() {
        _ if !body.complete => Err(format!("an MCP message must be at most {} MiB", limit >> 20)),
        None => Ok(Vec::new()),
        _ if kind.split("charset").skip(1).any(|rest| !rest.starts_with("=utf-8")) => {
            Err("an MCP message must be encoded in UTF-8".to_owned())
        }
        Some(b'[') => parse::<Vec<Envelope>>(&body.bytes).and_then(|batch| match batch.len() {
            ..=MAX_BATCH => batch.into_iter().map(|envelope| to_message(envelope, true)).collect(),
            _ => Err(format!("a batch must have at most {MAX_BATCH} messages")),
        }),
        Some(_) => parse(&body.bytes).and_then(|envelope| Ok(vec![to_message(envelope, false)?])),
    })
}

/// Only visible ASCII is accepted, because some MCP servers trim or case-fold names.
pub fn is_tool_name(name: &str) -> bool {
    (1..=256).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic())
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|error| format!("this is not a JSON-RPC message: {error}"))
}

fn to_message(envelope: Envelope, is_in_batch: bool) -> Result<Message, String> {
    let method = match &envelope.method {
        None => String::new(),
        Some(Value::String(method)) => method.trim().to_ascii_lowercase(),
        Some(_) => return Err("`method` must be a string".to_owned()),
    };
    let params = envelope.params.as_ref();
    let poll = Poll::of(&method, params.and_then(|params| params.task_id.as_deref()));
    let follows_tasks =
        params.and_then(|params| params.notifications.as_ref()?.get("taskIds")).is_some();
    let name = envelope
        .params
        .and_then(|params| Some(params.name?.as_str()?.to_owned()))
        .filter(|name| is_tool_name(name));
    let tool = (method == "tools/call").then(|| name.ok_or(BAD_NAME)).transpose()?;
    Ok(Message {
        id: envelope.id,
        tool,
        lists_tools: method == "tools/list",
        poll,
        follows_tasks,
        is_in_batch,
    })
}

/// Rejects duplicate keys: parsers differ in which duplicate wins, and in whether case matters.
impl<'de, P: Deserialize<'de>> Deserialize<'de> for Fields<P> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self {
            id: None,
            task_id: None,
            notifications: None,
            method: None,
            name: None,
            params: None,
        })
    }
}

impl<'de, P: Deserialize<'de>> Visitor<'de> for Fields<P> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = std::collections::BTreeSet::new();
        while let Some(key) = map.next_key::<String>()? {
            // The most lenient parsers also ignore `_` and `-` in keys.
            let folded = key.to_ascii_lowercase().replace(['_', '-'], "");
            if !key.bytes().all(|byte| byte.is_ascii_graphic()) || !seen.insert(folded.clone()) {
                return Err(A::Error::custom("a key is repeated, or is not ASCII"));
            }
            match &*folded {
                "id" => self.id = map.next_value()?,
                "taskid" => self.task_id = map.next_value()?,
                "notifications" => self.notifications = map.next_value()?,
                "method" => self.method = map.next_value()?,
                "name" => self.name = map.next_value()?,
                "params" => self.params = map.next_value()?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(self)
    }
}
