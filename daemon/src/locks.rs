//! A lock for each key, which exists only while somebody has it or waits for it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use tokio::sync::Mutex;

pub struct Locks<K, T = ()>(parking_lot::Mutex<HashMap<K, Weak<Mutex<T>>>>);

impl<K, T> Default for Locks<K, T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<K: Clone + Eq + Hash, T: Default> Locks<K, T> {
    pub fn of(&self, key: &K) -> Arc<Mutex<T>> {
        let mut locks = self.0.lock();
        locks.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lock = Arc::default();
            locks.retain(|_, lock| lock.strong_count() > 0);
            locks.insert(key.clone(), Arc::downgrade(&lock));
            lock
        })
    }
}
