//! Values that a program caches on communicators, datatypes and windows.
//!
//! `owner` is the binding's handle for the object, and is only passed on to callbacks. Callbacks
//! run with no lock held, so they may call MPI.

use std::sync::Arc;

use super::{Guarded, Result};

/// An attribute's key, with its callbacks. Keys are told apart by the address in their `Arc`.
pub trait Keyval: Send + Sync {
    /// The value that a duplicate of `owner` gets, if any.
    fn copy(&self, owner: usize, value: usize) -> Result<Option<usize>>;
    /// Called before `value` is removed or replaced; an error keeps it.
    fn delete(&self, owner: usize, value: usize) -> Result<()>;
}

/// The attributes of one object, oldest first.
#[derive(Default)]
pub struct Attributes(Guarded<Vec<(Arc<dyn Keyval>, usize)>>);

impl Attributes {
    /// No attributes.
    pub const fn new() -> Self {
        Self(Guarded::new(Vec::new()))
    }

    /// The value under `key`.
    pub fn get(&self, key: &Arc<dyn Keyval>) -> Option<usize> {
        self.0.with(|list| {
            list.iter()
                .find(|(own, _)| Arc::ptr_eq(own, key))
                .map(|entry| entry.1)
        })
    }

    /// Sets a value, after deleting the previous one.
    pub fn set(&self, owner: usize, key: &Arc<dyn Keyval>, value: usize) -> Result<()> {
        self.delete(owner, key)?;
        self.0.with(|list| list.push((key.clone(), value)));
        Ok(())
    }

    /// Deletes the value under `key`, if there is one.
    pub fn delete(&self, owner: usize, key: &Arc<dyn Keyval>) -> Result<()> {
        if let Some(value) = self.get(key) {
            key.delete(owner, value)?;
            self.0
                .with(|list| list.retain(|(own, _)| !Arc::ptr_eq(own, key)));
        }
        Ok(())
    }

    /// Deletes every value, newest first.
    pub fn clear(&self, owner: usize) -> Result<()> {
        while let Some((key, _)) = self.0.with(|list| list.last().cloned()) {
            self.delete(owner, &key)?;
        }
        Ok(())
    }

    /// The attributes of a duplicate of `owner`.
    pub fn duplicate(&self, owner: usize) -> Result<Self> {
        let mut copies = Vec::new();
        for (key, value) in self.0.with(|list| list.clone()) {
            if let Some(copy) = key.copy(owner, value)? {
                copies.push((key, copy));
            }
        }
        Ok(Self(Guarded::new(copies)))
    }
}
