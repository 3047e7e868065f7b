use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::Subcommand;
use http::Method;
use serde_json::json;

use super::client::Client;
use super::output::Output;
use crate::cli::{print_while_read, recorded};
use crate::history::audit::{Link, Verifier};

#[derive(Subcommand)]
pub enum Command {
    /// Print the audit log as JSON Lines
    Export {
        /// Only the lines after this sequence number
        #[arg(long, value_name = "N", default_value_t = 0)]
        after: u64,
    },
    /// Check that no line has been changed, removed or moved
    Verify {
        /// An export, or - for standard input [default: the host's own log]
        file: Option<PathBuf>,
        /// The hash of a line that you noted earlier, which must still be in the chain
        #[arg(long, value_name = "HASH")]
        head: Option<String>,
    },
}

/// A chain as far as it has been checked.
#[derive(Default)]
struct Checked {
    chain: Verifier,
    /// Hashes that have yet to turn up.
    awaited: Vec<String>,
}

impl Command {
    /// None if it has printed all that there is.
    pub fn run(self, client: &Client) -> Result<Option<Output>> {
        match self {
            Self::Export { after } => read(client, after, |lines, _| {
                print_while_read(
                    lines.iter().flat_map(|line| [line, "\n"]).collect::<String>().as_bytes(),
                )
            })
            .map(|()| None),
            Self::Verify { file, head } => verify(client, file.as_deref(), head).map(Some),
        }
    }
}

/// Hands each page, and the newest line of all, to `take`, for as long as that says to go on.
fn read(
    client: &Client,
    after: u64,
    mut take: impl FnMut(Vec<String>, Link) -> Result<bool>,
) -> Result<()> {
    let mut after = Some(after.to_string());
    while let Some(cursor) = after {
        let mut page =
            client.call(Method::GET, &format!("/v1/audit?limit=1000&after={cursor}"), None)?;
        let goes_on = take(
            serde_json::from_value(page["items"].take())?,
            serde_json::from_value(page["head"].take())?,
        )?;
        after = page["next"].as_str().filter(|_| goes_on).map(str::to_owned);
    }
    Ok(())
}

fn verify(client: &Client, file: Option<&Path>, head: Option<String>) -> Result<Output> {
    let mut checked = Checked { awaited: head.into_iter().collect(), ..Checked::default() };
    match file {
        Some(file) => recorded::lines(file, |number, line| {
            checked.add(line).map_err(|why| anyhow!("{}:{number}: the line {why}", file.display()))
        })?,
        None => read(client, 0, |lines, head| {
            if checked.chain.last.is_none() && !lines.is_empty() {
                checked.awaited.push(head.hash);
            }
            for line in &lines {
                let before = checked.chain.last.as_ref().map_or(0, |last| last.sequence);
                checked
                    .add(line)
                    .map_err(|why| anyhow!("the line after sequence {before} {why}"))?;
            }
            Ok(true)
        })?,
    }
    let evicted = checked.chain.finish().map_err(|why| anyhow!(why))?;
    let Verifier { first, last, .. } = &checked.chain;
    if let (Some(file), None) = (file, last) {
        bail!("{} has no lines", file.display());
    } else if let Some(hash) = checked.awaited.first() {
        let or = if evicted > 0 { ", or the server has evicted that line" } else { "" };
        bail!("no line has the hash {hash}, so the log has been cut short or written anew{or}");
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

impl Checked {
    fn add(&mut self, line: &str) -> Result<(), String> {
        let link = self.chain.add(line)?;
        self.awaited.retain(|hash| *hash != link.hash);
        Ok(())
    }
}
