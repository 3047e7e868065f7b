//! Durable storage that is this handler's alone, for this container alone.
//!
//! ```no_run
//! use outbound_sdk::store::{self, Upload};
//!
//! # fn keep(request: &mut outbound_sdk::Request) -> outbound_sdk::Result<()> {
//! store::put("last-host", request.host())?;
//! Upload::new("report").if_absent().max_size(1 << 20).finish(request.take_body())?;
//! # Ok(())
//! # }
//! ```

use crate::bindings::outbound::handler::store;
use crate::{Body, Result};

/// A value as it was when it was found.
#[derive(Debug)]
pub struct Item(store::Item);

/// A write with conditions, of a body that need not enter Wasm.
#[derive(Debug)]
#[must_use]
pub struct Upload(store::Upload);

/// A value of up to 4 MiB.
pub fn get(key: &str) -> Result<Option<Vec<u8>>> {
    store::get(key)
}

/// It is on disk when this returns. Fails with the code `store-full` where it does not fit.
pub fn put(key: &str, value: impl AsRef<[u8]>) -> Result<()> {
    store::put(key, value.as_ref())
}

/// A value of any size, without its bytes.
pub fn find(key: &str) -> Result<Option<Item>> {
    Ok(store::find(key)?.map(Item))
}

/// Says whether there was a value. With a version, it fails with `store-conflict` unless the key has that.
pub fn delete(key: &str, if_version: Option<u64>) -> Result<bool> {
    store::delete(key, if_version)
}

/// The first `limit` keys, and at most 1,000, that start with `prefix` and come after `after`.
pub fn scan(prefix: &str, after: &str, limit: u32) -> Result<Vec<Item>> {
    Ok(store::scan(prefix, after, limit)?.into_iter().map(Item).collect())
}

impl Item {
    /// Its key.
    pub fn key(&self) -> String {
        self.0.key()
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.0.size()
    }

    /// Differs after each write, and is never 0.
    pub fn version(&self) -> u64 {
        self.0.version()
    }

    /// In milliseconds since 1970.
    pub fn written_ms(&self) -> u64 {
        self.0.written_ms()
    }

    /// What it was uploaded with.
    pub fn metadata(&self) -> String {
        self.0.metadata()
    }

    /// All of it. The body breaks off if the value is replaced meanwhile.
    pub fn body(&self) -> Body {
        Body(self.0.read(0, None))
    }

    /// Up to `length` bytes from `offset` on.
    pub fn part(&self, offset: u64, length: u64) -> Body {
        Body(self.0.read(offset, Some(length)))
    }
}

impl Upload {
    /// A key has 1 to 1,024 bytes.
    pub fn new(key: &str) -> Self {
        Self(store::Upload::new(key))
    }

    /// Keeps up to 4,096 bytes with the value.
    pub fn metadata(self, text: &str) -> Self {
        self.0.metadata(text);
        self
    }

    /// Fails with `store-conflict` unless the key has this version.
    pub fn if_version(self, version: u64) -> Self {
        self.0.if_version(version);
        self
    }

    /// Fails with `store-conflict` if the key has a value.
    pub fn if_absent(self) -> Self {
        self.if_version(0)
    }

    /// Fails with `body-too-large` if the value is longer.
    pub fn max_size(self, bytes: u64) -> Self {
        self.0.max_size(bytes);
        self
    }

    /// Fails with `store-full` if all of this handler's keys and values would come to more.
    pub fn quota(self, bytes: u64) -> Self {
        self.0.quota(bytes);
        self
    }

    /// Reads the body to its end, decoded, and stores it.
    pub fn finish(self, body: Option<Body>) -> Result<Item> {
        store::Upload::finish(self.0, body.map(|body| body.0)).map(Item)
    }
}
