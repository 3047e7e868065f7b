//! `mcpTools`: allows or denies the tools of an MCP server, hides the denied ones, and files each call.

mod events;
mod message;

use outbound_sdk::history::{self, Outcome, View};
use outbound_sdk::{Action, Context, Denial, Handler, Request, Response, Result};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use self::message::Message;

/// The key of a call is its tool.
const SERIES: &str = "mcpTools";
const MAX_MESSAGE: u32 = 16 << 20;
/// A longer result is not waited for to see whether it is an error.
const MAX_INSPECTED: u32 = 64 << 10;
const INVALID_PARAMS: i32 = -32602;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct McpTools {
    /// Without it, all.
    allow: Option<Vec<String>>,
    #[serde(default)]
    deny: Vec<String>,
}

impl Handler for McpTools {
    fn handle(&self, mut request: Request, _: &Context) -> Result<Action> {
        if let Some(action) = request.action() {
            return self.handle_action(request, &action);
        }
        let messages = match message::read(&mut request, MAX_MESSAGE)? {
            Ok(messages) => messages,
            Err(why) => return Ok(Denial::new("mcp-malformed", why).with_status(400)?.into()),
        };
        let tools: Vec<_> = messages.iter().filter_map(|message| message.tool.as_deref()).collect();
        if let Some(denial) = self.file(&tools)? {
            return refuse(denial, &messages);
        }
        // A stream that a GET opens may carry the answer to any earlier request.
        if request.method() == "GET" || messages.iter().any(|message| message.lists_tools) {
            return self.filter(request.forward()?);
        } else if tools.is_empty() {
            return Ok(Action::Forward(request));
        }
        let mut response = request.forward()?;
        if has_type(&response, "application/json") {
            let reply: Value =
                serde_json::from_slice(&response.peek(MAX_INSPECTED)?.bytes).unwrap_or_default();
            if !reply["error"].is_null() || reply["result"]["isError"] == true {
                history::settle(Outcome::Failed);
            }
        }
        Ok(response.into())
    }
}

impl McpTools {
    fn allows(&self, tool: &str) -> bool {
        let allows = |pattern: &String| WildMatch::new(pattern).matches(tool);
        // A server may ignore case.
        let denies = |pattern: &String| WildMatch::new_case_insensitive(pattern).matches(tool);
        self.allow.as_ref().is_none_or(|allow| allow.iter().any(allows))
            && !self.deny.iter().any(denies)
    }

    /// Puts the calls into history, and says why they are refused, if they are.
    fn file(&self, tools: &[&str]) -> Result<Option<String>> {
        if !tools.is_empty() {
            let mut view = View::open()?;
            tools.iter().try_for_each(|tool| view.tag(SERIES, tool, 1))?;
        }
        Ok(tools.iter().find(|tool| !self.allows(tool)).map(|tool| {
            format!("this container may not use the tool {tool}; ask for it to be allowed")
        }))
    }

    /// `outbound mcp` and `outbound hook` ask about `/SERVER/TOOL`.
    fn handle_action(&self, request: Request, action: &str) -> Result<Action> {
        let path =
            percent_encoding::percent_decode_str(&request.path()).decode_utf8_lossy().into_owned();
        let tool = path.splitn(3, '/').nth(2).unwrap_or_default();
        Ok(match action {
            "mcp:call" if !message::is_tool_name(tool) => {
                Denial::new("mcp-malformed", message::BAD_NAME).into()
            }
            "mcp:call" => self
                .file(&[tool])?
                .map_or(Action::Forward(request), |why| Denial::new("mcp-tool", why).into()),
            _ => Action::Forward(request),
        })
    }

    fn filter(&self, mut response: Response) -> Result<Action> {
        if has_type(&response, "text/event-stream") {
            return events::rewrite(response, MAX_MESSAGE as usize, |data| {
                self.without_denied(data)
            });
        } else if has_type(&response, "application/json")
            && let Some(mut body) = response.take_body()
        {
            let json = body.read_to_end(MAX_MESSAGE as usize)?;
            response.set_body(self.without_denied(&json).unwrap_or(json));
        }
        Ok(response.into())
    }

    /// None where nothing is to be left out.
    fn without_denied(&self, json: &[u8]) -> Option<Vec<u8>> {
        let (mut whole, mut has_changed) = (serde_json::from_slice::<Value>(json).ok()?, false);
        let replies = match &mut whole {
            Value::Array(batch) => &mut batch[..],
            reply => std::slice::from_mut(reply),
        };
        for tools in replies
            .iter_mut()
            .filter_map(|reply| reply.pointer_mut("/result/tools")?.as_array_mut())
        {
            let before = tools.len();
            tools.retain(|tool| tool["name"].as_str().is_some_and(|name| self.allows(name)));
            has_changed |= tools.len() < before;
        }
        has_changed.then(|| whole.to_string().into())
    }
}

/// As the tool's own error, which a client shows to its model and which ends no session.
fn refuse(why: String, messages: &[Message]) -> Result<Action> {
    let text = format!("outbound: {why}");
    let answer = |message: &Message| match message.tool {
        Some(_) => {
            json!({"jsonrpc": "2.0", "id": message.id, "result": {"content": [{"type": "text", "text": text}], "isError": true, "resultType": "complete"}})
        }
        None => {
            json!({"jsonrpc": "2.0", "id": message.id, "error": {"code": INVALID_PARAMS, "message": text}})
        }
    };
    let reply = match messages {
        [message] if !message.is_in_batch => answer(message),
        batch => batch.iter().filter(|message| message.id.is_some()).map(answer).collect(),
    };
    Ok(Denial::new("mcp-tool", &why).with_reply(200, "application/json", reply.to_string())?.into())
}

fn has_type(response: &Response, wanted: &str) -> bool {
    response
        .header("content-type")
        .is_some_and(|kind| kind.to_ascii_lowercase().starts_with(wanted))
}

outbound_sdk::export!(McpTools);
