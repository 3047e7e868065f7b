//! The stock handlers that decide on history, under races and across `kill -9`.

mod approval;
mod approver;
mod check;
mod rate;
pub mod scene;
mod taint;
mod together;

use serde_json::{Value, json};

pub fn guard(handler: &str, params: Value) -> Value {
    json!({"handler": handler, "params": params})
}
