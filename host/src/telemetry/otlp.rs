//! The part of OTLP's messages that is sent. The numbers are those of opentelemetry-proto 1.x.

use prost::{Message, Oneof};

/// Requests for spans and for log records have the same shape, down to their items.
#[derive(Clone, Message)]
pub struct Export {
    #[prost(message, required, tag = "1")]
    pub of_resource: OfResource,
}

#[derive(Clone, Message)]
pub struct OfResource {
    #[prost(message, required, tag = "1")]
    pub resource: Resource,
    #[prost(message, required, tag = "2")]
    pub of_scope: OfScope,
}

#[derive(Clone, Message)]
pub struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub attributes: Vec<KeyValue>,
}

#[derive(Clone, Message)]
pub struct OfScope {
    #[prost(message, required, tag = "1")]
    pub scope: Scope,
    /// Each an encoded [`Span`] or [`LogRecord`].
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub items: Vec<Vec<u8>>,
}

#[derive(Clone, Message)]
pub struct Scope {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

pub const INTERNAL: i32 = 1;
pub const CLIENT: i32 = 3;

#[derive(Clone, Message)]
pub struct Span {
    #[prost(bytes = "vec", tag = "1")]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(int32, tag = "6")]
    pub kind: i32,
    #[prost(fixed64, tag = "7")]
    pub start_nanos: u64,
    #[prost(fixed64, tag = "8")]
    pub end_nanos: u64,
    #[prost(message, repeated, tag = "9")]
    pub attributes: Vec<KeyValue>,
    #[prost(message, optional, tag = "15")]
    pub status: Option<Status>,
}

pub const ERROR: i32 = 2;

#[derive(Clone, Message)]
pub struct Status {
    #[prost(int32, tag = "3")]
    pub code: i32,
}

pub const INFO: (i32, &str) = (9, "INFO");
pub const WARN: (i32, &str) = (13, "WARN");

#[derive(Clone, Message)]
pub struct LogRecord {
    #[prost(fixed64, tag = "1")]
    pub nanos: u64,
    #[prost(int32, tag = "2")]
    pub severity: i32,
    #[prost(string, tag = "3")]
    pub severity_text: String,
    #[prost(message, required, tag = "5")]
    pub body: AnyValue,
    #[prost(message, repeated, tag = "6")]
    pub attributes: Vec<KeyValue>,
    #[prost(bytes = "vec", tag = "9")]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "10")]
    pub span_id: Vec<u8>,
    #[prost(string, tag = "12")]
    pub event_name: String,
}

#[derive(Clone, Message)]
pub struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(message, required, tag = "2")]
    pub value: AnyValue,
}

#[derive(Clone, Message)]
pub struct AnyValue {
    #[prost(oneof = "Value", tags = "1, 3")]
    pub value: Option<Value>,
}

#[derive(Clone, Oneof)]
pub enum Value {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(int64, tag = "3")]
    Number(i64),
}

impl AnyValue {
    /// Whatever a workload put into it stays text, wherever it is shown.
    pub fn text(text: &str) -> Self {
        Self { value: Some(Value::Text(crate::log::printable(text))) }
    }
}

/// None without a value.
pub fn text(key: &str, value: Option<impl AsRef<str>>) -> Option<KeyValue> {
    Some(KeyValue { key: key.to_owned(), value: AnyValue::text(value?.as_ref()) })
}

pub fn number(key: &str, value: Option<impl TryInto<i64>>) -> Option<KeyValue> {
    let value = AnyValue { value: Some(Value::Number(value?.try_into().ok()?)) };
    Some(KeyValue { key: key.to_owned(), value })
}
