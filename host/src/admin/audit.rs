use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::Subcommand;
use http::Method;
use outbound_store::audit::{AuditLink, AuditVerifier};
use serde_json::json;

use super::client::Client;
use super::output::Output;
use crate::{lines, print_unless_closed};

#[derive(Subcommand)]
pub enum Command {
    /// Print the audit log as JSON Lines
    Export {
        /// Print only the lines after this sequence number
        #[arg(long, value_name = "N", default_value_t = 0)]
        after: u64,
    },
    /// Check that no line of the audit log has been changed, removed or reordered
    Verify {
        /// An exported audit log, or - for standard input [default: the running server's log]
        file: Option<PathBuf>,
        /// Also check that the log still contains the line with this hash, which you noted earlier
        #[arg(long, value_name = "HASH")]
        head: Option<String>,
    },
}

#[derive(Default)]
struct Verification {
    chain: AuditVerifier,
    /// Hashes that must appear in the chain and have not been seen yet.
    expected_hashes: Vec<String>,
}

impl Command {
    /// Returns `None` if the command has already printed its output.
    pub fn run(self, client: &Client) -> Result<Option<Output>> {
        match self {
            Self::Export { after } => read(client, after, |lines, _| {
                print_unless_closed(
                    lines.iter().flat_map(|line| [line, "\n"]).collect::<String>().as_bytes(),
                )
            })
            .map(|()| None),
            Self::Verify { file, head } => verify(client, file.as_deref(), head).map(Some),
        }
    }
}

/// Calls `take` with each page and the log's newest link, until `take` returns false.
fn read(
    client: &Client,
    after: u64,
    mut take: impl FnMut(Vec<String>, AuditLink) -> Result<bool>,
) -> Result<()> {
    let mut after = Some(after.to_string());
    while let Some(cursor) = after {
        let mut page =
            client.call(Method::GET, &format!("/v1/audit?limit=1000&after={cursor}"), None)?;
        let should_continue = take(
            serde_json::from_value(page["items"].take())?,
            serde_json::from_value(page["head"].take())?,
        )?;
        after = page["next"].as_str().filter(|_| should_continue).map(str::to_owned);
    }
    Ok(())
}

fn verify(client: &Client, file: Option<&Path>, head: Option<String>) -> Result<Output> {
    let mut verification =
        Verification { expected_hashes: head.into_iter().collect(), ..Verification::default() };
    match file {
        Some(file) => lines::for_each(file, |number, line| {
            verification
                .add(line)
                .map_err(|why| anyhow!("{}:{number}: the line {why}", file.display()))
        })?,
        None => read(client, 0, |lines, head| {
            if verification.chain.last.is_none() && !lines.is_empty() {
                verification.expected_hashes.push(head.hash);
            }
            for line in &lines {
                let before = verification.chain.last.as_ref().map_or(0, |last| last.sequence);
                verification
                    .add(line)
                    .map_err(|why| anyhow!("the line after sequence {before} {why}"))?;
            }
            Ok(true)
        })?,
    }
    let evicted = verification.chain.finish().map_err(|why| anyhow!(why))?;
    let AuditVerifier { first, last, .. } = &verification.chain;
    if let (Some(file), None) = (file, last) {
        bail!("{} has no lines", file.display());
    } else if let Some(hash) = verification.expected_hashes.first() {
        let or = if evicted > 0 { ", or the server has evicted that line" } else { "" };
        bail!("no line has the hash {hash}, so the log has been truncated or rewritten{or}");
    }
    let but = if evicted > 0 {
        format!(", except for {evicted} that the server evicted")
    } else {
        String::new()
    };
    let text = match last {
        Some(last) => format!(
            "Lines {first} to {} are intact{but}. The hash of the last is {}\n",
            last.sequence, last.hash
        ),
        None => "There are no lines.\n".to_owned(),
    };
    Ok(Output { text, json: json!({"first": first, "last": last, "evicted": evicted}) })
}

impl Verification {
    fn add(&mut self, line: &str) -> Result<(), String> {
        let link = self.chain.add(line)?;
        self.expected_hashes.retain(|hash| *hash != link.hash);
        Ok(())
    }
}
