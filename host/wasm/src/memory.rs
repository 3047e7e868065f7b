//! A single budget for an instance's own memory and for the memory that the server holds on its
//! behalf.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use outbound_budget::{Memory, NoMemory};
use outbound_message::Code;
use wasmtime::{ResourceLimiter, Result};

use crate::capacity::CapacityReservation;

/// The bytes charged for wasmtime's store and the used part of the stack.
const OVERHEAD: usize = 64 * 1024;
/// A reservation grows in steps of this size, so that most calls never change theirs.
const STEP: usize = 64 * 1024;

/// Returns the bytes to reserve for an instance that uses `bytes`.
pub(crate) fn with_headroom(bytes: usize) -> usize {
    bytes.saturating_add(OVERHEAD + STEP)
}

/// The trap of a handler that went over its budget.
#[derive(Debug, thiserror::Error)]
#[error("the memory limit was reached")]
pub(crate) struct OutOfMemory;

pub(crate) struct InstanceBudget {
    limit: usize,
    /// Linear memories and tables, which never shrink.
    wasm: usize,
    /// Released when the call ends.
    for_call: usize,
    /// Released when each [`Charge`] is dropped.
    charged: Arc<AtomicUsize>,
    /// The current call's reservation in the server-wide capacity. A params check has none, so that
    /// a policy can be changed under any load.
    pub(crate) reservation: Option<CapacityReservation>,
}

/// Bytes that count against a budget until this is dropped.
pub(crate) struct Charge {
    bytes: usize,
    charged: Arc<AtomicUsize>,
    _reservation: Option<CapacityReservation>,
}

impl InstanceBudget {
    pub(crate) fn new(limit: usize, reservation: Option<CapacityReservation>) -> Self {
        Self { limit, wasm: 0, for_call: 0, charged: Arc::default(), reservation }
    }

    pub(crate) fn wasm_bytes(&self) -> usize {
        self.wasm
    }

    pub(crate) fn available(&self) -> usize {
        self.limit.saturating_sub(self.wasm + self.for_call + self.charged.load(Relaxed))
    }

    pub(crate) fn charge_for_call(&mut self, bytes: usize) -> Result<()> {
        self.reserve(bytes)?;
        self.for_call += bytes;
        Ok(())
    }

    pub(crate) fn end_call(&mut self) {
        (self.for_call, self.reservation) = (0, None);
    }

    pub(crate) fn charge(&self, bytes: usize) -> Result<Charge> {
        self.check(bytes)?;
        let reserved = self.reservation.as_ref().map(|call| call.account.reserve(bytes));
        Ok(self.count(bytes, reserved.transpose().map_err(wasmtime::Error::new)?))
    }

    /// Charges a body chunk to this budget and to the container's traffic buffers until it has been
    /// sent. It is not part of the call's reservation, because stopping the call would not free it.
    pub(crate) fn charge_body(&self, bytes: Vec<u8>) -> Result<Bytes> {
        self.check(bytes.len())?;
        let mut traffic = Memory::current().buffer();
        let overloaded = |_| {
            wasmtime::Error::new(
                Code::Overloaded.because(format_args!("made a body, but {NoMemory}")),
            )
        };
        traffic.try_resize(bytes.len()).map_err(overloaded)?;
        let charge = self.count(bytes.len(), None);
        Ok(Memory::attach(bytes.into(), (charge, traffic)))
    }

    fn count(&self, bytes: usize, _reservation: Option<CapacityReservation>) -> Charge {
        self.charged.fetch_add(bytes, Relaxed);
        Charge { bytes, charged: self.charged.clone(), _reservation }
    }

    fn check(&self, bytes: usize) -> Result<()> {
        if bytes > self.available() { Err(OutOfMemory.into()) } else { Ok(()) }
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.check(bytes)?;
        let used = self.wasm + self.for_call + bytes;
        match &mut self.reservation {
            Some(call) if call.bytes() < used + OVERHEAD => {
                call.grow_to(with_headroom(used)).map_err(wasmtime::Error::new)
            }
            _ => Ok(()),
        }
    }

    /// Traps instead of refusing the growth, so that the error names the limit.
    fn grow(&mut self, bytes: usize) -> Result<bool> {
        self.reserve(bytes)?;
        self.wasm += bytes;
        Ok(true)
    }
}

impl ResourceLimiter for InstanceBudget {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> Result<bool> {
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    /// Each memory reserves gigabytes of address space, however small it is.
    fn memories(&self) -> usize {
        8
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.charged.fetch_sub(self.bytes, Relaxed);
    }
}
