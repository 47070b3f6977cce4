//! Holds the values that the layers above keep once for each runtime, in `RuntimeLocal` statics.
//!
//! Each such static caches a pointer to the current runtime's value, so that reading it is one load.
//! Switching runtimes clears the caches of the one and fills those of the other.

use crate::lock::lock;
use std::any::Any;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

type Value = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
pub(crate) struct Locals(Mutex<Vec<(&'static AtomicPtr<()>, Value)>>);

impl Locals {
    /// Keeps `value` for a cache of the current runtime, unless another thread was first. Returns
    /// what the cache then holds.
    pub fn insert(&self, cache: &'static AtomicPtr<()>, value: Value) -> *mut () {
        let mut values = lock(&self.0);
        if cache.load(Acquire).is_null() {
            // Pairs with the load in `RuntimeLocal::get`.
            cache.store(Arc::as_ptr(&value).cast_mut().cast(), Release);
            values.push((cache, value));
        }
        cache.load(Acquire)
    }

    /// Fills the caches if this runtime `is_current`, and otherwise clears them.
    pub fn set_current(&self, is_current: bool) {
        for (cache, value) in lock(&self.0).iter() {
            let value = if is_current {
                Arc::as_ptr(value).cast()
            } else {
                ptr::null::<()>()
            };
            cache.store(value.cast_mut(), Release);
        }
    }

    /// Drops the values of the current runtime, the newest first. Dropping one may make others anew.
    pub fn clear(&self) {
        let newest = || lock(&self.0).pop();
        while let Some((cache, value)) = newest() {
            cache.store(ptr::null_mut(), Release);
            drop(value);
        }
    }
}
