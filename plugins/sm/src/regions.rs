//! Memory that the host's collectives and windows share directly.

use crate::memory::{Key, Mapping};
use crate::module::{Sm, remote};
use std::mem::ManuallyDrop;
use trunkline_plugin_sdk::abi::Region;
use trunkline_plugin_sdk::{Endpoint, Regions, Result};

/// A region that the host holds.
pub(crate) struct Held {
    /// Its key, while peers can attach it from this process.
    offer: Option<Key>,
    /// Outlives the module unless it is released, since the host may still point into it.
    mapping: ManuallyDrop<Mapping>,
}

impl Sm {
    fn hold(&mut self, offer: Option<Key>, mapping: Mapping) -> *mut u8 {
        let (base, mapping) = (mapping.as_mut_ptr(), ManuallyDrop::new(mapping));
        self.regions.insert(base.addr(), Held { offer, mapping });
        base
    }
}

impl Regions for Sm {
    fn create(&mut self, len: usize) -> Result<Region> {
        let (key, mapping) = self.exchange.offer(len.max(1))?;
        let base = self.hold(Some(key), mapping);
        Ok(Region { base, len, key })
    }

    fn attach(&mut self, endpoint: Endpoint, key: u64, len: usize) -> Result<Option<Region>> {
        let remote = remote(&mut self.remotes, endpoint)?;
        let Some(mapping) = self
            .exchange
            .attach(remote.id, remote.pid, key, len.max(1))?
        else {
            return Ok(None);
        };
        let base = self.hold(None, mapping);
        Ok(Some(Region { base, len, key }))
    }

    fn withdraw(&mut self, region: &Region) {
        let held = self.regions.get_mut(&region.base.addr());
        if let Some(key) = held.and_then(|held| held.offer.take()) {
            self.exchange.withdraw(key);
        }
    }

    fn release(&mut self, region: &Region) {
        self.withdraw(region);
        if let Some(held) = self.regions.remove(&region.base.addr()) {
            drop(ManuallyDrop::into_inner(held.mapping));
        }
    }

    fn wake(&mut self, endpoint: Endpoint) {
        if let Ok(remote) = remote(&mut self.remotes, endpoint)
            && remote
                .outlet
                .as_ref()
                .is_none_or(|outlet| outlet.segment.sleeper.0.take(false))
        {
            self.exchange.doorbell.ring(remote.id);
        }
    }
}
