//! Accounts for the memory that traffic uses: connections, requests, buffers and decoders.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};
use std::{fmt, io};

use bytes::Bytes;

use crate::{Account, Budget, Exhausted, Reservation};

// A handler's stack can move between threads, so only functions that are never inlined may read
// this.
thread_local! {
    static CURRENT: RefCell<Option<Memory>> = const { RefCell::new(None) };
}

static UNLIMITED: LazyLock<Memory> =
    LazyLock::new(|| MemoryBudget::new(usize::MAX).account(usize::MAX));

/// Two thirds of the budget are for memory that traffic requires. The rest is for memory that only
/// makes it faster, such as large flow-control windows. Neither kind can crowd out the other.
pub struct MemoryBudget {
    required: Budget,
    optional: Budget,
}

/// One container's memory accounts.
#[derive(Clone)]
pub struct Memory(Arc<Accounts>);

struct Accounts {
    required: Account,
    optional: Account,
}

/// An error for [`Exhausted`] memory, whose message names the configuration keys.
#[derive(Debug)]
pub struct NoMemory;

struct Attached<G> {
    bytes: Bytes,
    _guard: G,
}

impl MemoryBudget {
    pub fn new(bytes: usize) -> Self {
        Self { required: Budget::new(bytes - bytes / 3), optional: Budget::new(bytes / 3) }
    }

    pub fn account(&self, bytes: usize) -> Memory {
        let required = self.required.account(bytes - bytes / 3);
        Memory(Accounts { required, optional: self.optional.account(bytes / 3) }.into())
    }

    pub fn used(&self) -> usize {
        self.required.used() + self.optional.used()
    }
}

impl Memory {
    /// The accounts of the container whose task is running. The server's own tasks have no limit.
    #[inline(never)]
    pub fn current() -> Self {
        CURRENT.with_borrow(Clone::clone).unwrap_or_else(|| UNLIMITED.clone())
    }

    /// Returns the thread's previous value.
    #[inline(never)]
    pub fn set_current(memory: Option<Self>) -> Option<Self> {
        CURRENT.replace(memory)
    }

    pub fn required(&self) -> &Account {
        &self.0.required
    }

    /// Callers never wait for optional memory. If none is available, they use smaller buffers.
    pub fn optional(&self) -> &Account {
        &self.0.optional
    }

    /// Creates an empty reservation of required memory that leaves headroom for new connections and
    /// requests.
    pub fn buffer(&self) -> Reservation {
        Reservation::new(self.0.required.clone(), true)
    }

    /// Wraps `bytes` so that `guard` lives until the last slice of them is dropped.
    pub fn attach(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
        Bytes::from_owner(Attached { bytes, _guard: guard })
    }
}

impl<G> AsRef<[u8]> for Attached<G> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl fmt::Display for NoMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "this container's traffic exceeds its memory limit (limits.bufferMb, limits.hostBufferMb)",
        )
    }
}

impl std::error::Error for NoMemory {}

impl From<Exhausted> for io::Error {
    fn from(_: Exhausted) -> Self {
        Self::new(io::ErrorKind::OutOfMemory, NoMemory)
    }
}
