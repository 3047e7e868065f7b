//! `outbound hook`: a coding agent's hook for before and after a tool, in Claude Code's format.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Container;

#[derive(Deserialize)]
struct Call {
    hook_event_name: String,
    tool_name: String,
    #[serde(default)]
    tool_input: Value,
    tool_use_id: Option<String>,
    #[serde(default)]
    cwd: PathBuf,
}

/// An error stops the tool. Success prints nothing, so the agent's own permissions still apply.
pub fn hook(container: &Container) -> Result<()> {
    let call: Call = serde_json::from_reader(std::io::stdin().lock())
        .context("standard input is not the JSON that an agent gives a tool hook")?;
    let guards = container.guards()?;
    match (&*call.hook_event_name, &call.tool_use_id) {
        ("PreToolUse", Some(id)) => {
            let mut action = call.action()?;
            action["id"] = id.as_str().into();
            guards.ask(&action)?;
        }
        // Nothing could name it later.
        ("PreToolUse", None) => guards.report(&guards.ask(&call.action()?)?, "unknown"),
        ("PostToolUse", Some(id)) => guards.report(id, "succeeded"),
        ("PostToolUseFailure", Some(id)) => guards.report(id, "failed"),
        ("PostToolUse" | "PostToolUseFailure", None) => {}
        (other, _) => {
            bail!("this hook is for PreToolUse, PostToolUse and PostToolUseFailure, not {other}")
        }
    }
    Ok(())
}

impl Call {
    fn action(&self) -> Result<Value> {
        let (tool, input) = (&*self.tool_name, &self.tool_input);
        let file = || {
            let named = ["file_path", "notebook_path"].iter().find_map(|key| input[key].as_str());
            named
                .map(|file| self.resolve(file))
                .with_context(|| format!("the call of {tool} names no file"))
        };
        let (name, resource) = match tool {
            "Read" | "NotebookRead" => ("fs:read", file()?),
            "Write" | "Edit" | "MultiEdit" | "NotebookEdit" => ("fs:write", file()?),
            "Grep" | "Glob" | "LS" => {
                let place = self.resolve(input["path"].as_str().unwrap_or("."));
                let place = if place.is_dir() { place.join("**") } else { place };
                (if tool == "Grep" { "fs:read" } else { "fs:list" }, place)
            }
            // Without its description, which a model words anew when it retries after an approval.
            "Bash" => {
                let input = json!({"command": input["command"], "cwd": self.cwd});
                return Ok(json!({"name": "shell:exec", "input": input}));
            }
            _ => match tool.strip_prefix("mcp__") {
                Some(tool) => ("mcp:call", tool.replacen("__", "/", 1).into()),
                None => ("tool:call", tool.into()),
            },
        };
        let reads = matches!(name, "fs:read" | "fs:list");
        Ok(
            json!({"name": name, "resource": resource.to_string_lossy(), "input": input, "reads": reads}),
        )
    }

    /// Where the file really is, so that neither a link nor `..` leads round a pattern.
    fn resolve(&self, file: &str) -> PathBuf {
        let file = match (Path::new(file).strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.cwd.join(file),
        };
        follow(&std::path::absolute(&file).unwrap_or(file), 40)
    }
}

/// As `canonicalize`, but the file, or what a link points to, need not exist yet.
fn follow(file: &Path, links_left: u8) -> PathBuf {
    let (mut place, mut rest) = (PathBuf::new(), file.components());
    while let Some(component) = rest.next() {
        if component == Component::ParentDir {
            place.pop();
            continue;
        }
        place.push(component);
        if let (Ok(target), 1..) = (place.read_link(), links_left) {
            place.pop();
            return follow(&place.join(target).join(rest), links_left - 1);
        }
    }
    place
}
