//! Values that a program caches on communicators, datatypes and windows.
//!
//! `owner` is the binding's handle for the object, and is only passed on to callbacks. Callbacks
//! run with no lock held, so they may call MPI.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Guarded, Result};

/// An attribute's key, with its callbacks. Keys are told apart by the address in their `Arc`.
pub trait Keyval: Send + Sync {
    /// The value that a duplicate of `owner` gets, if any.
    fn copy(&self, owner: usize, value: usize) -> Result<Option<usize>>;
    /// Called before `value` is removed or replaced; an error keeps it.
    fn delete(&self, owner: usize, value: usize) -> Result<()>;
}

/// The attributes of one object.
#[derive(Default)]
pub struct Attributes(Guarded<Entries>);

#[derive(Default)]
struct Entries {
    /// Keys and values by a serial number, so oldest first.
    by_serial: BTreeMap<u64, (Arc<dyn Keyval>, usize)>,
    /// The serial numbers and the values again, by the address of the key.
    serials: BTreeMap<usize, (u64, usize)>,
}

fn address(key: &Arc<dyn Keyval>) -> usize {
    Arc::as_ptr(key).addr()
}

impl Entries {
    fn insert(&mut self, key: Arc<dyn Keyval>, value: usize) {
        // A callback, or another thread, may have set the key since it was deleted.
        self.remove(&key);
        let serial = (self.by_serial.last_key_value()).map_or(0, |(last, _)| last + 1);
        self.serials.insert(address(&key), (serial, value));
        self.by_serial.insert(serial, (key, value));
    }

    fn remove(&mut self, key: &Arc<dyn Keyval>) {
        if let Some((serial, _)) = self.serials.remove(&address(key)) {
            self.by_serial.remove(&serial);
        }
    }

    fn newest(&mut self) -> Option<Arc<dyn Keyval>> {
        (self.by_serial.last_key_value()).map(|(_, (key, _))| key.clone())
    }
}

impl Attributes {
    /// No attributes.
    pub const fn new() -> Self {
        Self(Guarded::new(Entries {
            by_serial: BTreeMap::new(),
            serials: BTreeMap::new(),
        }))
    }

    /// The value under `key`.
    pub fn get(&self, key: &Arc<dyn Keyval>) -> Option<usize> {
        self.get_at(Arc::as_ptr(key))
    }

    /// The value under the key at this address, for a caller that holds no reference to it.
    #[inline]
    pub fn get_at(&self, key: *const dyn Keyval) -> Option<usize> {
        self.0.with(|all| Some(all.serials.get(&key.addr())?.1))
    }

    /// Sets a value, after deleting the previous one.
    pub fn set(&self, owner: usize, key: &Arc<dyn Keyval>, value: usize) -> Result<()> {
        self.delete(owner, key)?;
        self.0.with(|all| all.insert(key.clone(), value));
        Ok(())
    }

    /// Deletes the value under `key`, if there is one.
    pub fn delete(&self, owner: usize, key: &Arc<dyn Keyval>) -> Result<()> {
        if let Some(value) = self.get(key) {
            key.delete(owner, value)?;
            self.0.with(|all| all.remove(key));
        }
        Ok(())
    }

    /// Deletes every value, newest first.
    pub fn clear(&self, owner: usize) -> Result<()> {
        while let Some(key) = self.0.with(Entries::newest) {
            self.delete(owner, &key)?;
        }
        Ok(())
    }

    /// The attributes of a duplicate of `owner`.
    pub fn duplicate(&self, owner: usize) -> Result<Self> {
        let mut copies = Entries::default();
        for (key, value) in self.0.with(|all| all.by_serial.clone()).into_values() {
            if let Some(copy) = key.copy(owner, value)? {
                copies.insert(key, copy);
            }
        }
        Ok(Self(Guarded::new(copies)))
    }
}
