//! `outbound doctor`: tests what each way of running a workload needs, and lists the channels that
//! are not filtered.

mod checks;
mod uncovered;

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use outbound_common::log::printable;
use serde::Serialize;

pub use self::checks::{TEST_RULES_ARGUMENT, test_rules_main};

#[derive(clap::Args)]
pub struct Flags {
    /// Print the output as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct CheckResult {
    check: &'static str,
    status: Status,
    /// The result, and the fix if one is needed.
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// An optional component is not installed.
    Absent,
    Failed,
}

/// Returns a failure status if any check fails.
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

fn describe(findings: &[CheckResult], uncovered: &[String]) -> Result<String> {
    let mut text = String::new();
    for CheckResult { check, status, detail } in findings {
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
