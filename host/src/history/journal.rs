//! Writes the logs of all containers, and the audit log, on a thread of its own.
//!
//! All that has gathered while one commit was on its way goes into the next. What could not be written
//! is kept, and tried again.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use outbound_history::{Book, Entry, Kind, Moment, State};
use outbound_message::{Code, Problem};
use outbound_policy::Config;
use outbound_policy::config::AuditConfig;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::audit::Link;
use super::clock::Clock;
use super::record::RecordFile;
use super::writer::{Head, Writer};
use crate::log::{self, Level};
use crate::store::archive::{Archive, Committed};
use crate::telemetry::Counts;

/// How long an entry that nobody waits for may wait for others.
const BEHIND: Duration = Duration::from_millis(100);
/// Or until there are this many bytes of them.
const ENOUGH: usize = 1 << 20;
const RETRY: Duration = Duration::from_millis(250);
/// Items that are not yet stored. Past this, those that can be dropped are.
const CAPACITY: u64 = 50_000;
/// Entries of a log between two checkpoints, which a start has to read.
const CHECKPOINT_AFTER: u32 = 8192;
const TEMPORARY_AUDIT_MB: NonZeroU32 = NonZeroU32::new(256).expect("it is not zero");

pub struct Journal {
    pub clock: Clock,
    pub counts: Counts,
    /// None where nothing would ever read it.
    pub(super) archive: Option<Arc<dyn Archive>>,
    /// Whether the archive outlives the host, which makes it worth waiting for.
    pub(super) is_lasting: bool,
    /// None where the archive has no audit log.
    pub(super) audit: Option<AuditConfig>,
    /// Whether the host before this one stored all that it had.
    pub was_closed: bool,
    /// Whether the archive is new, restored or recovered, and so may lack what containers have done.
    pub(super) has_gap: bool,
    pub(super) checkpoint_after: u32,
    queue: Mutex<Queue>,
    wake: Condvar,
    progress: watch::Sender<Progress>,
}

pub enum Keeping {
    Nothing,
    Lasting(Arc<dyn Archive>),
    /// With a file for the audit log's lines, if they are wanted; and whether the archive is to have them.
    Temporary(Arc<dyn Archive>, Option<RecordFile>, bool),
}

pub(super) enum Item {
    /// Its outcome mostly comes in time to take its place.
    Pending(Line, Arc<Entry>),
    /// As JSON, which is cheaper to make at once than the entry is to free from another thread.
    Settled(Line, Range<usize>),
    /// With the most entries that the log may keep from before it.
    Checkpoint(Arc<str>, Box<Book>, u32),
    Erase(Arc<str>),
    /// Nothing but what every commit stores.
    Head,
    /// Every log has been restored.
    Started,
    /// Nothing more is admitted.
    Close,
}

/// What the writer needs to know of an entry.
pub(super) struct Line {
    /// Unless that has been erased.
    pub log: Option<Arc<str>>,
    pub container: Arc<str>,
    /// Whether it says what a person or an orchestrator did, which no flood of the container's may evict.
    pub is_administration: bool,
    pub is_denial: bool,
    pub at: Moment,
}

/// Items, and the JSON that they point into.
#[derive(Default)]
pub(super) struct Gathered {
    pub items: Vec<Item>,
    pub json: Vec<u8>,
}

/// Stands for an item and all before it.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Ticket(u64);

impl Ticket {
    /// Of an entry that no log will ever have.
    pub(super) const LOST: Self = Self(u64::MAX);
}

#[derive(Default)]
struct Queue {
    gathered: Gathered,
    last: Ticket,
    is_urgent: bool,
    is_closed: bool,
    /// The bytes of all outcomes so far.
    written: u64,
}

#[derive(Default)]
struct Progress {
    stored: Ticket,
    failed: Ticket,
    /// Up to this one, items may have missed their logs, which had gone to other hosts.
    lost: Ticket,
    audit: Link,
}

