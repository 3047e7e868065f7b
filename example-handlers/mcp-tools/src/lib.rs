//! `mcpTools`: allows or denies the tools of an MCP server, hides denied tools from listings, and
//! records each call in the history.

mod events;
mod message;
mod outcomes;
#[expect(dead_code, reason = "`outbound mcp` uses the rest of this module")]
mod reply;

use std::collections::BTreeMap;

use outbound_sdk::history::View;
use outbound_sdk::{Action, Context, Denial, Error, Handler, Request, Response, Result};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use wildmatch::WildMatch;

use self::message::Message;
use self::outcomes::Outcomes;
use self::reply::read;

/// The history series for tool calls. The key is the tool's name.
const SERIES: &str = "mcpTools";
const MAX_MESSAGE: u32 = 16 << 20;
const INVALID_PARAMS: i32 = -32602;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct McpTools {
    /// If absent, every tool is allowed unless it is denied.
    allow: Option<Vec<String>>,
    #[serde(default)]
    deny: Vec<String>,
}

impl Handler for McpTools {
    fn handle(&self, mut request: Request, context: &Context) -> Result<Action> {
        if let Some(action) = request.action() {
            return self.handle_action(request, &action);
        }
        let messages = match message::read(&mut request, MAX_MESSAGE)? {
            Ok(messages) => messages,
            Err(why) => return Ok(Denial::new("mcp-malformed", why).with_status(400)?.into()),
        };
        let tools: Vec<_> = messages.iter().filter_map(|message| message.tool.as_deref()).collect();
        if let Some(denial) = self.record_calls(&tools, str::to_owned)? {
            return refuse(denial, &messages);
        }
        // A stream opened by a GET may carry the response to any earlier request.
        let is_stream = request.method() == "GET";
        let hides = !context.observing()
            && (is_stream || messages.iter().any(|message| message.lists_tools));
        let is_about_calls = |message: &Message| {
            message.tool.is_some() || message.poll.is_some() || message.follows_tasks
        };
        if !(is_stream || hides || messages.iter().any(is_about_calls)) {
            return Ok(Action::Forward(request));
        }
        let (url, response) = (request.url(), request.forward()?);
        match response.status() {
            ..400 => self.read_response(response, Outcomes::expect(url, &messages)?, hides),
            _ => Ok(response.into()),
        }
    }
}

impl McpTools {
    /// `spelling` applies any renaming that the client did to `tool`, so that deny patterns still
    /// match.
    fn allows(&self, tool: &str, spelling: fn(&str) -> String) -> bool {
        let allows = |pattern: &String| WildMatch::new(pattern).matches(tool);
        // A server may ignore case.
        let denies = |pattern: &String| {
            [pattern, &spelling(pattern)]
                .iter()
                .any(|pattern| WildMatch::new_case_insensitive(pattern).matches(tool))
        };
        self.allow.as_ref().is_none_or(|allow| allow.iter().any(allows))
            && !self.deny.iter().any(denies)
    }

    /// Records the calls in the history. Returns a denial message if any tool is not allowed.
    fn record_calls(&self, tools: &[&str], spelling: fn(&str) -> String) -> Result<Option<String>> {
        if !tools.is_empty() {
            let mut view = View::open()?;
            tools.iter().try_for_each(|tool| view.tag(SERIES, tool, 1))?;
        }
        Ok(tools.iter().find(|tool| !self.allows(tool, spelling)).map(|tool| {
            format!("this container may not use the tool {tool}; ask for it to be allowed")
        }))
    }

    /// Handles an action from `outbound mcp` or `outbound hook`, whose path is `/SERVER/TOOL`.
    fn handle_action(&self, request: Request, action: &str) -> Result<Action> {
        let path =
            percent_encoding::percent_decode_str(&request.path()).decode_utf8_lossy().into_owned();
        let tool = path.splitn(3, '/').nth(2).unwrap_or_default();
        Ok(match action {
            "mcp:call" if !message::is_tool_name(tool) => {
                Denial::new("mcp-malformed", message::BAD_NAME).into()
            }
            "mcp:call" => self
                .record_calls(&[tool], sanitized)?
                .map_or(Action::Forward(request), |why| Denial::new("mcp-tool", why).into()),
            _ => Action::Forward(request),
        })
    }

