//! Writes the logs of all containers, and the audit log, on a thread of its own.
//!
//! All that has gathered while one commit was on its way goes into the next. What could not be written
//! is kept, and tried again.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use outbound_history::{Book, Entry};
use outbound_message::{Code, Problem};
use outbound_policy::Config;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::audit::Link;
use super::clock::Clock;
use super::writer::{Head, Writer};
use crate::log::{self, Level};
use crate::store::archive::Archive;

/// How long an entry that nobody waits for may wait for others.
const BEHIND: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(250);
/// How often an idle host looks for lines of the audit log that are too old.
const IDLE: Duration = Duration::from_secs(3600);
/// Items that are not yet stored. Past this, those that can be dropped are.
const CAPACITY: u64 = 50_000;
/// Entries of a log between two checkpoints, which a start has to read.
const CHECKPOINT_AFTER: u32 = 8192;

pub struct Journal {
    pub clock: Clock,
    /// None where nothing would ever read it.
    pub(super) archive: Option<Arc<dyn Archive>>,
    /// Whether the archive outlives the host, which makes it worth waiting for.
    is_lasting: bool,
    /// Whether the host before this one stored all that it had.
    pub(super) was_closed: bool,
    /// Whether no host has used the archive before.
    pub(super) is_new: bool,
    pub(super) checkpoint_after: u32,
    queue: Mutex<Queue>,
    wake: Condvar,
    progress: watch::Sender<Progress>,
}

pub enum Keeping {
    Nothing,
    Lasting(Arc<dyn Archive>),
    /// With a file for the audit log's lines, if they are wanted.
    Temporary(Arc<dyn Archive>, Option<File>),
}

pub(super) enum Item {
    /// With its log, unless that has been erased.
    Entry(Option<Arc<str>>, Arc<Entry>),
    Checkpoint(Arc<str>, Box<Book>),
    Erase(Arc<str>),
    /// Nothing but what every commit stores.
    Head,
    /// Nothing more is admitted.
    Close,
}

/// Stands for an item and all before it.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Ticket(u64);

#[derive(Default)]
struct Queue {
    items: Vec<Item>,
    last: Ticket,
    is_urgent: bool,
    is_closed: bool,
}

#[derive(Default)]
struct Progress {
    stored: Ticket,
    failed: Ticket,
    audit: Link,
}

impl Journal {
    /// `clock` is for a replay. Otherwise that of the archive goes on.
    pub fn start(keeping: Keeping, config: &Config, clock: Option<Clock>) -> Result<Arc<Self>> {
        let (archive, is_lasting, file) = match keeping {
            Keeping::Nothing => (None, false, None),
            Keeping::Lasting(archive) => (Some(archive), true, None),
            Keeping::Temporary(archive, file) => (Some(archive), false, file),
        };
        let head = archive.as_ref().map(|archive| archive.head()).transpose()?.flatten();
        let is_new = head.is_none();
        let head = head.map(|head| serde_json::from_slice(&head)).transpose();
        let head: Head = head
            .context("the head of the history is damaged; restore a backup")?
            .unwrap_or_default();
        let journal = Arc::new(Self {
            clock: clock.unwrap_or_else(|| Clock::resume(&head.clock)),
            archive: archive.clone(),
            is_lasting,
            was_closed: head.is_closed,
            is_new,
            checkpoint_after: CHECKPOINT_AFTER.min(config.history.keep_entries.get()),
            queue: Mutex::default(),
            wake: Condvar::new(),
            progress: watch::Sender::new(Progress {
                audit: head.audit.clone(),
                ..Progress::default()
            }),
        });
        if let Some(archive) = archive {
            let (journal, writer) =
                (journal.clone(), Writer::new(archive, head, config, is_lasting, file));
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
        let mut queue = self.queue.lock();
        queue.is_closed |= matches!(item, Item::Close);
        queue.items.push(item);
        queue.last.0 += 1;
        if queue.items.len() == 1 {
            self.wake.notify_one();
        }
        queue.last
    }

    pub(super) fn is_full(&self) -> bool {
        let last = self.queue.lock().last;
        last.0.saturating_sub(self.progress.borrow().stored.0) >= CAPACITY
    }

    /// Refuses, before anything is counted, what could not be stored as `must_be_stored` asks.
    pub(super) fn check_open(&self, must_be_stored: bool) -> Result<(), Problem> {
        let is_failing = || {
            self.is_lasting && {
                let progress = self.progress.borrow();
                progress.failed > progress.stored
            }
        };
        let is_closed = self.queue.lock().is_closed;
        if is_closed || must_be_stored && is_failing() { Err(unwritable()) } else { Ok(()) }
    }

    /// Waits until it would outlive a crash.
    pub(super) async fn durable(&self, ticket: Ticket) -> Result<(), Problem> {
        if self.is_lasting { self.stored(ticket).await } else { Ok(()) }
    }

    /// Waits until all that there is now can be read back.
    pub async fn flush(&self) -> Result<(), Problem> {
        let last = self.queue.lock().last;
        self.stored(last).await
    }

    /// Marks a new archive as used, so that the next host can tell it from one that replaced a lost one.
    pub async fn establish(&self) -> Result<(), Problem> {
        match self.is_new && self.is_lasting {
            true => self.stored(self.push(Item::Head)).await,
            false => Ok(()),
        }
    }

    pub async fn close(&self) {
        let _ = self.stored(self.push(Item::Close)).await;
    }

    /// The last line of the audit log that is stored.
    pub fn audit_head(&self) -> Link {
        self.progress.borrow().audit.clone()
    }

    async fn stored(&self, ticket: Ticket) -> Result<(), Problem> {
        if self.progress.borrow().stored >= ticket {
            return Ok(());
        }
        {
            let mut queue = self.queue.lock();
            if !queue.items.is_empty() && !std::mem::replace(&mut queue.is_urgent, true) {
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
        let (mut items, mut is_failing) = (Vec::new(), false);
        loop {
            let last = {
                let mut queue = self.queue.lock();
                if !is_failing {
                    self.wake.wait_while_for(&mut queue, |queue| queue.items.is_empty(), IDLE);
                    self.wake.wait_while_for(&mut queue, |queue| !queue.is_urgent, BEHIND);
                }
                items.append(&mut queue.items);
                queue.is_urgent = false;
                queue.last
            };
            match writer.commit(&items, &self.clock) {
                Ok(audit) => {
                    self.progress
                        .send_modify(|progress| (progress.stored, progress.audit) = (last, audit));
                    items.clear();
                    if std::mem::take(&mut is_failing) {
                        log::line(Level::Info, "the history is being written again");
                    }
                }
                Err(error) => {
                    self.progress.send_modify(|progress| progress.failed = last);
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

fn unwritable() -> Problem {
    Code::HistoryUnwritable
        .because("this container's history cannot be written just now; try again shortly")
}
