//! What was refused while the command ran, and what would allow it.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use outbound_message::Code;

use crate::attach::Admission;
use crate::files::Summary;
use crate::history::{Refusal, Refusals, Verdict};
use crate::log::{self, Level, printable};

/// Lines under each heading.
const SHOWN: usize = 20;

/// Empty if nothing was refused.
pub fn describe(refusals: &Refusals, admission: &Admission, id: &str) -> String {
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
            "outbound: {} to yet other hosts denied or failed",
            requests(refusals.others)
        );
    }
    text
}

/// One line at the start, if anything was withheld.
pub fn tell_withheld(variables: &[String], files: &[PathBuf], git_configs: &[PathBuf]) {
    let in_git = git_configs.iter().map(|file| format!("the credentials in {}", shown(file)));
    let files: Vec<_> = files.iter().map(|file| shown(file)).chain(in_git).collect();
    let kinds = [
        (variables, "pass one with --secret NAME@HOST or --env NAME"),
        (&files[..], "show one with --expose PATH"),
    ];
    let parts = kinds.iter().filter(|(names, _)| !names.is_empty()).map(|(names, hint)| {
        let more = if names.len() > SHOWN {
            format!(" and {} more", names.len() - SHOWN)
        } else {
            String::new()
        };
        format!("{}{more} ({hint})", names[..names.len().min(SHOWN)].join(", "))
    });
    let parts: Vec<_> = parts.collect();
    if !parts.is_empty() {
        log::line(Level::Info, format_args!("withheld from the command: {}", parts.join("; ")));
    }
}

pub fn tell_files(files: &Summary) {
    if !files.denied.is_empty() && log::enabled(Level::Info) {
        let line = |(path, why): &(String, String)| {
            printable(&format!("  {}: {why}", shown(path.as_ref()))) + "\n"
        };
        let lines: String = files.denied.iter().take(SHOWN).map(line).collect();
        let more = if files.denied.len() > SHOWN { "  and more\n" } else { "" };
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
        log::line(
            Level::Error,
            format_args!(
                "the command wrote {}, which other programs would run, {outcome}",
                shown(old.as_ref())
            ),
        );
    }
}

/// From the working directory, if it is below that.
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

fn advice(entry: &Refusal, refusals: &Refusals, admission: &Admission, id: &str) -> String {
    if entry.code == Code::NotHttp.name()
        && refusals.proxies.contains(&format!("{}:{}", entry.host, entry.port))
    {
        return "it is used as a proxy, and none is needed here; remove the program's proxy setting"
            .to_owned();
    }
    if entry.code == Code::NotHttp.name() && !matches!(entry.port, 80 | 443) {
        let quote = if entry.host.contains('[') { "'" } else { "" };
        return format!(
            "it is not HTTP; to pass it on unseen, add --tunnel {quote}{}:{}{quote}",
            entry.host, entry.port
        );
    }
    if entry.code != Code::HostNotAllowed.name() {
        return printable(&entry.message);
    }
    // The narrowest pattern that is still natural: without a port for the web's own.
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