    /// Records the outcomes that the response reports. If `hides` is set, removes denied tools.
    fn read_response(
        &self,
        mut response: Response,
        mut outcomes: Outcomes<'_>,
        hides: bool,
    ) -> Result<Action> {
        let mut edit = |json: &[u8]| {
            let json = String::from_utf8_lossy(json);
            let replies: Vec<&RawValue> = serde_json::from_str(&json)
                .unwrap_or_else(|_| serde_json::from_str(&json).into_iter().collect());
            replies.iter().try_for_each(|reply| outcomes.record(reply))?;
            Ok(hides.then(|| self.without_denied(&json, &replies)).flatten())
        };
        if has_type(&response, "text/event-stream") {
            return events::rewrite(response, MAX_MESSAGE as usize, hides, edit);
        } else if has_type(&response, "application/json") {
            let body = response.peek(MAX_MESSAGE)?;
            if hides && !body.complete {
                return Err(Error::new(
                    "body-too-large",
                    "the list of tools is too long to filter",
                ));
            } else if let Some(json) = edit(&body.bytes)? {
                drop(response.take_body());
                response.set_body(json);
            }
        }
        Ok(response.into())
    }

    /// Removes denied tools from `json` and leaves all other bytes unchanged. `replies` must be
    /// slices of `json`. Returns `None` if there is nothing to remove.
    fn without_denied(&self, json: &str, replies: &[&RawValue]) -> Option<String> {
        let is_allowed = |tool: &&RawValue| {
            read::<String>(member(tool, "name"))
                .is_some_and(|name| self.allows(&name, str::to_owned))
        };
        let mut edited = json.to_owned();
        for list in
            replies.iter().rev().filter_map(|reply| member(member(reply, "result")?, "tools"))
        {
            let tools: Vec<&RawValue> = read(Some(list)).unwrap_or_default();
            let kept: Vec<_> =
                tools.iter().copied().filter(is_allowed).map(RawValue::get).collect();
            if kept.len() < tools.len() {
                let start = list.get().as_ptr().addr() - json.as_ptr().addr();
                edited.replace_range(
                    start..start + list.get().len(),
                    &format!("[{}]", kept.join(",")),
                );
            }
        }
        (edited != json).then_some(edited)
    }
}

fn member<'a>(object: &'a RawValue, key: &str) -> Option<&'a RawValue> {
    read::<BTreeMap<String, &RawValue>>(Some(object))?.remove(key)
}

/// Claude Code reports the tool `admin.delete` to its hooks as `admin_delete`.
fn sanitized(pattern: &str) -> String {
    let kept = |byte: &u8| byte.is_ascii_alphanumeric() || b"-*?".contains(byte);
    pattern
        .encode_utf16()
        .map(|unit| u8::try_from(unit).ok().filter(kept).map_or('_', char::from))
        .collect()
}

/// Denies with a tool error, which the client shows to its model without ending the session.
fn refuse(why: String, messages: &[Message]) -> Result<Action> {
    let text = format!("outbound: {why}");
    let answer = |message: &Message| {
        let (key, value) = match message.tool {
            Some(_) => (
                "result",
                json!({"content": [{"type": "text", "text": text}], "isError": true, "resultType": "complete"}),
            ),
            None => ("error", json!({"code": INVALID_PARAMS, "message": text})),
        };
        let id = message.id.as_deref().unwrap_or(RawValue::NULL);
        format!(r#"{{"jsonrpc":"2.0","id":{id},"{key}":{value}}}"#)
    };
    let reply = match messages {
        [message] if !message.is_in_batch => answer(message),
        batch => {
            let answers = batch.iter().filter(|message| message.id.is_some()).map(answer);
            format!("[{}]", answers.collect::<Vec<_>>().join(","))
        }
    };
    Ok(Denial::new("mcp-tool", &why).with_reply(200, "application/json", reply)?.into())
}

fn has_type(response: &Response, wanted: &str) -> bool {
    response
        .header("content-type")
        .is_some_and(|kind| kind.to_ascii_lowercase().starts_with(wanted))
}

outbound_sdk::export!(McpTools);
