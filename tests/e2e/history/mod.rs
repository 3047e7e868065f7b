//! The history, the audit log, and the tools that read them.

mod actions;
mod adapters;
pub mod audit;
mod evasion;
mod faults;
mod log;
mod replay;

use serde_json::{Value, json};

use crate::lab::server::Server;

fn guarded(guards: Value) -> Value {
    json!({"policy": {"enableInternet": true, "guards": guards}})
}

fn rate_limit(params: Value) -> Value {
    json!({"handler": "rateLimit", "params": params})
}

/// Returns one line of `fields` for each entry of the container `box` that matches `query`.
fn logged(server: &Server, query: &str, fields: &[&str]) -> Vec<String> {
    let page = server.get(&format!("/containers/box/history?limit=1000&{query}"));
    page["items"].as_array().unwrap().iter().map(|entry| summary(entry, fields)).collect()
}

fn summary(entry: &Value, fields: &[&str]) -> String {
    let values = fields.iter().map(|field| &entry[field]).filter(|value| !value.is_null());
    let words: Vec<_> =
        values.map(|value| value.as_str().map_or(value.to_string(), String::from)).collect();
    words.join(" ")
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
