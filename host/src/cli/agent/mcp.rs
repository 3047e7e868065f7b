//! `outbound mcp`: stands between a client and a stdio MCP server, and asks before each call.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdin, Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::reply::{Answer, Ending, Poll, Reply, read};
use super::{Action, Container, Guards};
use crate::json::canonical;

const INVALID_REQUEST: i32 = -32600;
const SERVER_ERROR: i32 = -32000;
const MAX_CALLS: usize = 256;
/// The params that guards are told of. Some servers read them in any case of letters.
const PARAMS: [&str; 3] = ["name", "arguments", "uri"];

#[derive(clap::Args)]
pub struct Flags {
    /// The server's name in policy: its tools are the paths /NAME/TOOL
    #[arg(long)]
    name: String,
    /// The server
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    container: Container,
}

/// Strict, so that the server cannot read another method in a message than was read here.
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
struct Call {
    id: Box<RawValue>,
    line: Vec<u8>,
    action: Action,
    /// What the server gave the client to go on with, if it has put this call off before.
    state: Value,
}

/// The ID of a message, and why it is not passed on.
type Refusal = (Option<Box<RawValue>>, String);

struct Relay {
    name: &'static str,
    guards: Guards<'static>,
    server: Mutex<Option<ChildStdin>>,
    /// By JSON-RPC ID, once it is allowed.
    calls: Mutex<HashMap<String, Option<Allowed>>>,
    /// Those that the server has put off until the client has asked its user something, each with the
    /// state that the client goes on with.
    put_off: Mutex<Vec<(Allowed, Value)>>,
    /// Those that go on as tasks, each with the ID of its task.
    tasks: Mutex<Vec<(Allowed, String)>>,
    /// The client's open requests about tasks, each with its JSON-RPC ID.
    polls: Mutex<Vec<(Poll, String)>>,
}

struct Allowed {
    id: String,
    /// Of the action.
    digest: String,
}

/// Ends as the server does.
pub fn wrap(flags: Flags) -> Result<ExitCode> {
    // The thread that reads standard input cannot be joined.
    let flags: &'static Flags = Box::leak(Box::new(flags));
    let guards = flags.container.guards()?;
    let mut server = Command::new(&flags.command[0])
        .args(&flags.command[1..])
        // With it, the server could report on itself.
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
        put_off: Mutex::default(),
        tasks: Mutex::default(),
        polls: Mutex::default(),
    };
    let relay: &'static Relay = Box::leak(Box::new(relay));
    std::thread::spawn(|| relay.read_client());
    for line in BufReader::new(server.stdout.take().context("no pipe")?).split(b'\n') {
        relay.pass_reply(&line?);
    }
    let unanswered = std::mem::take(&mut *relay.calls.lock());
    let put_off = std::mem::take(&mut *relay.put_off.lock()).into_iter().map(|(call, _)| call);
    let tasks = std::mem::take(&mut *relay.tasks.lock()).into_iter().map(|(call, _)| call);
    unanswered
        .into_values()
        .flatten()
        .chain(put_off)
        .chain(tasks)
        .for_each(|call| relay.guards.report(&call.id, "unknown"));
    let status = server.wait()?;
    let status = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(status.and_then(|status| u8::try_from(status).ok()).unwrap_or(1).into())
}

impl Relay {
    /// A call that waits for an approval holds up no other message.
    fn read_client(&'static self) {
        for line in std::io::stdin().lock().split(b'\n').map_while(Result::ok) {
            if line.trim_ascii().is_empty() {
                continue;
            }
            match self.sort(line.trim_ascii()) {
                Ok(Some(call)) => drop(std::thread::spawn(move || self.call(call))),
                Ok(None) => {}
                Err((id, why)) => tell_client(&failure(id.as_deref(), INVALID_REQUEST, &why)),
            }
        }
        // A client that has no more to say may still want its answers.
        while self.calls.lock().values().any(Option::is_none) && client_stays() {}
        let mut server = self.server.lock();
        self.calls.lock().retain(|_, call| call.is_some());
        server.take();
    }

