//! What a handler's call needs from the host, and what it gives back.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use outbound_history::{Found, Query, Selector, State};
use outbound_message::{Body, Problem, Request, Response};
use outbound_policy::Rule;

/// Something that the host does for a handler, which waits for it.
pub type Task<'a, T> = Pin<Box<dyn Future<Output = Result<T, Problem>> + Send + 'a>>;

/// A request on its way.
pub type Sending = Task<'static, Response>;

/// The host's side of one call. It enforces the handler's grants, and is dropped when the handler
/// and all that it started have ended.
pub trait Caller: Send + Sync {
    fn container_id(&self) -> String;
    fn request_id(&self) -> String;
    /// The binding that is being run.
    fn rule(&self) -> &Rule;
    fn log(&self, level: Level, message: &str);
    /// Whether an earlier handler of the chain is waiting for this one.
    fn is_nested(&self) -> bool;
    /// Says that the handler is in a long wait, and needs no place among those that compute.
    fn release_slot(&self);
    /// Sends the request along the rest of the chain. Called at most once.
    fn forward(self: Arc<Self>, request: Box<Request>) -> Sending;
    fn fetch(self: Arc<Self>, request: Box<Request>) -> Sending;
    fn may_inject(&self, secret: &str) -> Result<(), Problem>;
    fn reveal(self: Arc<Self>, secret: String) -> Task<'static, Vec<u8>>;
    /// Ends when the switch is stored and in force.
    fn switch_to(self: Arc<Self>, handler: String) -> Task<'static, ()>;
    /// Ends when the series is there.
    fn select<'a>(&'a self, selection: &'a Selection) -> Task<'a, ()>;
    fn open_view(self: Arc<Self>) -> Task<'static, Box<dyn View>>;
    fn settle(&self, outcome: State);
    /// Keeps the request pending until `report` is called with this ID. An empty ID is the current call's.
    fn defer(&self, id: &str) -> Result<(), Problem>;
    fn report<'a>(&'a self, id: &'a str, outcome: State) -> Task<'a, ()>;
    /// Takes in all of the body, unless its length is known.
    fn measure<'a>(&'a self, request: &'a mut Request) -> Task<'a, u64>;
    fn require_approval<'a>(&'a self, request: &'a mut Request, ask: Ask) -> Task<'a, ()>;
    /// The handler's own, in this container.
    fn storage(&self) -> Result<Box<dyn Storage>, Problem>;
    /// Says that the handler has looked at this part of a request.
    fn looked_at(&self, part: Part<'_>);
}

/// The container's history, which nothing else can change until this is dropped.
pub trait View: Send {
    fn now_ms(&self) -> u64;
    fn count(&self, query: &Query) -> Result<u64, Problem>;
    fn sum(&self, query: &Query) -> Result<u64, Problem>;
    fn last(&self, query: &Query) -> Result<Option<Found>, Problem>;
    fn tag(&mut self, series: &str, key: &str, amount: u64) -> Result<(), Problem>;
    fn end_when(&mut self, query: &Query) -> Result<(), Problem>;
}

pub trait Storage: Send + Sync {
    fn find(&self, key: String) -> Task<'static, Option<Item>>;
    fn scan(&self, prefix: String, after: String, limit: u32) -> Task<'static, Vec<Item>>;
    fn read(&self, item: &Item, range: Range<u64>) -> Body;
    fn write(&self, upload: Upload, body: Body) -> Task<'static, Item>;
    fn delete(&self, key: String, if_version: Option<u64>) -> Task<'static, bool>;
}

/// A stored value, without its bytes.
#[derive(Clone)]
pub struct Item {
    pub key: String,
    pub version: u64,
    pub size: u64,
    pub written_ms: u64,
    pub metadata: String,
}

#[derive(Clone, Default)]
pub struct Upload {
    pub key: String,
    pub metadata: String,
    pub if_version: Option<u64>,
    pub max_size: Option<u64>,
    pub quota: Option<u64>,
}

/// A selector, and the name that its series has wherever it is made.
pub struct Selection {
    pub name: Arc<str>,
    pub selector: Selector,
}

pub struct Ask {
    pub reason: String,
    pub wait: Duration,
    pub valid: Duration,
}

/// What no log records, so that a replay cannot show it.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    /// The values of one key, or all of it.
    Query(Option<&'a str>),
    /// One of them, or all.
    Header(Option<&'a str>),
    Body,
}

/// What a handler decided.
pub enum Outcome {
    Forward(Box<Request>),
    Respond(Response),
    /// With the request, if the handler left it fit to be sent.
    Deny(Problem, Option<Box<Request>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

impl Level {
    pub(crate) fn named(name: &str) -> Self {
        match name {
            "debug" => Self::Debug,
            "warn" => Self::Warn,
            "error" => Self::Error,
            _ => Self::Info,
        }
    }
}
