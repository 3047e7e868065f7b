//! One append-only log for each container, written by the host alone.
//!
//! Each entry is added to the log's [`Book`] and handed to the [`Journal`] under one lock. A handler's
//! view holds that lock, which is what makes a decision atomic.

mod admin;
pub mod audit;
mod clock;
mod describe;
mod journal;
mod notes;
mod pages;
mod read;
mod record;
mod refusals;
pub mod retention;
mod trace;
mod writer;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use outbound_history::{Book, Entry, Kind, LOG_LOST, State};
use outbound_message::{Code, Problem};
use outbound_wasm::Selection;
use tokio::sync::{Mutex, OwnedMutexGuard};

pub use self::admin::{AdminChange, SERVER};
pub use self::clock::{Clock, uptime_ms};
use self::journal::{Item, Ticket};
pub use self::journal::{Journal, Keeping};
pub use self::notes::{Notebook, Notes};
pub use self::pages::{Source, Wanted};
pub use self::record::RecordFile;
pub use self::refusals::{Refusal, RefusalTally, Refusals, Verdict};
pub use self::trace::{Hold, Trace};
use crate::log::{self, Level};
use crate::random;
use crate::store::archive::Lane;

const SPINS: u32 = 200;

#[derive(Clone)]
pub struct History(Arc<Mutex<Log>>);

pub struct Log {
    pub book: Book,
    journal: Arc<Journal>,
    container: Arc<str>,
    /// Its name in the archive, until it is erased or sealed.
    key: Option<Arc<str>>,
    is_sealed: bool,
    last_position: u64,
    since_checkpoint: u32,
    /// The state of the gap that the next entry is to be preceded by.
    dropped: Option<State>,
    /// Of the entry that last said whether it is durable.
    manner: Ticket,
}

impl History {
    pub fn new(journal: &Arc<Journal>, container: &str, incarnation: &str) -> Self {
        Self(Arc::new(Log::new(journal, container, incarnation).into()))
    }

    /// What was pending when the last host ended is unknown now. It blocks.
    pub fn restore(journal: &Arc<Journal>, container: &str, incarnation: &str) -> Result<Self> {
        let mut log = Log::new(journal, container, incarnation);
        if let Some(saved) = journal
            .archive
            .as_ref()
            .map(|archive| archive.checkpoint(incarnation))
            .transpose()?
            .flatten()
        {
            log.book = serde_json::from_slice(&saved)
                .context("its checkpoint is damaged; restore a backup")?;
        }
        for entry in journal.entries(incarnation, log.book.now().position) {
            log.book.apply(&entry?.into());
            log.since_checkpoint += 1;
        }
        log.last_position = log.book.now().position;
        if journal.has_gap {
            log::line(
                Level::Warn,
                format_args!(
                    "the history of {container} is incomplete, so rules that need it deny"
                ),
            );
            log.append(
                Entry { code: Some(LOG_LOST.into()), ..log.note(Kind::Gap, State::Unknown) },
                true,
            );
        }
        for pending in log.book.admitted().cloned().collect::<Vec<_>>() {
            log.append(Entry { state: State::Unknown, ..(*pending).clone() }, true);
        }
        if log.book.durable == Some(false) {
            if !journal.was_closed {
                log.append(log.note(Kind::Gap, State::Unknown), true);
            }
            log.append(log.note(Kind::Policy, State::Succeeded), true);
        }
        Ok(Self(Arc::new(log.into())))
    }

    /// Erases the logs that belong to none of `living`. It blocks.
    pub fn erase_all_but(journal: &Journal, living: &HashSet<&str>) -> Result<()> {
        let logs =
            journal.archive.as_ref().map(|archive| archive.logs()).transpose()?.unwrap_or_default();
        for log in logs.into_iter().filter(|log| !living.contains(&**log)) {
            journal.push(Item::Erase(log.into()));
        }
        Ok(())
    }

    /// It is held for microseconds. But once one task sleeps for it, all others queue behind that
    /// task's turn to run, so it is worth a short spin.
    pub async fn lock(&self) -> OwnedMutexGuard<Log> {
        for _ in 0..SPINS {
            match self.0.clone().try_lock_owned() {
                Ok(log) => return log,
                Err(_) => std::hint::spin_loop(),
            }
        }
        self.0.clone().lock_owned().await
    }

    /// What still comes goes to the audit log alone.
    pub async fn erase(&self) {
        let mut log = self.lock().await;
        if let Some(key) = log.key.take() {
            log.journal.push(Item::Erase(key));
        }
    }

    /// Ends the log here, for another host to go on with. What still comes goes to the audit log alone, and
    /// fails whoever waits for it.
    pub async fn seal(&self) {
        let mut log = self.lock().await;
        if log.book.durable == Some(false) || log.dropped.is_some() {
            let end = log.note(Kind::Policy, State::Succeeded);
            log.append(end, true);
        }
        (log.key, log.is_sealed) = (None, true);
    }

    /// Notes a change of policy, and waits until that and all before it is stored.
    pub async fn note_policy(
        &self,
        version: u64,
        (change, by): (String, &str),
        is_durable: impl FnOnce() -> bool,
    ) {
        let mut log = self.lock().await;
        let before = log.book.durable;
        let durable = if is_durable() { Some(true) } else { before.map(|_| false) };
        let entry = Entry {
            policy: version,
            durable,
            change: Some(change),
            source: Some(by.to_owned()),
            ..log.note(Kind::Policy, State::Succeeded)
        };
        let (ticket, journal) = (log.append(entry, true), log.journal.clone());
        if durable != before {
            log.manner = ticket;
        }
        drop(log);
        // If that fails, the first request that depends on it is denied.
        let _ = journal.durable(ticket).await;
    }

