//! `outbound hook`: a coding agent's hook for before and after a tool, in Claude Code's format.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use outbound_policy::sanitize_tool_name;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::reply::read;
use super::{Action, Container, Guards, paths};

/// With any other status, the agent runs the tool.
pub const BLOCK: u8 = 2;
/// The keys by which tools that have no action of their own, such as `Artifact`, name files to read.
const FILE_KEYS: [&str; 7] =
    ["file_path", "file_paths", "filePath", "local_path", "scriptPath", "files", "attachments"];

#[derive(clap::Args)]
pub struct Flags {
    /// Block the tool if the guards have not decided by then. Keep it below the agent's timeout for hooks
    #[arg(long, value_name = "SECONDS", default_value_t = 55)]
    timeout: u64,
    #[command(flatten)]
    container: Container,
}

#[derive(Deserialize)]
struct Call {
    hook_event_name: String,
    #[serde(default)]
    tool_name: String,
    tool_input: Option<Box<RawValue>>,
    tool_response: Option<Box<RawValue>>,
    tool_use_id: Option<String>,
    mcp_server: Option<McpServer>,
    is_interrupt: Option<bool>,
    /// Of a batch.
    #[serde(default)]
    tool_calls: Vec<BatchedCall>,
    #[serde(default)]
    cwd: PathBuf,
}

#[derive(Deserialize)]
struct McpServer {
    name: String,
}

#[derive(Deserialize)]
struct BatchedCall {
    tool_use_id: String,
}

/// An error stops the tool. Success prints nothing, so the agent's own permissions still apply.
pub fn hook(flags: &Flags) -> Result<()> {
    exit_after(flags.timeout);
    let call: Call = serde_json::from_reader(std::io::stdin().lock())
        .context("standard input is not the JSON that an agent gives a tool hook")?;
    let guards = flags.container.guards()?;
    match (&*call.hook_event_name, &call.tool_use_id) {
        ("PreToolUse", _) => call.ask(&guards)?,
        ("PostToolUse" | "PostToolUseFailure", Some(id)) => guards.report(id, call.outcome()),
        ("PostToolUse" | "PostToolUseFailure", None) => {}
        // Only a call that the agent itself refused is still pending. For the others this fails.
        ("PostToolBatch", _) => {
            for call in &call.tool_calls {
                let _ = guards.try_report(&call.tool_use_id, "unknown");
            }
        }
        (other, _) => bail!(
            "this hook is for PreToolUse, PostToolUse, PostToolUseFailure and PostToolBatch, not {other}"
        ),
    }
    Ok(())
}

/// An agent that stops waiting for its hook may run the tool, so the hook gives up first.
fn exit_after(seconds: u64) {
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_secs(seconds));
        let message = format!(
            "outbound: no answer within {seconds} s (--timeout); if this waits for an approval, try again once that is granted\n"
        );
        let _ = std::io::Write::write_all(&mut std::io::stderr(), message.as_bytes());
        std::process::exit(BLOCK.into());
    });
}

impl Call {
    fn ask(&self, guards: &Guards<'_>) -> Result<()> {
        let input = self.tool_input.as_ref().map(|input| serde_json::from_str(input.get()));
        let input: Value = input.transpose()?.unwrap_or_default();
        let action = Action { id: self.tool_use_id.clone(), ..self.action(&input)? };
        let mut actions =
            if action.name == "tool:call" { self.files_of(&input) } else { Vec::new() };
        if action.name.starts_with("fs:") {
            let start = input["pattern"]
                .as_str()
                .and_then(paths::start_of_glob)
                .filter(|_| action.name == "fs:list");
            let named =
                ["file_path", "notebook_path", "path"].iter().find_map(|key| input[key].as_str());
            let linked = paths::through_link(&self.cwd, start.or(named).unwrap_or("."));
            actions.extend(linked.map(|path| self.on_file(action.name, &path)));
        }
        actions.push(action);
        // No later hook names those that have no ID.
        let mut unnamed = Vec::new();
        let verdict = actions.iter().try_for_each(|action| {
            guards.ask(action).map(|id| unnamed.extend(action.id.is_none().then_some(id)))
        });
        let state = if verdict.is_ok() { "unknown" } else { "not-sent" };
        unnamed.iter().for_each(|id| guards.report(id, state));
        verdict
    }