impl Journal {
    /// `clock` is for a replay or a fleet. Otherwise that of the archive goes on.
    pub fn start(keeping: Keeping, config: &Config, clock: Option<Clock>) -> Result<Arc<Self>> {
        let (archive, is_lasting, file, audit) = match keeping {
            Keeping::Nothing => (None, false, None, None),
            Keeping::Lasting(archive) => (Some(archive), true, None, Some(config.audit)),
            Keeping::Temporary(archive, file, is_watched) => {
                let audit = AuditConfig {
                    keep_mb: config.audit.keep_mb.min(TEMPORARY_AUDIT_MB),
                    ..config.audit
                };
                (Some(archive), false, file, is_watched.then_some(audit))
            }
        };
        let head = archive.as_ref().map(|archive| archive.head()).transpose()?.flatten();
        let is_new = head.is_none() && !archive.as_ref().is_some_and(|archive| archive.is_shared());
        let head = head.map(|head| serde_json::from_slice(&head)).transpose();
        let mut head: Head = head
            .context("the head of the history is damaged; restore a backup")?
            .unwrap_or_default();
        head.has_gap |= is_new;
        let file = file.map(|RecordFile { file, last }| (head.audit = last, file).1);
        let journal = Arc::new(Self {
            clock: clock.unwrap_or_else(|| Clock::resume(&head.clock)),
            counts: Counts::default(),
            archive: archive.clone(),
            is_lasting,
            audit,
            was_closed: head.is_closed,
            has_gap: head.has_gap,
            checkpoint_after: CHECKPOINT_AFTER.min(config.history.keep_entries.get()),
            queue: Mutex::default(),
            wake: Condvar::new(),
            progress: watch::Sender::new(Progress {
                audit: head.audit.clone(),
                ..Progress::default()
            }),
        });
        if let Some(archive) = archive {
            let (journal, writer) = (
                journal.clone(),
                Writer::new(archive, head, config.history, audit.is_some(), file),
            );
            std::thread::Builder::new()
                .name("journal".into())
                .spawn(move || journal.write(writer))?;
        }
        Ok(journal)
    }

    pub(super) fn push(&self, item: Item) -> Ticket {
        if self.archive.is_none() {
            return Ticket::default();
        }
        self.add(&mut self.queue.lock(), item)
    }

    /// `admission` is the ticket of the same operation as pending, if it had one.
    pub(super) fn push_entry(
        &self,
        log: Option<Arc<str>>,
        entry: Arc<Entry>,
        admission: Ticket,
    ) -> Ticket {
        if entry.state == State::Pending || self.archive.is_none() {
            return self.push(Item::Pending(Line::of(log, &entry), entry));
        }
        let queue = &mut *self.queue.lock();
        let Gathered { items, json } = &mut queue.gathered;
        let back = usize::try_from(queue.last.0.wrapping_sub(admission.0)).unwrap_or(usize::MAX);
        if let Some(item @ Item::Pending(..)) = items.iter_mut().nth_back(back) {
            *item = Item::Head;
        }
        let start = json.len();
        serde_json::to_writer(&mut *json, &entry).expect("an entry is plain data");
        queue.written += (json.len() - start) as u64;
        let item = Item::Settled(Line::of(log, &entry), start..json.len());
        self.add(queue, item)
    }

    fn add(&self, queue: &mut Queue, item: Item) -> Ticket {
        queue.is_closed |= matches!(item, Item::Close);
        queue.gathered.items.push(item);
        queue.last.0 += 1;
        queue.is_urgent |= queue.gathered.json.len() >= ENOUGH;
        if queue.gathered.items.len() == 1 || queue.is_urgent {
            self.wake.notify_one();
        }
        queue.last
    }

    pub(super) fn is_full(&self) -> bool {
        self.backlog() >= CAPACITY
    }

    /// Whether it is halfway to dropping entries.
    pub fn is_behind(&self) -> bool {
        self.backlog() >= CAPACITY / 2
    }

    /// The items that are not yet stored.
    pub fn backlog(&self) -> u64 {
        let last = self.queue.lock().last;
        last.0.saturating_sub(self.progress.borrow().stored.0)
    }

    /// Roughly how many bytes the logs have grown by since the start.
    pub fn written(&self) -> u64 {
        self.queue.lock().written
    }

    pub fn is_failing(&self) -> bool {
        let progress = self.progress.borrow();
        progress.failed > progress.stored
    }

    /// Refuses, before anything is counted, what could not be stored as `must_be_stored` asks.
    pub(super) fn check_open(&self, must_be_stored: bool) -> Result<(), Problem> {
        let is_closed = self.queue.lock().is_closed;
        if is_closed || must_be_stored && self.is_failing() && (self.is_lasting || self.is_full()) {
            Err(unwritable())
        } else {
            Ok(())
        }
    }

    /// Waits until it would outlive a crash.
    pub(super) async fn durable(&self, ticket: Ticket) -> Result<(), Problem> {
        if !self.is_lasting || ticket == Ticket::default() {
            return Ok(());
        } else if ticket == Ticket::LOST {
            return Err(
                Code::Moved.because("this container has moved to another host; connect again")
            );
        }
        self.stored(ticket).await?;
        (ticket > self.progress.borrow().lost).then_some(()).ok_or_else(unwritable)
    }

    /// Waits until all that there is now can be read back.
    pub async fn flush(&self) -> Result<(), Problem> {
        let last = self.queue.lock().last;
        self.stored(last).await
    }