    /// Returns a message that is a call, and passes on any other.
    fn sort(&self, line: &[u8]) -> Result<Option<Call>, Refusal> {
        // Some servers end a line at a carriage return.
        let line: Vec<_> =
            line.iter().map(|&byte| if byte == b'\r' { b' ' } else { byte }).collect();
        let whole =
            serde_json::from_slice::<&RawValue>(&line).ok().filter(|_| line.starts_with(b"{"));
        let (whole, message) = whole
            .zip(read::<Message>(whole))
            .ok_or((None, "send one JSON-RPC message to a line, and no batch".to_owned()))?;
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
                    read(param("name")).ok_or_else(|| refusal("a call names its tool"))?;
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
                tell_server(&mut self.server.lock(), &line);
                return Ok(None);
            }
        };
        // The line goes on as it came, so the server must find nothing else in it than the guards do.
        canonical(whole, str::to_owned).map_err(refusal)?;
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
            Entry::Vacant(place) if has_room => drop(place.insert(None)),
            Entry::Vacant(_) => return Err(refusal("too many calls are under way")),
            Entry::Occupied(_) => return Err(refusal("a call with this id is under way")),
        }
        Ok(Some(Call { id, line, action, state }))
    }

    fn call(&self, Call { id, line, action, state }: Call) {
        let input = action.input.as_deref().and_then(|input| canonical(input, str::to_owned).ok());
        let digest =
            crate::crypto::sha256(json!([action.name, action.resource, input]).to_string());
        let resumed = self
            .put_off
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
                    .map(|call| *call = Some(Allowed { id: allowed.clone(), digest }));
                match is_wanted {
                    Some(()) => tell_server(&mut server, &line),
                    None => self.guards.report(&allowed, "not-sent"),
                }
            }
            Err(_) if self.calls.lock().remove(&key).is_none() => {}
            // As the tool's own error, which the client shows to the model.
            Err(error) if action.name == "mcp:call" => {
                let content = [json!({"type": "text", "text": format!("outbound: {error:#}")})];
                let result = json!({"content": content, "isError": true, "resultType": "complete"});
                tell_client(&response(Some(&id), "result", &result));
            }
            Err(error) => tell_client(&failure(Some(&id), SERVER_ERROR, &format!("{error:#}"))),
        }
    }

    /// The outcome is in history before the client can act on it.
    fn pass_reply(&self, line: &[u8]) {
        if let Ok(reply) = serde_json::from_str(&String::from_utf8_lossy(line)) {
            self.note(&reply);
        }
        tell_client(line);
    }

    fn note(&self, reply: &Reply<'_>) {
        let (key, mut poll) = (key_of(reply.id), None);
        if let Some(answer) = reply.answer() {
            poll = self.polls.lock().extract_if(.., |(_, id)| *id == key).next();
            let call = self.calls.lock().remove(&key).flatten();
            let ended = call.and_then(|call| match answer {
                Answer::Ended(ending) => Some((call, ending)),
                Answer::Task(task) => {
                    push(&self.tasks, (call, task)).map(|(oldest, _)| (oldest, Ending::Unknown))
                }
                // The client will send it again, which is the same action and needs no second approval.
                Answer::InputRequired(state) => {
                    push(&self.put_off, (call, read(state).unwrap_or_default()))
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

    fn settle(&self, call: &Allowed, ending: Ending) {
        let state = match ending {
            Ending::Succeeded => "succeeded",
            Ending::Failed => "failed",
            Ending::Unknown => "unknown",
        };
        self.guards.report(&call.id, state);
    }
}

/// Returns the oldest item if that has to make room.
fn push<T>(list: &Mutex<Vec<T>>, item: T) -> Option<T> {
    let mut list = list.lock();
    list.push(item);
    (list.len() > MAX_CALLS).then(|| list.remove(0))
}

/// The same for each spelling of an ID that is a string, as a server may escape it differently.
fn key_of(id: Option<&RawValue>) -> String {
    id.and_then(|id| canonical(id, str::to_owned).ok()).unwrap_or_default()
}

fn tell_server(server: &mut Option<ChildStdin>, line: &[u8]) {
    let _ = server.as_mut().map(|server| server.write_all(&[line, b"\n"].concat()));
}

/// Waits a moment, unless nobody reads standard output any more.
fn client_stays() -> bool {
    poll(&mut [PollFd::new(rustix::stdio::stdout(), PollFlags::empty())], 20_u8) != Ok(1)
}

fn failure(id: Option<&RawValue>, code: i32, why: &str) -> Vec<u8> {
    response(id, "error", &json!({"code": code, "message": format!("outbound: {why}")}))
}

fn response(id: Option<&RawValue>, key: &str, value: &Value) -> Vec<u8> {
    format!(r#"{{"jsonrpc":"2.0","id":{},"{key}":{value}}}"#, id.unwrap_or(RawValue::NULL)).into()
}

fn tell_client(line: &[u8]) {
    let _ = std::io::stdout().write_all(&[line, b"\n"].concat());
}
