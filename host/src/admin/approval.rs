use anyhow::Result;
use clap::Subcommand;
use http::Method;
use outbound_common::log::printable;
use serde_json::json;

use super::client::{Client, escape, path};
use super::output::{Columns, Output, fields};

const COLUMNS: &Columns = &[
    ("APPROVAL", "/id"),
    ("CONTAINER", "/container"),
    ("STATE", "/state"),
    ("METHOD", "/method"),
    ("URL", "/url"),
    ("BYTES", "/bodyLength"),
    ("EXPIRES", "/expiresAt"),
];

#[derive(Subcommand)]
pub enum Command {
    /// List the approvals that are waiting for a decision
    List {
        /// Also list approvals that have been decided or have expired
        #[arg(long)]
        all: bool,
        /// List only this container's approvals
        #[arg(long, value_name = "ID")]
        container: Option<String>,
    },
    /// Show the request that an approval is for
    Show {
        /// The ID of the approval
        id: String,
    },
    /// Grant an approval, which lets its request through once
    Grant(Decision),
    /// Deny an approval, which blocks its request until the approval expires
    Deny(Decision),
    /// Revoke an unused grant or a denial
    Revoke(Decision),
}

#[derive(clap::Args)]
pub struct Decision {
    /// The ID of the approval
    id: String,
    /// Apply the decision only if the request has this digest
    #[arg(long)]
    digest: Option<String>,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<Output> {
        let decide = |decision: &str, Decision { id, digest }| {
            client.call(
                Method::POST,
                &path(&["approvals", &id]),
                Some(json!({"decision": decision, "digest": digest})),
            )
        };
        let shown = match self {
            Self::List { all, container } => {
                let container =
                    container.map(|id| format!("container={}&", escape(&id))).unwrap_or_default();
                client.list(
                    "approvals",
                    &format!("{container}{}", if all { "" } else { "state=pending&" }),
                )?
            }
            Self::Show { id } => {
                return Ok(describe(client.call(Method::GET, &path(&["approvals", &id]), None)?));
            }
            Self::Grant(decision) => decide("grant", decision)?,
            Self::Deny(decision) => decide("deny", decision)?,
            Self::Revoke(decision) => decide("revoke", decision)?,
        };
        Ok(Output::table(shown, COLUMNS))
    }
}

fn describe(json: serde_json::Value) -> Output {
    let rows = [
        ("Approval", "/id"),
        ("Container", "/container"),
        ("State", "/state"),
        ("Reason", "/reason"),
        ("Method", "/method"),
        ("URL", "/url"),
        ("Type", "/contentType"),
        ("Encoding", "/contentEncoding"),
        ("Bytes", "/bodyLength"),
        ("Digest", "/digest"),
        ("Expires", "/expiresAt"),
        ("Approver", "/approver"),
    ];
    let start = json["bodyStart"].as_str().unwrap_or_default();
    // Indented, so that a line of the body cannot be mistaken for this command's own output.
    let body: String =
        start.split_terminator('\n').map(|line| format!("  | {}\n", printable(line))).collect();
    let is_truncated = json["bodyIsCut"] == true
        || json["bodyIsDecoded"] != true && json["bodyLength"].as_u64() > Some(start.len() as u64);
    let rest = if is_truncated { "Only the start of the body is shown.\n" } else { "" };
    Output { text: format!("{}{body}{rest}", fields(&json, &rows)), json }
}
