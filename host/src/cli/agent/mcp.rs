//! `outbound mcp`: stands between a client and a stdio MCP server, and asks before each call.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdin, Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Container, Guards};

const INVALID_REQUEST: i32 = -32600;
const SERVER_ERROR: i32 = -32000;
const MAX_CALLS: usize = 256;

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
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Message {
    jsonrpc: String,
    id: Option<Value>,
    method: Option<String>,
    #[serde(default)]
    params: Map<String, Value>,
    #[serde(default, rename = "result", skip_serializing)]
    _result: Value,
    #[serde(default, rename = "error", skip_serializing)]
    _error: Value,
}

/// The ID of a message, and why it is not passed on.
type Refusal = (Option<Value>, String);

struct Relay {
    name: &'static str,
    guards: Guards<'static>,
    server: Mutex<Option<ChildStdin>>,
    /// By JSON-RPC ID, once it is allowed.
    calls: Mutex<HashMap<String, Option<Allowed>>>,
    /// Those that the server has put off until the client has asked its user something, each with the
    /// state that the client goes on with.
    put_off: Mutex<Vec<(Allowed, Value)>>,
}

struct Allowed {
    id: String,
    action: Value,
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
    };
    let relay: &'static Relay = Box::leak(Box::new(relay));
    std::thread::spawn(|| relay.read_client());
    for line in BufReader::new(server.stdout.take().context("no pipe")?).split(b'\n') {
        relay.pass_reply(&line?);
    }
    let unanswered = std::mem::take(&mut *relay.calls.lock());
    let put_off = std::mem::take(&mut *relay.put_off.lock()).into_iter().map(|(call, _)| call);
    unanswered
        .into_values()
        .flatten()
        .chain(put_off)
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
                Ok(Some((message, action))) => {
                    drop(std::thread::spawn(move || self.call(&message, action)))
                }
                Ok(None) => {}
                Err((id, why)) => tell_client(&failure(id.as_ref(), INVALID_REQUEST, &why)),
            }
        }
        // A client that has no more to say may still want its answers.
        while self.calls.lock().values().any(Option::is_none) && client_stays() {}
        let mut server = self.server.lock();
        self.calls.lock().retain(|_, call| call.is_some());
        server.take();
    }

    /// Returns a message that is a call, with its action, and passes on any other.
    fn sort(&self, line: &[u8]) -> Result<Option<(Message, Value)>, Refusal> {
        // Some servers end a line at a carriage return.
        let line: Vec<_> =
            line.iter().map(|&byte| if byte == b'\r' { b' ' } else { byte }).collect();
        let message =
            serde_json::from_slice::<Message>(&line).ok().filter(|_| line.starts_with(b"{"));
        let message = message
            .ok_or((None, "send one JSON-RPC message to a line, and no batch".to_owned()))?;
        let refuse = |why: &str| Err((message.id.clone(), why.to_owned()));
        let param = |key| message.params.get(key).unwrap_or(&Value::Null);
        let action = match message.method.as_deref() {
            Some("tools/call") => {
                let names = message.params.keys().filter(|key| key.eq_ignore_ascii_case("name"));
                let (Some(tool), 1) = (param("name").as_str(), names.count()) else {
                    return refuse("a call names its tool, once");
                };
                json!({"name": "mcp:call", "resource": format!("{}/{tool}", self.name), "input": param("arguments")})
            }
            Some("resources/read") => {
                json!({"name": "mcp:read", "resource": self.name, "input": {"uri": param("uri")}})
            }
            method => {
                if method == Some("notifications/cancelled") {
                    self.settle(param("requestId"), "unknown");
                }
                tell_server(&mut self.server.lock(), &line);
                return Ok(None);
            }
        };
        let Some(id) = &message.id else { return refuse("a call needs an id") };
        let mut calls = self.calls.lock();
        let has_room = calls.len() < MAX_CALLS;
        match calls.entry(id.to_string()) {
            Entry::Vacant(place) if has_room => drop(place.insert(None)),
            Entry::Vacant(_) => return refuse("too many calls are under way"),
            Entry::Occupied(_) => return refuse("a call with this id is under way"),
        }
        Ok(Some((message, action)))
    }

    fn call(&self, message: &Message, action: Value) {
        let (id, state) =
            (json!(message.id), message.params.get("requestState").unwrap_or(&Value::Null));
        let resumed = self
            .put_off
            .lock()
            .extract_if(.., |(call, given)| call.action == action && given == state)
            .next();
        match resumed.map_or_else(|| self.guards.ask(&action), |(call, _)| Ok(call.id)) {
            Ok(allowed) => {
                let mut server = self.server.lock();
                let is_wanted = self
                    .calls
                    .lock()
                    .get_mut(&id.to_string())
                    .map(|call| *call = Some(Allowed { id: allowed.clone(), action }));
                match is_wanted {
                    // Written anew, so that the server gets what the guards saw.
                    Some(()) => tell_server(&mut server, json!(message).to_string().as_bytes()),
                    None => self.guards.report(&allowed, "not-sent"),
                }
            }
            Err(_) if self.calls.lock().remove(&id.to_string()).is_none() => {}
            // As the tool's own error, which the client shows to the model.
            Err(error) if action["name"] == "mcp:call" => {
                let content = [json!({"type": "text", "text": format!("outbound: {error:#}")})];
                let result = json!({"content": content, "isError": true, "resultType": "complete"});
                tell_client(
                    json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string().as_bytes(),
                );
            }
            Err(error) => tell_client(&failure(Some(&id), SERVER_ERROR, &format!("{error:#}"))),
        }
    }

    /// The outcome is in history before the client can act on it.
    fn pass_reply(&self, line: &[u8]) {
        let reply: Value = serde_json::from_slice(line).unwrap_or_default();
        if reply["result"]["resultType"] == "input_required" {
            self.put_off(&reply["id"], &reply["result"]["requestState"]);
        } else if reply.get("method").is_none() {
            let has_failed = !reply["error"].is_null() || reply["result"]["isError"] == true;
            self.settle(&reply["id"], if has_failed { "failed" } else { "succeeded" });
        }
        tell_client(line);
    }

    fn settle(&self, id: &Value, state: &str) {
        let call = self.calls.lock().remove(&id.to_string()).flatten();
        call.inspect(|call| self.guards.report(&call.id, state));
    }

    /// The client will send it again, which is the same action and needs no second approval.
    fn put_off(&self, id: &Value, state: &Value) {
        let (call, mut put_off) =
            (self.calls.lock().remove(&id.to_string()).flatten(), self.put_off.lock());
        put_off.extend(call.map(|call| (call, state.clone())));
        if put_off.len() > MAX_CALLS {
            self.guards.report(&put_off.remove(0).0.id, "unknown");
        }
    }
}

fn tell_server(server: &mut Option<ChildStdin>, line: &[u8]) {
    let _ = server.as_mut().map(|server| server.write_all(&[line, b"\n"].concat()));
}

/// Waits a moment, unless nobody reads standard output any more.
fn client_stays() -> bool {
    poll(&mut [PollFd::new(rustix::stdio::stdout(), PollFlags::empty())], 20_u8) != Ok(1)
}

fn failure(id: Option<&Value>, code: i32, why: &str) -> Vec<u8> {
    let error = json!({"code": code, "message": format!("outbound: {why}")});
    json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string().into()
}

fn tell_client(line: &[u8]) {
    let _ = std::io::stdout().write_all(&[line, b"\n"].concat());
}
