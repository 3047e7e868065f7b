//! `outbound mcp`: a relay between an MCP client and a stdio MCP server that checks each call with
//! the guards.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdin, ExitCode, Stdio};

use anyhow::{Context, Result};
use outbound_proxy::json::canonical;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::reply::{Answer, Ending, Poll, Reply, read};
use super::shutdown::{self, Shutdown};
use super::{Action, ContainerFlags, Guards};

const INVALID_REQUEST: i32 = -32600;
const SERVER_ERROR: i32 = -32000;
const MAX_CALLS: usize = 256;
/// The params that guards see. Some MCP servers match these keys case-insensitively.
const PARAMS: [&str; 3] = ["name", "arguments", "uri"];

#[derive(clap::Args)]
pub struct Flags {
    /// The name that policies use for the MCP server. Its tools have the paths /NAME/TOOL
    #[arg(long)]
    name: String,
    /// The command that starts the MCP server, and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    container: ContainerFlags,
}

/// Parsed strictly, so that the MCP server cannot read a different method from the same message.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Message<'a> {
    #[serde(rename = "jsonrpc")]
    _version: String,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(default, borrow)]
    params: BTreeMap<String, &'a RawValue>,
    #[serde(default, rename = "result")]
    _result: IgnoredAny,
    #[serde(default, rename = "error")]
    _error: IgnoredAny,
}

/// A message that the guards must allow.
struct GuardedCall {
    id: Box<RawValue>,
    line: Vec<u8>,
    action: Action,
    /// The `requestState` that the MCP server returned, if it deferred this call earlier.
    state: Value,
}

/// The ID of a message, and the reason that it is not forwarded.
type RejectedMessage = (Option<Box<RawValue>>, String);

struct Relay {
    name: &'static str,
    guards: Guards<'static>,
    server: Mutex<Option<ChildStdin>>,
    /// Calls in progress, by JSON-RPC ID. The value is `None` until the guards allow the call.
    calls: Mutex<HashMap<String, Option<AllowedCall>>>,
    /// Calls that the MCP server deferred until the client gets input from its user, each with the
    /// `requestState` that resumes it.
    deferred: Mutex<Vec<(AllowedCall, Value)>>,
    /// Calls that continue as tasks, each with its task ID.
    tasks: Mutex<Vec<(AllowedCall, String)>>,
    /// The client's unanswered requests about tasks, each with its JSON-RPC ID.
    polls: Mutex<Vec<(Poll, String)>>,
}

struct AllowedCall {
    id: String,
    /// A hash of the action.
    digest: String,
}

/// Returns the MCP server's exit status.
pub fn wrap(flags: Flags) -> Result<ExitCode> {
    // The thread that reads standard input cannot be joined.
    let flags: &'static Flags = Box::leak(Box::new(flags));
    let guards = flags.container.guards()?;
    let shutdown = Shutdown::listen()?;
    let mut server = shutdown::command(&flags.command[0])
        .args(&flags.command[1..])
        // With the token, the MCP server could report its own outcomes.
        .env_remove("OUTBOUND_TOKEN")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("{} cannot be started", flags.command[0].display()))?;
    let relay = Relay {
        name: &flags.name,
        guards,
        server: server.stdin.take().into(),
        calls: Mutex::default(),
        deferred: Mutex::default(),
        tasks: Mutex::default(),
        polls: Mutex::default(),
    };
    let relay: &'static Relay = Box::leak(Box::new(relay));
    std::thread::spawn(|| relay.read_client());
    // The lock is held while a write to the MCP server is blocked.
    shutdown.forward_to(&server, || drop(relay.server.try_lock().map(|mut input| input.take())));
    for line in BufReader::new(server.stdout.take().context("no pipe")?).split(b'\n') {
        relay.forward_reply(&line?);
    }
    let unanswered = std::mem::take(&mut *relay.calls.lock());
    let deferred = std::mem::take(&mut *relay.deferred.lock()).into_iter().map(|(call, _)| call);
    let tasks = std::mem::take(&mut *relay.tasks.lock()).into_iter().map(|(call, _)| call);
    unanswered
        .into_values()
        .flatten()
        .chain(deferred)
        .chain(tasks)
        .for_each(|call| relay.guards.report(&call.id, "unknown"));
    let status = server.wait()?;
    let status = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(status.and_then(|status| u8::try_from(status).ok()).unwrap_or(1).into())
}