    /// Drops all but about so many of its newest entries. What has been counted stays counted.
    pub async fn prune(&self, keep: u32) {
        self.lock().await.checkpoint(keep);
    }

    /// Adds an entry that is about no operation, and waits until it is stored.
    pub async fn note(
        &self,
        kind: Kind,
        state: State,
        fill: impl FnOnce(&mut Entry),
    ) -> Result<(), Problem> {
        let mut log = self.lock().await;
        let mut entry = log.note(kind, state);
        fill(&mut entry);
        let (ticket, journal) = (log.append(entry, true), log.journal.clone());
        drop(log);
        journal.durable(ticket).await
    }

    /// Makes sure that the book has the series of a selector. The container waits while it is built.
    pub async fn select(&self, selection: &Selection) -> Result<(), Problem> {
        let mut log = self.lock().await;
        if log.book.touch(&selection.name).is_some() {
            return Ok(());
        } else if log.is_sealed {
            return Err(Code::Moved.because("this container has moved to another host"));
        }
        let (name, selector) = (selection.name.clone(), selection.selector.clone());
        // In a task, so that a workload which hangs up does not waste it.
        let building = tokio::spawn(async move {
            log.journal.flush().await?;
            let built = tokio::task::spawn_blocking(move || {
                let (journal, key) = (log.journal.clone(), log.key.clone().unwrap_or_default());
                let pruned =
                    [true, false].map(|denials| journal.pruned(Lane { log: &key, denials }));
                let [denials, others] = pruned;
                let gap = log.dropped.map(|state| {
                    Ok(Entry {
                        position: log.book.now().position,
                        clock_ms: log.book.now().clock_ms,
                        ..log.note(Kind::Gap, state)
                    })
                });
                log.book.select(
                    name,
                    selector,
                    [denials?, others?],
                    journal.entries(&key, 0).chain(gap),
                )
            });
            built.await.map_err(anyhow::Error::from).flatten().map_err(unreadable)
        });
        building.await.unwrap_or_else(|error| Err(unreadable(error.into())))
    }
}

impl Log {
    fn new(journal: &Arc<Journal>, container: &str, incarnation: &str) -> Self {
        Self {
            book: Book::default(),
            journal: journal.clone(),
            container: container.into(),
            key: Some(incarnation.into()),
            is_sealed: false,
            last_position: 0,
            since_checkpoint: 0,
            dropped: None,
            manner: Ticket::default(),
        }
    }

    /// Moves the book's time on, and returns a new position.
    pub fn tick(&mut self) -> outbound_history::Moment {
        self.book.tick(self.journal.clock.now_ms())
    }

    /// Has the next entry be preceded by a gap, for a denial that gets none of its own.
    pub fn skip_denial(&mut self, code: &str) {
        self.journal.counts.add_shed(code);
        self.dropped = self.dropped.max(Some(State::Denied));
    }

    fn note(&self, kind: Kind, state: State) -> Entry {
        Entry { state, ..Entry::new(self.container.clone(), random::hex::<8>(), kind) }
    }

    /// Says how the log is written from now on, and returns what an entry of that manner has to wait
    /// for besides itself. A crash then shows whether entries may have been lost.
    fn set_manner(&mut self, is_durable: bool, policy: u64) -> Ticket {
        if self.book.durable != Some(is_durable) && !self.is_sealed {
            let entry = Entry {
                policy,
                durable: Some(is_durable),
                ..self.note(Kind::Policy, State::Succeeded)
            };
            self.manner = self.append(entry, true);
        }
        self.manner
    }

    /// Unless it `must` be kept, it is dropped while too much waits to be written.
    fn append(&mut self, entry: Entry, must: bool) -> Ticket {
        self.append_for(entry, must, Ticket::default())
    }

    /// The same for an outcome, which takes the place of its `admission` if that is not yet written.
    fn append_for(&mut self, mut entry: Entry, must: bool, admission: Ticket) -> Ticket {
        let is_kept = must || !self.journal.is_full();
        if let Some(state) = self.dropped.take_if(|_| is_kept) {
            self.append(self.note(Kind::Gap, state), true);
        }
        let now = self.tick();
        (entry.position, entry.clock_ms, entry.time) =
            (now.position, now.clock_ms, self.journal.clock.time_of(now.clock_ms));
        if entry.opened.position == 0 {
            entry.opened = now;
        }
        self.journal.counts.add(&entry);
        let entry = Arc::new(entry);
        self.book.apply(&entry);
        if !is_kept {
            self.dropped = self.dropped.max(Some(if entry.state == State::Denied {
                State::Denied
            } else {
                State::Unknown
            }));
            return Ticket::default();
        }
        let ticket = self.journal.push_entry(self.key.clone(), entry, admission);
        (self.last_position, self.since_checkpoint) = (now.position, self.since_checkpoint + 1);
        if self.since_checkpoint >= self.journal.checkpoint_after {
            self.checkpoint(u32::MAX);
        }
        if self.is_sealed { Ticket::LOST } else { ticket }
    }

    fn checkpoint(&mut self, keep: u32) {
        if let Some(key) = &self.key {
            self.journal.push(Item::Checkpoint(key.clone(), self.book.clone().into(), keep));
            self.since_checkpoint = 0;
        }
    }
}

fn unreadable(error: anyhow::Error) -> Problem {
    log::line(Level::Error, format_args!("cannot read the history: {error:#}"));
    Code::HistoryUnwritable
        .because("this container's history cannot be read; the host's log says why")
}