    fn action(&self, input: &Value) -> Result<Action> {
        let (tool, cwd) = (&*self.tool_name, &self.cwd);
        let text = |keys: &[&str]| {
            let named = keys.iter().find_map(|key| input[key].as_str());
            named.with_context(|| format!("the call of {tool} has no {}", keys[0]))
        };
        let (file, path) = (text(&["file_path", "notebook_path"]), text(&["path"]).unwrap_or("."));
        Ok(match tool {
            "" => bail!("the call names no tool"),
            "Read" | "NotebookRead" => self.on_file("fs:read", &paths::read(cwd, file?)),
            "Write" | "Edit" | "MultiEdit" => self.on_file("fs:write", &paths::opened(cwd, file?)),
            "NotebookEdit" => self
                .on_file("fs:write", &paths::opened(cwd, text(&["notebook_path", "file_path"])?)),
            "Grep" => self.on_file("fs:read", &paths::searched(cwd, path)),
            "Glob" | "LS" => {
                let start = input["pattern"].as_str().and_then(paths::start_of_glob);
                self.on_file("fs:list", &paths::searched(cwd, start.unwrap_or(path)))
            }
            // `Monitor` may open a WebSocket instead.
            "Bash" | "PowerShell" | "Monitor"
                if tool != "Monitor" || !input["command"].is_null() =>
            {
                // Without its description, which a model words anew when it retries after an approval.
                let input = to_raw_value(&json!({"command": input["command"], "cwd": cwd}))?;
                Action::new("shell:exec", "", Some(input))
            }
            "ReadMcpResourceTool" | "ReadMcpResourceDirTool" => {
                let uri = to_raw_value(&json!({"uri": input["uri"]}))?;
                Action::new("mcp:read", &text(&["server"])?.replace('/', "_"), Some(uri))
            }
            _ => match tool.strip_prefix("mcp__") {
                Some(names) => {
                    Action::new("mcp:call", &self.mcp_tool(names), self.tool_input.clone())
                }
                None => Action::new("tool:call", tool, self.tool_input.clone()),
            },
        })
    }

    fn files_of(&self, input: &Value) -> Vec<Action> {
        let named = |key: &str| {
            let items =
                input[key].as_array().map_or(std::slice::from_ref(&input[key]), |list| list);
            items.iter().filter_map(Value::as_str)
        };
        let reads = FILE_KEYS.into_iter().flat_map(named).map(|path| ("fs:read", path));
        reads
            .chain(named("out_dir").map(|path| ("fs:write", path)))
            .map(|(name, path)| self.on_file(name, &paths::searched(&self.cwd, path)))
            .collect()
    }

    fn on_file(&self, name: &'static str, file: &Path) -> Action {
        Action::new(name, &file.to_string_lossy(), self.tool_input.clone())
    }

    /// `SERVER/TOOL` from `SERVER__TOOL`, where either name may have `__` in it.
    fn mcp_tool(&self, names: &str) -> String {
        let (server, tool) = names.split_once("__").unwrap_or((names, ""));
        let Some(McpServer { name }) = &self.mcp_server else { return format!("{server}/{tool}") };
        let tool = names.strip_prefix(&format!("{}__", sanitize_tool_name(name))).unwrap_or(tool);
        format!("{}/{tool}", name.replace('/', "_"))
    }

    /// Claude Code calls it a success when a tool has only been started, and when `diff` or `grep` exits with 1.
    fn outcome(&self) -> &'static str {
        let response =
            self.tool_response.as_deref().filter(|_| !self.tool_name.starts_with("mcp__"));
        let response: HashMap<String, &RawValue> = read(response).unwrap_or_default();
        let member =
            |key| response.get(key).map(|value| value.get()).filter(|text| *text != "null");
        let goes_on = self.tool_name == "Monitor"
            || member("backgroundTaskId").is_some()
            || matches!(member("status"), Some(r#""async_launched""# | r#""remote_launched""#));
        if self.is_interrupt == Some(true) || member("interrupted") == Some("true") {
            "unknown"
        } else if self.hook_event_name == "PostToolUseFailure"
            || member("returnCodeInterpretation").is_some()
        {
            "failed"
        } else if goes_on {
            "unknown"
        } else {
            "succeeded"
        }
    }
}
