//! `outbound doctor`: tries what each way of running needs, and says what stays uncovered.

mod checks;
mod uncovered;

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

pub use self::checks::{TRIAL_ARGUMENT, trial_main};
use crate::log::printable;

#[derive(clap::Args)]
pub struct Flags {
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    /// What was found, and the mend if one is needed.
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// It is not there, and only some ways of running need it.
    Absent,
    Failed,
}

/// Fails if any check has.
pub fn doctor(flags: &Flags) -> Result<ExitCode> {
    let (findings, uncovered) = (checks::all(), uncovered::channels());
    let text = match flags.json {
        true => format!("{:#}\n", serde_json::json!({"checks": findings, "uncovered": uncovered})),
        false => describe(&findings, &uncovered)?,
    };
    super::print(text.as_bytes())?;
    Ok(if findings.iter().any(|finding| finding.status == Status::Failed) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn describe(findings: &[Finding], uncovered: &[String]) -> Result<String> {
    let mut text = String::new();
    for Finding { check, status, detail } in findings {
        let status = match status {
            Status::Ok => "ok",
            Status::Absent => "absent",
            Status::Failed => "FAILED",
        };
        let lines: Vec<_> = detail.lines().map(printable).collect();
        writeln!(text, "{status:8}{check:17}{}", lines.join(&format!("\n{:25}", "")))?;
    }
    text.push_str("\nNot covered here:\n");
    uncovered.iter().try_for_each(|channel| writeln!(text, "- {}", printable(channel)))?;
    Ok(text)
}
