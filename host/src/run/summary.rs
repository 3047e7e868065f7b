//! Tells the user what was denied while the command ran, and how to allow it.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use outbound_common::log;
use outbound_common::log::printable;
use outbound_control::attach::JoinResponse;
use outbound_message::Code;
use outbound_proxy::history::{Refusal, RefusalKind, Refusals};
use outbound_sandbox::files::FileSummary;
use tracing::{Level, error, info};

/// The maximum number of items under each heading.
const MAX_SHOWN: usize = 20;

/// Returns an empty string if nothing was denied or failed.
pub fn describe(refusals: &Refusals, admission: &JoinResponse, id: &str) -> String {
    let mut text = String::new();
    for (verdict, heading) in [
        (RefusalKind::Denied, "denied"),
        (RefusalKind::Failed, "failed"),
        (RefusalKind::Observed, "let through by a guard that only observes"),
    ] {
        let entries: Vec<_> =
            refusals.entries.iter().filter(|entry| entry.verdict == verdict).collect();
        let (shown, rest) = entries.split_at(entries.len().min(MAX_SHOWN));
        if !shown.is_empty() {
            let _ = writeln!(text, "outbound: {} {heading}:", requests(total(&entries)));
        }
        for entry in shown {
            let times =
                if entry.count > 1 { format!(", {} times", entry.count) } else { String::new() };
            let _ = writeln!(
                text,
                "  {}:{} ({}{times}): {}",
                entry.host,
                entry.port,
                entry.code,
                advice(entry, refusals, admission, id)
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
            "outbound: {} to other hosts denied or failed",
            requests(refusals.others)
        );
    }
    text
}

/// Prints one line before the command starts, if anything was withheld from it.
pub fn print_withheld(variables: &[String], files: &[PathBuf], git_configs: &[PathBuf]) {
    let in_git = git_configs.iter().map(|file| format!("the credentials in {}", shown(file)));
    let files: Vec<_> = files.iter().map(|file| shown(file)).chain(in_git).collect();
    let kinds = [
        (variables, "pass one with --secret NAME@HOST or --env NAME"),
        (&files[..], "show one with --expose PATH"),
    ];
    let parts = kinds.iter().filter(|(names, _)| !names.is_empty()).map(|(names, hint)| {
        let more = if names.len() > MAX_SHOWN {
            format!(" and {} more", names.len() - MAX_SHOWN)
        } else {
            String::new()
        };
        format!("{}{more} ({hint})", names[..names.len().min(MAX_SHOWN)].join(", "))
    });
    let parts: Vec<_> = parts.collect();
    if !parts.is_empty() {
        info!("withheld from the command: {}", parts.join("; "));
    }
}

pub fn print_file_summary(files: &FileSummary) {
    if !files.denied.is_empty() && tracing::enabled!(Level::INFO) {
        let line = |(path, why): &(String, String)| {
            printable(&format!("  {}: {why}", shown(path.as_ref()))) + "\n"
        };
        let lines: String = files.denied.iter().take(MAX_SHOWN).map(line).collect();
        let more = if files.denied.len() > MAX_SHOWN { "  and more\n" } else { "" };
        log::write(&format!("outbound: access to these files was denied:\n{lines}{more}"));
    }
    for (old, new) in &files.renamed {
        let outcome = match new {
            Ok(new) => {
                format!("so it is now {}; read it before you rename it back", shown(new.as_ref()))
            }
            Err(why) => {
                format!("and it cannot be renamed ({why}); read it before you open that directory")
            }
        };
        error!(
            "the command wrote {}, which other programs would run, {outcome}",
            shown(old.as_ref())
        );
    }
}

/// Formats a path, relative to the working directory if it is inside it.
fn shown(path: &Path) -> String {
    let below = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
    below.filter(|below| below.file_name().is_some()).unwrap_or(path).display().to_string()
}

fn total(entries: &[&Refusal]) -> u64 {
    entries.iter().map(|entry| entry.count).sum()
}

fn requests(count: u64) -> String {
    format!("{count} request{}", if count == 1 { "" } else { "s" })
}

fn advice(entry: &Refusal, refusals: &Refusals, admission: &JoinResponse, id: &str) -> String {
    if entry.code == Code::NotHttp.name()
        && refusals.proxies.contains(&format!("{}:{}", entry.host, entry.port))
    {
        return "it is used as a proxy, and none is needed here; remove the program's proxy setting"
            .to_owned();
    }
    if entry.code == Code::NotHttp.name() && !matches!(entry.port, 80 | 443) {
        let quote = if entry.host.contains('[') { "'" } else { "" };
        return format!(
            "it is not HTTP; to relay it without inspection, add --tunnel {quote}{}:{}{quote}",
            entry.host, entry.port
        );
    }
    if entry.code != Code::HostNotAllowed.name() {
        return printable(&entry.message);
    }
    // Suggest the narrowest pattern, but omit the default HTTP and HTTPS ports.
    let pattern = if matches!(entry.port, 80 | 443) {
        entry.host.clone()
    } else {
        format!("{}:{}", entry.host, entry.port)
    };
    let quoted = if pattern.contains('[') { format!("'{pattern}'") } else { pattern.clone() };
    match entry.by_handler {
        true if !admission.allow_opens_handler => {
            format!("to allow it, add {pattern} to the handler's allowedHostnames")
        }
        false if !admission.allow_opens_lists => {
            format!("to allow it, run outbound container allow {id} {quoted}")
        }
        _ => format!("to allow it, add --allow {quoted}"),
    }
}
