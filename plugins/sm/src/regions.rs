//! Memory that the host's collectives and windows share directly.

use crate::module::{Sm, remote};
use trunkline_plugin_sdk::abi::Region;
use trunkline_plugin_sdk::{Endpoint, Regions, Result};

impl Drop for Sm {
    /// Regions that were not released stay mapped, since their holders may still read them.
    fn drop(&mut self) {
        self.regions.drain(..).for_each(std::mem::forget);
    }
}

impl Regions for Sm {
    fn create(&mut self, len: usize) -> Result<Region> {
        let (key, mapping) = self.exchange.offer(len.max(1))?;
        let base = mapping.as_mut_ptr();
        self.regions.push((Some(key), mapping));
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
        let base = mapping.as_mut_ptr();
        self.regions.push((None, mapping));
        Ok(Some(Region { base, len, key }))
    }

    fn release(&mut self, region: &Region) {
        if let Some(index) = self
            .regions
            .iter()
            .position(|(_, mapping)| mapping.as_mut_ptr() == region.base)
            && let (Some(key), _) = self.regions.swap_remove(index)
        {
            self.exchange.withdraw(key);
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
