//! One budget for an instance's own memory and for what the host holds on its behalf.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use wasmtime::{ResourceLimiter, Result};

/// The trap of a handler that went over its budget.
#[derive(Debug, thiserror::Error)]
#[error("the memory limit was reached")]
pub(crate) struct OutOfMemory;

pub(crate) struct Budget {
    limit: usize,
    /// Linear memories and tables, which never shrink.
    wasm: usize,
    /// Given back when the call ends.
    for_call: usize,
    /// Given back by each [`Charge`].
    charged: Arc<AtomicUsize>,
}

/// Bytes that count against a budget until this is dropped.
pub(crate) struct Charge {
    bytes: usize,
    charged: Arc<AtomicUsize>,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, wasm: 0, for_call: 0, charged: Arc::default() }
    }

    /// What is still free.
    pub(crate) fn room(&self) -> usize {
        self.limit.saturating_sub(self.wasm + self.for_call + self.charged.load(Relaxed))
    }

    pub(crate) fn spend_for_call(&mut self, bytes: usize) -> Result<()> {
        self.check(bytes)?;
        self.for_call += bytes;
        Ok(())
    }

    pub(crate) fn end_call(&mut self) {
        self.for_call = 0;
    }

    pub(crate) fn charge(&self, bytes: usize) -> Result<Charge> {
        self.check(bytes)?;
        self.charged.fetch_add(bytes, Relaxed);
        Ok(Charge { bytes, charged: self.charged.clone() })
    }

    /// `bytes`, charged for until they have been sent.
    pub(crate) fn hold(&self, bytes: Vec<u8>) -> Result<Bytes> {
        struct Held(Vec<u8>, #[expect(dead_code, reason = "kept for its drop")] Charge);

        impl AsRef<[u8]> for Held {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }

        let charge = self.charge(bytes.len())?;
        Ok(Bytes::from_owner(Held(bytes, charge)))
    }

    fn check(&self, bytes: usize) -> Result<()> {
        if bytes > self.room() { Err(OutOfMemory.into()) } else { Ok(()) }
    }

    /// Traps rather than fail the growth, so that the error names the limit.
    fn grow(&mut self, bytes: usize) -> Result<bool> {
        self.check(bytes)?;
        self.wasm += bytes;
        Ok(true)
    }
}

impl ResourceLimiter for Budget {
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

    /// Each reserves gigabytes of address space, however small it is.
    fn memories(&self) -> usize {
        8
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.charged.fetch_sub(self.bytes, Relaxed);
    }
}
