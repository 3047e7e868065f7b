//! What closes a container whatever its policy says: a lockdown, or a change that could not be stored.
//!
//! Adding a restriction runs no Wasm and waits for no other change. Lifting one is stored first.

use std::ops::BitOr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use outbound_message::{Code, Problem};
use serde::Deserialize;

use super::{Condition, Container};
use crate::gateway::Rejection;

/// How long a lockdown's reply waits for its line in the audit log, which a slow disk may hold up.
const AUDIT_WAIT: Duration = Duration::from_millis(20);

/// A set of flags. It is stored as this number.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub struct Restrictions(pub u8);

#[derive(Default)]
pub(super) struct RestrictionState {
    flags: AtomicU8,
    /// Counts the times that one was added. It is held while the flags and the control file change.
    additions: parking_lot::Mutex<u64>,
    /// What the database has, unless a write has failed. It is held during a write.
    stored: tokio::sync::Mutex<Option<Restrictions>>,
}

impl Restrictions {
    pub const LOCKED: Self = Self(1);
    /// Each of these says that a change to one [`Part`](super::Part) could not be stored.
    pub const BLOCKED: Self = Self(0b111_1110);

    pub fn parse(record: Option<&[u8]>) -> anyhow::Result<Self> {
        Ok(record.map(serde_json::from_slice).transpose()?.unwrap_or_default())
    }

    pub fn to_record(self) -> Option<Bytes> {
        (self.0 != 0).then(|| self.0.to_string().into())
    }

    pub fn has_any(self, of: Self) -> bool {
        self.0 & of.0 != 0
    }

    pub fn check(self) -> Result<(), Problem> {
        if self.has_any(Self::LOCKED) {
            Err(Code::LockedDown
                .because("this container is locked down; only its operator can unlock it"))
        } else if self.has_any(Self::BLOCKED) {
            Err(Code::StateUnwritable
                .because("this container is blocked, as a change to it could not be stored"))
        } else {
            Ok(())
        }
    }
}

impl BitOr for Restrictions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl RestrictionState {
    pub fn new(stored: Restrictions, in_force: Restrictions) -> Self {
        Self { flags: in_force.0.into(), additions: 0.into(), stored: Some(stored).into() }
    }
}

impl Container {
    pub fn restrictions(&self) -> Restrictions {
        Restrictions(self.restricted.flags.load(SeqCst))
    }

    pub fn is_blocked(&self) -> bool {
        self.restrictions().has_any(Restrictions::BLOCKED)
    }

    /// It holds from now on even if this fails, which it does only if a restart could lift it.
    pub async fn lock(self: &Arc<Self>, by: &str) -> Result<(), Rejection> {
        self.living()?;
        let was_locked = self.restrictions().has_any(Restrictions::LOCKED);
        let is_durable = self.restrict(Restrictions::LOCKED);
        if !was_locked {
            let (container, by) = (self.clone(), by.to_owned());
            let noting = tokio::spawn(async move {
                container.note_change("locked the container down".to_owned(), &by).await
            });
            let _ = tokio::time::timeout(AUDIT_WAIT, noting).await;
        }
        // Otherwise the upkeep has the database catch up.
        if is_durable { Ok(()) } else { self.save_restrictions().await }
    }

    pub async fn unlock(&self, by: &str) -> Result<(), Rejection> {
        self.living()?;
        if self.lift(Restrictions::LOCKED).await? {
            self.note_change("lifted the lockdown".to_owned(), by).await;
        }
        Ok(())
    }

    /// Returns when even its downloads must end.
    pub async fn locked_or_deleted(&self) -> Problem {
        self.until(|snapshot| {
            let is_over = snapshot.condition == Condition::Deleted
                || self.restrictions().has_any(Restrictions::LOCKED);
            is_over.then(|| self.check_open(snapshot).err()).flatten()
        })
        .await
    }

    pub fn has_unsaved_restrictions(&self) -> bool {
        self.restricted.stored.try_lock().ok().and_then(|stored| *stored)
            != Some(self.restrictions())
    }

    /// Writes them to the database, unless it has them.
    pub async fn save_restrictions(&self) -> Result<(), Rejection> {
        let mut stored = self.restricted.stored.lock().await;
        self.store_restrictions(&mut stored, self.restrictions()).await
    }

    /// Says whether that is on disk already. It syncs on this thread, as another may not be to be had.
    pub fn restrict(&self, added: Restrictions) -> bool {
        let mut additions = self.restricted.additions.lock();
        *additions += 1;
        let flags = self.restricted.flags.fetch_or(added.0, SeqCst) | added.0;
        self.wake();
        self.note_restrictions(flags).unwrap_or(false)
    }

    /// Says whether it had any of them.
    pub(super) async fn lift(&self, lifted: Restrictions) -> Result<bool, Rejection> {
        if !self.restrictions().has_any(lifted) {
            return Ok(false);
        }
        let mut stored = self.restricted.stored.lock().await;
        let before = *self.restricted.additions.lock();
        let left = Restrictions(self.restrictions().0 & !lifted.0);
        self.store_restrictions(&mut stored, left).await?;
        let additions = self.restricted.additions.lock();
        if *additions != before {
            return Err(Rejection::Conflict(format!(
                "{} was locked down or blocked meanwhile, and stays so",
                self.id
            )));
        }
        self.note_restrictions(left.0)?;
        self.restricted.flags.store(left.0, SeqCst);
        self.wake();
        Ok(true)
    }

    pub(super) fn note_restrictions(&self, flags: u8) -> Result<bool, Rejection> {
        let state = self.gateway.state.as_ref();
        state.map_or(Ok(false), |state| state.note_restrictions(&self.identity.incarnation, flags))
    }

    async fn store_restrictions(
        &self,
        stored: &mut Option<Restrictions>,
        new: Restrictions,
    ) -> Result<(), Rejection> {
        if let Some(state) = self.gateway.state.as_ref().filter(|_| *stored != Some(new)) {
            self.living()?;
            *stored = None;
            state.put_restrictions(&self.identity.incarnation, new).await?;
            *stored = Some(new);
        }
        Ok(())
    }
}