impl Relay {
    /// Each call gets a thread, so that waiting for an approval does not delay other messages.
    fn read_client(&'static self) {
        for line in std::io::stdin().lock().split(b'\n').map_while(Result::ok) {
            if line.trim_ascii().is_empty() {
                continue;
            }
            match self.classify(line.trim_ascii()) {
                Ok(Some(call)) => drop(std::thread::spawn(move || self.call(call))),
                Ok(None) => {}
                Err((id, why)) => send_to_client(&failure(id.as_deref(), INVALID_REQUEST, &why)),
            }
        }
        // A client that has closed its output may still be waiting for responses.
        while self.calls.lock().values().any(Option::is_none) && is_client_reading() {}
        let mut server = self.server.lock();
        self.calls.lock().retain(|_, call| call.is_some());
        server.take();
    }

    /// Returns the message if it is a call that the guards must check. Forwards any other message.
    fn classify(&self, line: &[u8]) -> Result<Option<GuardedCall>, RejectedMessage> {
        // Some MCP servers treat a carriage return as the end of a line.
        let line: Vec<_> =
            line.iter().map(|&byte| if byte == b'\r' { b' ' } else { byte }).collect();
        let raw =
            serde_json::from_slice::<&RawValue>(&line).ok().filter(|_| line.starts_with(b"{"));
        let (raw, message) = raw.zip(read::<Message>(raw)).ok_or((
            None,
            "send one JSON-RPC message per line; batches are not supported".to_owned(),
        ))?;
        let refusal = |why: &str| (message.id.map(ToOwned::to_owned), why.to_owned());
        let param = |key| message.params.get(key).copied();
        let input_of = |keys: &[&str]| {
            let members = keys.iter().map(|key| (key, message.params.get(*key)));
            to_raw_value(&members.collect::<BTreeMap<_, _>>()).ok()
        };
        let method = message.method.as_deref().unwrap_or_default().trim().to_ascii_lowercase();
        let action = match &*method {
            "tools/call" => {
                let tool: String =
                    read(param("name")).ok_or_else(|| refusal("the call has no tool name"))?;
                let input = param("arguments").map(ToOwned::to_owned);
                Action::new("mcp:call", &format!("{}/{tool}", self.name), input)
            }
            "resources/read" => Action::new("mcp:read", self.name, input_of(&["uri"])),
            "prompts/get" => Action::new("mcp:read", self.name, input_of(&["name", "arguments"])),
            method => {
                if method == "notifications/cancelled" {
                    let call = self.calls.lock().remove(&key_of(param("requestId"))).flatten();
                    call.inspect(|call| self.settle(call, Ending::Unknown));
                } else if let Some(poll) = Poll::of(method, param("taskId")) {
                    push(&self.polls, (poll, key_of(message.id)));
                }
                send_to_server(&mut self.server.lock(), &line);
                return Ok(None);
            }
        };
        // The line is forwarded unchanged, so reject JSON that the MCP server could read
        // differently from the guards.
        canonical(raw, str::to_owned).map_err(refusal)?;
        let is_misspelled = |key: &String| {
            PARAMS.iter().any(|name| key != name && key.to_uppercase() == name.to_uppercase())
        };
        if message.params.keys().any(is_misspelled) {
            return Err(refusal("write the keys `name`, `arguments` and `uri` in lower case"));
        }
        let id = message.id.ok_or_else(|| refusal("a call needs an id"))?.to_owned();
        let state = read(param("requestState")).unwrap_or_default();
        let mut calls = self.calls.lock();
        let has_room = calls.len() < MAX_CALLS;
        match calls.entry(key_of(message.id)) {
            Entry::Vacant(slot) if has_room => drop(slot.insert(None)),
            Entry::Vacant(_) => return Err(refusal("too many calls are in progress")),
            Entry::Occupied(_) => {
                return Err(refusal("a call with this id is already in progress"));
            }
        }
        Ok(Some(GuardedCall { id, line, action, state }))
    }