    /// For when every log has been restored. Until this is stored, each start gives them their gaps again.
    pub async fn establish(&self) {
        if self.has_gap && self.is_lasting {
            let _ = self.stored(self.push(Item::Started)).await;
        }
    }

    /// For a command that has restored no log: stores all, and hides no crash from the next start.
    pub async fn close_as_found(&self) -> Result<(), Problem> {
        self.stored(self.push(if self.was_closed { Item::Close } else { Item::Head })).await
    }

    pub async fn close(&self) {
        let _ = self.stored(self.push(Item::Close)).await;
    }

    /// Stores all, and returns the last line of the audit log and how many bytes that has had.
    pub async fn hand_over(&self) -> Result<(Link, u64)> {
        self.stored(self.push(Item::Close)).await?;
        let head = self.archive.as_ref().map(|archive| archive.head()).transpose()?.flatten();
        let head: Head = serde_json::from_slice(&head.unwrap_or_default())?;
        Ok((head.audit, head.audit_bytes))
    }

    /// The last line of the audit log that is stored.
    pub async fn audit_head(&self) -> Result<Link> {
        if let Some(archive) = self.archive.clone().filter(|archive| archive.is_shared())
            && let Some(head) =
                tokio::task::spawn_blocking(move || archive.shared_audit_head()).await??
        {
            return Ok(head);
        }
        Ok(self.progress.borrow().audit.clone())
    }

    pub(super) async fn stored(&self, ticket: Ticket) -> Result<(), Problem> {
        if self.progress.borrow().stored >= ticket {
            return Ok(());
        }
        {
            let mut queue = self.queue.lock();
            if !queue.gathered.items.is_empty() && !std::mem::replace(&mut queue.is_urgent, true) {
                self.wake.notify_one();
            }
        }
        let mut progress = self.progress.subscribe();
        let ended = progress
            .wait_for(|progress| progress.stored >= ticket || progress.failed >= ticket)
            .await;
        ended.is_ok_and(|progress| progress.stored >= ticket).then_some(()).ok_or_else(unwritable)
    }

    fn write(&self, mut writer: Writer) {
        outbound_lanes::yield_to_requests();
        let (mut taken, mut is_failing) = (Gathered::default(), false);
        let (mut spare, mut last) = (Gathered::default(), Ticket::default());
        loop {
            if !is_failing {
                let mut queue = self.queue.lock();
                self.wake.wait_while(&mut queue, |queue| queue.gathered.items.is_empty());
                self.wake.wait_while_for(&mut queue, |queue| !queue.is_urgent, BEHIND);
                if !queue.gathered.items.is_empty() {
                    taken = std::mem::replace(&mut queue.gathered, std::mem::take(&mut spare));
                }
                (last, queue.is_urgent) = (queue.last, false);
            }
            match writer.commit(&taken, &self.clock) {
                Ok((audit, committed)) => {
                    self.progress.send_modify(|progress| {
                        (progress.stored, progress.failed, progress.audit) = (last, last, audit);
                        if committed == Committed::WithoutLogs {
                            progress.lost = last;
                        }
                    });
                    spare = std::mem::take(&mut taken).emptied();
                    if std::mem::take(&mut is_failing) {
                        log::line(Level::Info, "the history is being written again");
                    }
                }
                Err(error) => {
                    let newest = self.queue.lock().last;
                    self.progress.send_modify(|progress| progress.failed = newest);
                    if !std::mem::replace(&mut is_failing, true) {
                        log::line(
                            Level::Error,
                            format_args!(
                                "cannot write the history, so what depends on it is denied: {error:#}"
                            ),
                        );
                    }
                    std::thread::sleep(RETRY);
                }
            }
        }
    }
}

impl Line {
    pub fn of(log: Option<Arc<str>>, entry: &Entry) -> Self {
        let is_by_handler =
            entry.source.as_ref().is_some_and(|source| source.starts_with("handler:"));
        Self {
            log,
            container: entry.container.clone(),
            is_administration: matches!(entry.kind, Kind::Admin | Kind::Approval)
                || entry.change.is_some() && !is_by_handler,
            is_denial: entry.state == State::Denied,
            at: entry.moment(),
        }
    }
}

impl Gathered {
    /// With as much room as it has just needed.
    fn emptied(mut self) -> Self {
        self.items.shrink_to(2 * self.items.len());
        self.json.shrink_to(2 * self.json.len());
        self.items.clear();
        self.json.clear();
        self
    }
}

fn unwritable() -> Problem {
    Code::HistoryUnwritable
        .because("this container's history cannot be written just now; try again shortly")
}
