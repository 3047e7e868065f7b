//! One request for a person's approval.

use http_body::Body as _;
use outbound_message::Request;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::crypto;

/// What an approver is shown.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub id: String,
    pub container: String,
    pub state: ApprovalState,
    pub reason: String,
    pub method: String,
    /// With its query. For an action, its name and its resource.
    pub url: String,
    pub body_length: u64,
    /// The body's first bytes, as text.
    pub body_start: String,
    /// Of the method, the URL and the whole body.
    pub digest: String,
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    pub asked_at: OffsetDateTime,
    /// A decision starts the time anew.
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    pub expires_at: OffsetDateTime,
    /// `token:NAME`, or `local` for the control socket.
    pub approver: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalState {
    Pending,
    Granted,
    Denied,
    Spent,
    Revoked,
    Expired,
}

/// What is stored.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub shown: Approval,
    pub incarnation: String,
    pub valid_ms: u64,
    /// The digest of the approver's token.
    pub token: Option<String>,
    /// How long the machine was down cannot be known for sure, so none outlives its boot.
    pub boot: String,
    /// Whether a request is on its way with it.
    #[serde(skip)]
    pub is_claimed: bool,
}

/// Servers act on these in place of the request's own method, or take from them what it acts on.
const OVERRIDES: [&str; 8] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-amz-target",
    "x-amz-copy-source",
    "x-amz-acl",
    "soapaction",
    "destination",
];

/// With all that makes it more than it seems. A WebSocket is more than the GET that opens it.
pub fn method_of(request: &Request) -> String {
    let upgrade = if request.websocket { " (WebSocket)" } else { "" };
    format!("{}{upgrade}{}", request.method, listed(request, &OVERRIDES))
}

fn listed(request: &Request, names: &[&str]) -> String {
    let of_name = |name: &&str| {
        let values = request.headers.get_all(*name).iter();
        values
            .map(|value| format!(" ({name}: {})", value.as_bytes().escape_ascii()))
            .collect::<String>()
    };
    names.iter().map(of_name).collect()
}

pub fn url_of(request: &Request) -> String {
    match &request.action {
        Some(action) => format!("{action} {}", request.target),
        None => request.url(),
    }
}

/// None unless the request's body is empty or held.
pub fn digest_of(request: &Request) -> Option<String> {
    let body = match &request.body.held {
        Some(held) => held.sha256.clone(),
        None => request.body.is_end_stream().then(|| crypto::sha256([]))?,
    };
    // These say what the body means.
    let form = listed(request, &["content-type", "content-encoding"]);
    Some(crypto::sha256(format!("{}\n{}\n{form}\n{body}", method_of(request), url_of(request))))
}