    fn call(&self, GuardedCall { id, line, action, state }: GuardedCall) {
        let input = action.input.as_deref().and_then(|input| canonical(input, str::to_owned).ok());
        let digest = outbound_common::crypto::sha256(
            json!([action.name, action.resource, input]).to_string(),
        );
        let resumed = self
            .deferred
            .lock()
            .extract_if(.., |(call, given)| call.digest == digest && *given == state)
            .next();
        let key = key_of(Some(&id));
        match resumed.map_or_else(|| self.guards.ask(&action), |(call, _)| Ok(call.id)) {
            Ok(allowed) => {
                let mut server = self.server.lock();
                let is_wanted = self
                    .calls
                    .lock()
                    .get_mut(&key)
                    .map(|call| *call = Some(AllowedCall { id: allowed.clone(), digest }));
                match is_wanted {
                    Some(()) => send_to_server(&mut server, &line),
                    None => self.guards.report(&allowed, "not-sent"),
                }
            }
            Err(_) if self.calls.lock().remove(&key).is_none() => {}
            // Report the denial as a tool error, which the client shows to the model.
            Err(error) if action.name == "mcp:call" => {
                let content = [json!({"type": "text", "text": format!("outbound: {error:#}")})];
                let result = json!({"content": content, "isError": true, "resultType": "complete"});
                send_to_client(&response(Some(&id), "result", &result));
            }
            Err(error) => send_to_client(&failure(Some(&id), SERVER_ERROR, &format!("{error:#}"))),
        }
    }

    /// Records the outcome in the history before the client can act on the reply.
    fn forward_reply(&self, line: &[u8]) {
        if let Ok(reply) = serde_json::from_str(&String::from_utf8_lossy(line)) {
            self.record_outcome(&reply);
        }
        send_to_client(line);
    }

    fn record_outcome(&self, reply: &Reply<'_>) {
        let (key, mut poll) = (key_of(reply.id), None);
        if let Some(answer) = reply.answer() {
            poll = self.polls.lock().extract_if(.., |(_, id)| *id == key).next();
            let call = self.calls.lock().remove(&key).flatten();
            let ended = call.and_then(|call| match answer {
                Answer::Ended(ending) => Some((call, ending)),
                Answer::Task(task) => {
                    push(&self.tasks, (call, task)).map(|(oldest, _)| (oldest, Ending::Unknown))
                }
                // The client will resend the call. That is the same action, and needs no second
                // approval.
                Answer::InputRequired(state) => {
                    push(&self.deferred, (call, read(state).unwrap_or_default()))
                        .map(|(oldest, _)| (oldest, Ending::Unknown))
                }
            });
            ended.inspect(|(call, ending)| self.settle(call, *ending));
        }
        if let Some((task, ending)) = reply.ended_task(poll.as_ref().map(|(poll, _)| poll)) {
            let ended = self.tasks.lock().extract_if(.., |(_, id)| *id == task).next();
            ended.inspect(|(call, _)| self.settle(call, ending));
        }
    }

    fn settle(&self, call: &AllowedCall, ending: Ending) {
        let state = match ending {
            Ending::Succeeded => "succeeded",
            Ending::Failed => "failed",
            Ending::Unknown => "unknown",
        };
        self.guards.report(&call.id, state);
    }
}

/// Appends `item`. If the list is full, removes and returns the oldest item.
fn push<T>(list: &Mutex<Vec<T>>, item: T) -> Option<T> {
    let mut list = list.lock();
    list.push(item);
    (list.len() > MAX_CALLS).then(|| list.remove(0))
}

/// Normalizes an ID, because the MCP server may escape a string differently from the client.
fn key_of(id: Option<&RawValue>) -> String {
    id.and_then(|id| canonical(id, str::to_owned).ok()).unwrap_or_default()
}

fn send_to_server(server: &mut Option<ChildStdin>, line: &[u8]) {
    let _ = server.as_mut().map(|server| server.write_all(&[line, b"\n"].concat()));
}

/// Returns false if the client has closed our standard output. Otherwise waits 20 ms.
fn is_client_reading() -> bool {
    let timeout = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
    poll(&mut [PollFd::new(&rustix::stdio::stdout(), PollFlags::empty())], Some(&timeout)) != Ok(1)
}

fn failure(id: Option<&RawValue>, code: i32, why: &str) -> Vec<u8> {
    response(id, "error", &json!({"code": code, "message": format!("outbound: {why}")}))
}

fn response(id: Option<&RawValue>, key: &str, value: &Value) -> Vec<u8> {
    format!(r#"{{"jsonrpc":"2.0","id":{},"{key}":{value}}}"#, id.unwrap_or(RawValue::NULL)).into()
}

fn send_to_client(line: &[u8]) {
    let _ = std::io::stdout().write_all(&[line, b"\n"].concat());
}
