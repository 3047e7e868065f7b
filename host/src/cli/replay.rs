//! `outbound replay`: runs recorded history against another policy, on the recorded clock and offline.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use outbound_history::{ABANDONED, Entry, Kind, State};
use outbound_message::{Code, Problem};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::admin::history::subject;
use super::config::ConfigFile;
use super::directories::Directories;
use super::recorded::Recorded;
use crate::container::Container;
use crate::dispatch::{Rehearsal, actions};
use crate::gateway::{Gateway, Options, Precondition, Registration};
use crate::history::{Hold, Trace};

/// Denials that came of the machine or the moment, and not of the policy.
const NOT_BY_POLICY: [Code; 10] = [
    Code::AddressDenied,
    Code::AddressNotPublic,
    Code::AddressOfHost,
    Code::HistoryUnwritable,
    Code::LockedDown,
    Code::Overloaded,
    Code::Revoked,
    Code::SecretNotAllowed,
    Code::StateUnwritable,
    Code::Unsignable,
];

#[derive(clap::Args)]
pub struct Flags {
    /// The configuration with the policy to try
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    recorded: Recorded,
}

/// The log of one container. Another may have had its ID before, or after.
#[derive(Default)]
struct Life {
    position: u64,
    /// By ID, each as it last stood.
    entries: BTreeMap<String, Entry>,
}

/// An operation that has begun again, and whose outcome is still to come.
enum Open {
    Rehearsed(Arc<Rehearsal>, JoinHandle<Option<Problem>>),
    Repeated(Arc<Trace>, Hold),
}

/// Fails with status 1 if any decision differs or cannot be made.
pub fn replay(flags: &Flags) -> Result<ExitCode> {
    let file = ConfigFile::read(Some(&flags.config))?;
    let mut lives: BTreeMap<Arc<str>, Vec<Life>> = BTreeMap::new();
    flags.recorded.read(|entry| {
        let lives = lives.entry(entry.container.clone()).or_default();
        let mut life = lives.pop_if(|life| life.position < entry.position).unwrap_or_default();
        life.position = entry.position;
        life.entries.insert(entry.id.clone(), entry);
        lives.push(life);
    })?;
    let options =
        Options { cache: Directories::prepare(None)?.cache, is_replay: true, ..Options::default() };
    let (mut findings, mut total) = (Vec::new(), 0);
    tokio::runtime::Runtime::new()?.block_on(async {
        let gateway = Gateway::load(&file.config, options)
            .await
            .map_err(|error| error.explained(|invalid| file.explain(invalid)))?;
        for (id, Life { entries: log, .. }) in
            lives.iter().flat_map(|(id, lives)| lives.iter().map(move |life| (id, life)))
        {
            let (container, _) = gateway
                .register(id, Registration::default(), &Precondition::default(), "local")
                .await?;
            total += log.values().filter(|entry| is_decision(entry)).count();
            findings.extend(replay_log(&container, log).await?);
            gateway.erase(&container, "local", |_| Ok(())).await?;
        }
        anyhow::Ok(())
    })?;

    let undecided =
        findings.iter().filter(|finding| finding["now"]["decision"] == "undecided").count();
    let summary = format!(
        "{total} decision{} replayed: {} differ, {undecided} cannot be decided\n",
        if total == 1 { "" } else { "s" },
        findings.len() - undecided
    );
    let text: String = match flags.recorded.connection.json {
        true => findings.iter().map(|finding| format!("{finding}\n")).collect(),
        false => findings.iter().map(describe).chain([summary]).collect(),
    };
    super::print(text.as_bytes())?;
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn is_decision(entry: &Entry) -> bool {
    let is_by_chance =
        |code: &String| code == ABANDONED || NOT_BY_POLICY.iter().any(|known| known.name() == code);
    entry.kind.is_guarded()
        && !(entry.state == State::Denied && entry.code.as_ref().is_some_and(is_by_chance))
}

/// Each operation begins and ends where it did, so those that overlapped do so again.
async fn replay_log(
    container: &Arc<Container>,
    log: &BTreeMap<String, Entry>,
) -> Result<Vec<Value>> {
    let ends = log
        .values()
        .filter(|entry| entry.state != State::Pending)
        .map(|entry| (entry.moment(), true, entry));
    let mut steps: Vec<_> =
        log.values().map(|entry| (entry.opened, false, entry)).chain(ends).collect();
    steps.sort_by_key(|(moment, is_end, _)| (*moment, *is_end));
    let (mut open, mut findings) = (BTreeMap::new(), Vec::new());
    for (moment, is_end, entry) in steps {
        container.gateway.journal.clock.set(moment.clock_ms);
        match (is_end, entry.kind) {
            (true, _) => match open.remove(&entry.id) {
                Some(Open::Rehearsed(rehearsal, performance)) => {
                    let _ = rehearsal.is_due.set(());
                    performance.await?;
                }
                Some(Open::Repeated(trace, hold)) => {
                    actions::finish(&trace, hold, entry.state).await?
                }
                None => {}
            },
            (false, Kind::Gap) => container.history.note(Kind::Gap, entry.state, |_| {}).await?,
            (false, Kind::Event | Kind::Peer) if entry.state != State::Denied => {
                let (trace, hold) = container.repeat(entry);
                trace.admit(None).await?;
                open.insert(&entry.id, Open::Repeated(trace, hold));
            }
            (false, _) if is_decision(entry) => {
                let rehearsal = Rehearsal::new(entry.clone());
                let mut performance = tokio::spawn(rehearsal.clone().perform(container.clone()));
                let denial = tokio::select! {
                    _ = rehearsal.admitted.wait() => {
                        open.insert(&entry.id, Open::Rehearsed(rehearsal.clone(), performance));
                        None
                    }
                    denial = &mut performance => denial?,
                };
                findings.extend(compare(entry, denial, rehearsal.missing()));
            }
            _ => {}
        }
    }
    Ok(findings)
}

fn compare(entry: &Entry, denial: Option<Problem>, missing: Option<&str>) -> Option<Value> {
    let now = match (missing, &denial) {
        (Some(what), _) => {
            json!({"decision": "undecided", "reason": format!("a handler needs {what}, which is not recorded")})
        }
        (_, Some(problem))
            if !problem.kind.is_denial() || problem.code == Code::Incomplete.name() =>
        {
            json!({"decision": "undecided", "reason": problem.message})
        }
        _ if denial.is_some() == (entry.state == State::Denied) => return None,
        (_, Some(problem)) => json!({"decision": "denied", "code": problem.code}),
        (_, None) => json!({"decision": "allowed"}),
    };
    Some(json!({"recorded": entry, "now": now}))
}

fn describe(finding: &Value) -> String {
    let verdict = |side: &Value| {
        let why = [&side["code"], &side["reason"]]
            .into_iter()
            .find_map(Value::as_str)
            .filter(|_| side["decision"] != "allowed");
        let why = why.map(|why| format!(" ({})", crate::log::printable(why))).unwrap_or_default();
        format!("{}{why}", side["decision"].as_str().unwrap_or_default().escape_default())
    };
    let (recorded, text) = (&finding["recorded"], |value: &Value| {
        crate::log::printable(value.as_str().unwrap_or_default())
    });
    format!(
        "{:.19}Z  {}  {}: was {}, now {}\n",
        text(&recorded["time"]),
        text(&recorded["container"]),
        subject(recorded),
        verdict(recorded),
        verdict(&finding["now"])
    )
}
