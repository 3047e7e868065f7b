//! The server's budgets for memory, connections and temporary disk, and each container's share of them.

use outbound_budget::{
    Account, Budget, Idle, Memory, MemoryBudget, NoMemory, Reservation, Wait, machine,
};
use outbound_message::{Code, Problem};
use outbound_policy::config::Limits;

use crate::listen;
use crate::listen::cap_by_descriptors;

/// The memory charged for a connection or a request, excluding buffers, which are reserved separately.
pub(crate) const FIXED_COST: usize = 16 << 10;
/// The most connections of one container that may be waiting for a slot or being refused. Further connections stay in
/// the listener's backlog.
const MAX_EXCESS_CONNECTIONS: usize = 64;

pub struct Budgets {
    limits: Limits,
    pub memory: MemoryBudget,
    pub clients: Budget,
    origins: Budget,
    excess: Budget,
    held_bytes: Budget,
    held_files: Budget,
}

pub struct Accounts {
    pub memory: Memory,
    /// Limits on connections from the container, and on connections to origins.
    pub clients: ConnectionLimit,
    pub origins: ConnectionLimit,
    pub excess: Account,
    pub held_bodies: HeldBodies,
}

/// Limits on fully buffered bodies, and on the temporary files that store them.
pub struct HeldBodies {
    pub bytes: Account,
    pub files: Account,
}

#[derive(Clone)]
pub struct ConnectionLimit {
    count: Account,
    memory: Memory,
}

/// Held for as long as a connection is open.
pub struct ConnectionSlot {
    count: Reservation,
    _memory: Reservation,
    pub idle: Idle,
}

impl Budgets {
    /// The budgets leave a fifth of the descriptors for listeners, unauthenticated clients and the state.
    pub fn new(limits: Limits) -> Self {
        let connections =
            |parts| Budget::new(cap_by_descriptors(limits.host_connections.get() as usize, parts));
        let (clients, origins) = (connections(3), connections(3));
        listen::close_when_descriptors_run_out([origins.clone(), clients.clone()]);
        Self {
            limits,
            memory: MemoryBudget::new(mib(limits.host_buffer_mb).min(machine::memory_limit() / 4)),
            clients,
            origins,
            excess: Budget::new(cap_by_descriptors(4096, 16)),
            held_bytes: Budget::new(mib(limits.host_held_bodies_mb)),
            held_files: Budget::new(cap_by_descriptors(16384, 16)),
        }
    }

    pub fn accounts(&self) -> Accounts {
        let memory = self.memory.account(mib(self.limits.buffer_mb));
        let limit = cap_by_descriptors(self.limits.connections.get() as usize, 4);
        let connections = |budget: &Budget| ConnectionLimit {
            count: budget.account(limit),
            memory: memory.clone(),
        };
        Accounts {
            clients: connections(&self.clients),
            origins: connections(&self.origins),
            excess: self.excess.account(MAX_EXCESS_CONNECTIONS),
            held_bodies: HeldBodies {
                bytes: self.held_bytes.account(mib(self.limits.held_bodies_mb)),
                files: self.held_files.account(usize::MAX),
            },
            memory,
        }
    }
}

impl ConnectionLimit {
    /// For the server's own requests.
    pub fn unlimited() -> Self {
        let (count, memory) = (Budget::new(usize::MAX), MemoryBudget::new(usize::MAX));
        Self { count: count.account(usize::MAX), memory: memory.account(usize::MAX) }
    }

    pub fn open(&self) -> usize {
        self.count.used()
    }

    pub fn has(&self, slot: &ConnectionSlot) -> bool {
        slot.count.belongs_to(&self.count)
    }

    /// `idle` tracks whether the new connection is idle.
    pub fn try_take(&self, idle: &Idle) -> Option<ConnectionSlot> {
        let count = self.count.try_reserve(1).ok()?;
        Some(ConnectionSlot::new(count, self.memory.required().try_reserve(FIXED_COST).ok()?, idle))
    }

    pub async fn take(&self, idle: &Idle, wait: Wait) -> Result<ConnectionSlot, Problem> {
        let count = self.count.reserve(1, wait).await.map_err(|_| {
            Code::Overloaded.because(
                "too many connections are in use (limits.connections, limits.hostConnections); close some",
            )
        })?;
        let memory = self.memory.required().reserve(FIXED_COST, wait).await.map_err(no_memory)?;
        Ok(ConnectionSlot::new(count, memory, idle))
    }
}

impl ConnectionSlot {
    fn new(count: Reservation, memory: Reservation, idle: &Idle) -> Self {
        let (count, memory) = (count.released_when(idle), memory.released_when(idle));
        Self { count, _memory: memory, idle: idle.clone() }
    }
}

/// Waits until the current container can have a buffer of `bytes`.
pub async fn buffer(bytes: usize) -> Result<Reservation, Problem> {
    let mut buffer = Memory::current().buffer();
    buffer.resize(bytes, Wait::ForRelease).await.map(|()| buffer).map_err(no_memory)
}

pub(crate) fn no_memory(_: outbound_budget::Exhausted) -> Problem {
    Code::Overloaded.because(NoMemory)
}

fn mib(count: std::num::NonZeroU32) -> usize {
    (count.get() as usize) << 20
}
