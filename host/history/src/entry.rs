//! One line of a log. This is also its stored and its exported form, so fields are only ever added.

use std::sync::Arc;

use outbound_policy::Destination;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

/// An operation as it stood at one moment. One that was pending has a second entry, with its outcome.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// Its place in its container's log. Positions grow, and some are skipped.
    pub position: u64,
    #[serde(with = "time::serde::rfc3339")]
    #[schemars(with = "String")]
    pub time: OffsetDateTime,
    /// By the host's steady clock, which windows are measured with.
    pub clock_ms: u64,
    pub container: Arc<str>,
    pub id: String,
    pub kind: Kind,
    /// When the operation began to count. The same in both of its entries.
    pub opened: Moment,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    pub state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheme: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The name of an action or an event, or what an `admin` entry did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// As sent, or the resource of an action or an event. One that was too long ends in `/..`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_query: bool,
    /// The keys in it that have a value, with spaces between, unless one is more than a plain word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query_keys: Option<String>,
    /// The names of its headers, with spaces between, unless they were too many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub headers: Option<String>,
    /// The length of its body, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// The origin that a handler sent it to instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_to: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Of the denial or the failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// The version of the container's policy.
    #[serde(default)]
    pub policy: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handlers: Vec<Turn>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<Tag>,
    /// The ID of the approval that it asked for, spent or is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// Who reported an action or an event, decided an approval, made a change, or made an inbound connection.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Of an event, as its source gave them; or the details of an `admin` entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attributes: Option<serde_json::Map<String, serde_json::Value>>,
    /// Of a `policy` entry: what was changed, in a few words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<String>,
    /// Of a `policy` entry: whether requests wait for their entries to be stored from then on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub durable: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub micros: Option<Micros>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct Moment {
    pub position: u64,
    pub clock_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Request,
    WebSocket,
    Tunnel,
    /// A handler's side request.
    Fetch,
    /// A connection to one of the policy's `peers`.
    Peer,
    /// A connection from outside, to a port of the container's.
    Inbound,
    Action,
    Event,
    /// A person's decision.
    Approval,
    /// A change to the container's policy, or to how its log is written.
    Policy,
    /// A change to handlers, grants, secrets, tokens, containers or the state. Only the audit log has these.
    Admin,
    /// Entries before this one may have been lost: any if its state is `unknown`, else only denials.
    Gap,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Denied,
    Pending,
    Succeeded,
    Failed,
    NotSent,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allowed,
    Denied,
}

/// One handler's part in a decision.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Turn {
    pub handler: String,
    pub version: String,
    /// Where its binding was written, as `policy.guards[0]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<Arc<str>>,
    /// Until it had decided, with all that it waited for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub micros: Option<u64>,
    /// The code of the denial that it would have made, had it not been observing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Tag {
    pub series: Arc<str>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    pub amount: u64,
}

/// From the operation's arrival until it was decided, until its admission was stored, and until it was answered.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Micros {
    pub decided: u64,
    /// The part of that in which its handlers had a view open, and so held up the container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_views: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stored: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<u64>,
}

impl Entry {
    /// Pending, and not yet in any log.
    pub fn new(container: Arc<str>, id: String, kind: Kind) -> Self {
        Self {
            position: 0,
            time: OffsetDateTime::UNIX_EPOCH,
            clock_ms: 0,
            container,
            id,
            kind,
            opened: Moment::default(),
            decision: None,
            state: State::Pending,
            method: None,
            scheme: None,
            host: None,
            port: None,
            action: None,
            path: None,
            has_query: false,
            query_keys: None,
            headers: None,
            bytes: None,
            sent_to: None,
            status: None,
            code: None,
            policy: 0,
            handlers: Vec::new(),
            tags: Vec::new(),
            approval: None,
            source: None,
            attributes: None,
            change: None,
            durable: None,
            micros: None,
        }
    }

    pub fn moment(&self) -> Moment {
        Moment { position: self.position, clock_ms: self.clock_ms }
    }

    pub fn destination(&self) -> Option<Destination> {
        Some(Destination { host: self.host.as_ref()?.parse().ok()?, port: self.port? })
    }
}

impl Kind {
    /// Whether it is something that was asked for and decided, and no note of the host's.
    pub fn is_operation(self) -> bool {
        !matches!(self, Self::Approval | Self::Policy | Self::Admin | Self::Gap)
    }

    /// Whether such an operation meets the guards.
    pub fn is_guarded(self) -> bool {
        matches!(self, Self::Request | Self::WebSocket | Self::Tunnel | Self::Action)
    }
}
