//! Reads a request's JSON-RPC so strictly that no server can find another method or tool in it.

use outbound_sdk::{Request, Result};
use serde::de::{
    Deserialize, DeserializeOwned, Deserializer, Error, IgnoredAny, MapAccess, Visitor,
};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::reply::Poll;

pub const BAD_NAME: &str = "a call names its tool in 1 to 256 visible ASCII characters";
/// A request takes no more tags than this.
const MAX_BATCH: usize = 16;

pub struct Message {
    pub id: Option<Box<RawValue>>,
    /// Of a call.
    pub tool: Option<String>,
    pub lists_tools: bool,
    pub poll: Option<Poll>,
    /// Whether it asks for notifications about tasks.
    pub follows_tasks: bool,
    pub is_in_batch: bool,
}

/// What is needed of a message or its params, with its own `params` as a `P`. The rest is skipped.
struct Fields<P> {
    id: Option<Box<RawValue>>,
    task_id: Option<Box<RawValue>>,
    notifications: Option<Value>,
    method: Option<Value>,
    name: Option<Value>,
    params: Option<P>,
}

type Envelope = Fields<Fields<IgnoredAny>>;

/// None of them where it has no body.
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
        _ if !body.complete => Err(format!("a message has at most {} MiB", limit >> 20)),
        None => Ok(Vec::new()),
        _ if kind.split("charset").skip(1).any(|rest| !rest.starts_with("=utf-8")) => {
            Err("a message is in UTF-8".to_owned())
        }
        Some(b'[') => parse::<Vec<Envelope>>(&body.bytes).and_then(|batch| match batch.len() {
            ..=MAX_BATCH => batch.into_iter().map(|envelope| open(envelope, true)).collect(),
            _ => Err(format!("a batch has at most {MAX_BATCH} messages")),
        }),
        Some(_) => parse(&body.bytes).and_then(|envelope| Ok(vec![open(envelope, false)?])),
    })
}

/// Some servers trim a name, or fold its letters.
pub fn is_tool_name(name: &str) -> bool {
    (1..=256).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic())
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|error| format!("this is not a JSON-RPC message: {error}"))
}

fn open(envelope: Envelope, is_in_batch: bool) -> Result<Message, String> {
    let method = match &envelope.method {
        None => String::new(),
        Some(Value::String(method)) => method.trim().to_ascii_lowercase(),
        Some(_) => return Err("a method is a string".to_owned()),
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

/// Parsers differ on which of two equal keys counts, and on whether `Name` is `name`.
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
            // The loosest of them also skip `_` and `-`.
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
