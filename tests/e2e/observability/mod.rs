//! The APIs, metrics and logs that an operator uses. `tests/console` tests the web page.

mod allowances;
mod api;
mod monitoring;
mod service;

use serde_json::Value;

/// Returns the value of `key` in each item.
fn column(items: &Value, key: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    items.as_array().unwrap().iter().map(|item| text(&item[key])).collect()
}
