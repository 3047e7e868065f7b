//! The flags that deny all of a container's traffic, regardless of its policy.

use std::ops::BitOr;

use bytes::Bytes;
use serde::Deserialize;

/// A set of bit flags, stored as a number.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub struct Restrictions(pub u8);

impl Restrictions {
    pub const LOCKED: Self = Self(1);
    /// Each of these bits means that a change to one part of the container's settings could not be stored.
    pub const BLOCKED: Self = Self(0b111_1110);

    pub(crate) fn parse(record: Option<&[u8]>) -> anyhow::Result<Self> {
        Ok(record.map(serde_json::from_slice).transpose()?.unwrap_or_default())
    }

    pub(crate) fn to_record(self) -> Option<Bytes> {
        (self.0 != 0).then(|| self.0.to_string().into())
    }

    pub fn has_any(self, of: Self) -> bool {
        self.0 & of.0 != 0
    }
}

impl BitOr for Restrictions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
