//! The idle instances of all containers, in order of use.

use std::collections::BTreeMap;

use super::DeferredDrop;

/// The account ID, the handler ID, and the position in the order of use.
pub(super) type Key = (u64, u64, u64);

#[derive(Default)]
pub(super) struct IdleInstances {
    instances: BTreeMap<Key, Idle>,
    by_position: BTreeMap<u64, Key>,
    last_position: u64,
    bytes: usize,
}

struct Idle {
    instance: DeferredDrop,
    bytes: usize,
    is_marked: bool,
}

impl IdleInstances {
    pub(super) fn len(&self) -> usize {
        self.instances.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn add(&mut self, account: u64, module: u64, bytes: usize, instance: DeferredDrop) {
        self.last_position += 1;
        self.bytes += bytes;
        let key = (account, module, self.last_position);
        self.by_position.insert(self.last_position, key);
        self.instances.insert(key, Idle { instance, bytes, is_marked: false });
    }

    /// Returns the key and size of the account's most recently used instance of a handler.
    pub(super) fn newest(&self, account: u64, module: u64) -> Option<(Key, usize)> {
        let mut own = self.instances.range((account, module, 0)..(account, module + 1, 0));
        own.next_back().map(|(key, idle)| (*key, idle.bytes))
    }

    pub(super) fn take(&mut self, key: Key) -> Option<DeferredDrop> {
        let idle = self.instances.remove(&key)?;
        self.by_position.remove(&key.2);
        self.bytes -= idle.bytes;
        Some(idle.instance)
    }

    pub(super) fn take_oldest(&mut self) -> Option<DeferredDrop> {
        self.take(*self.by_position.first_key_value()?.1)
    }

    /// Marks the instances of an account, and returns those that were marked already.
    pub(super) fn mark(&mut self, account: u64) -> Vec<Key> {
        let own = self.instances.range_mut((account, 0, 0)..(account + 1, 0, 0));
        own.filter_map(|(key, idle)| std::mem::replace(&mut idle.is_marked, true).then_some(*key))
            .collect()
    }
}
