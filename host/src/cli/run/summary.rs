//! What was refused while the command ran, and what would allow it.

use std::fmt::Write;

use outbound_message::Code;
use outbound_policy::Destination;

use super::settings::Settings;
use crate::handlers::stock::ALLOW_HOSTS;
use crate::history::{Refusal, Refusals, Verdict};
use crate::log::printable;

/// Lines under each heading.
const SHOWN: usize = 20;
const MESSAGE_LENGTH: usize = 240;

/// Empty if nothing was refused.
pub fn describe(refusals: &Refusals, settings: &Settings) -> String {
    let mut text = String::new();
    for (verdict, heading) in [
        (Verdict::Denied, "denied"),
        (Verdict::Failed, "failed"),
        (Verdict::Observed, "let through by a guard that only observes"),
    ] {
        let entries: Vec<_> =
            refusals.entries.iter().filter(|entry| entry.verdict == verdict).collect();
        let (shown, rest) = entries.split_at(entries.len().min(SHOWN));
        if !shown.is_empty() {
            let _ = writeln!(text, "outbound: {} {heading}:", requests(total(&entries)));
        }
        for entry in shown {
            let times =
                if entry.count > 1 { format!(", {} times", entry.count) } else { String::new() };
            let _ = writeln!(
                text,
                "  {} ({}{times}): {}",
                entry.destination,
                entry.problem.code,
                advice(entry, settings)
            );
        }
        if !rest.is_empty() {
            let _ =
                writeln!(text, "  and {} more; --verbose shows each as it happens", total(rest));
        }
    }
    if refusals.others > 0 {
        let _ = writeln!(
            text,
            "outbound: {} to yet other hosts denied or failed",
            requests(refusals.others)
        );
    }
    text
}

fn total(entries: &[&Refusal]) -> u64 {
    entries.iter().map(|entry| entry.count).sum()
}

fn requests(count: u64) -> String {
    format!("{count} request{}", if count == 1 { "" } else { "s" })
}

fn advice(entry: &Refusal, settings: &Settings) -> String {
    let problem = &entry.problem;
    // `--allow` adds to the host's list and to a catch-all `allowHosts`, not to any other binding.
    let policy = &settings.config.policy;
    let is_allow_hosts = |binding: &outbound_policy::Binding| binding.handler == ALLOW_HOSTS;
    let only_catch_all = policy.outbound.as_ref().is_some_and(is_allow_hosts)
        && !policy.guards.iter().chain(policy.outbound_by_host.values()).any(is_allow_hosts);
    match problem.kind {
        Code::HostNotAllowed => allow_flag(&entry.destination),
        Code::Denied if problem.code == Code::HostNotAllowed.name() && only_catch_all => {
            allow_flag(&entry.destination)
        }
        Code::Denied if problem.code == Code::HostNotAllowed.name() => {
            format!("to allow it, add {} to the handler's allowedHostnames", entry.destination.host)
        }
        _ => printable(&problem.message[..problem.message.floor_char_boundary(MESSAGE_LENGTH)]),
    }
}

/// The narrowest flag that is still natural: without a port for the web's own.
fn allow_flag(destination: &Destination) -> String {
    let pattern = if matches!(destination.port, 80 | 443) {
        destination.host.to_string()
    } else {
        destination.to_string()
    };
    let quote = if pattern.contains('[') { "'" } else { "" };
    format!("to allow it, add --allow {quote}{pattern}{quote}")
}
