//! Starts and stops the profile, together with MPI.

use super::registry::{REGISTRY, Registry};
use super::sampler;
use super::thread::Thread;
use crate::lock::set_profiled;
use std::fs;
use trunkline_bootstrap::profile::Note;
use trunkline_bootstrap::traffic::{TrafficCounters, clock};

/// Does nothing unless `file` has a profile. `is_moving_data` tells a poll what it has waited for.
pub(crate) fn start(file: &'static TrafficCounters, is_moving_data: fn() -> bool) {
    let Some(counters) = file.profile() else {
        return;
    };
    let registry = REGISTRY.get_or_init(|| {
        (active_adapter()).inspect(|name| file.write_note(&Note::Adapter(name.clone())));
        counters.started.set(clock());
        Registry::new(file, counters, is_moving_data)
    });
    counters.ended.set(0);
    counters.seen.set(clock());
    Thread::adopt_main(registry);
    sampler::start(file, counters);
    set_profiled();
}

pub(crate) fn stop() {
    if let Some(registry) = REGISTRY.get() {
        sampler::stop();
        registry.counters.ended.set(clock());
    }
}

fn active_adapter() -> Option<String> {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_active = |port: fs::DirEntry| {
        let read = |name| fs::read_to_string(port.path().join(name)).unwrap_or_default();
        // Many Ethernet cards could do RoCE on a network that is not set up for it.
        read("state").contains("ACTIVE") && read("link_layer").contains("InfiniBand")
    };
    let mut adapters = entries("/sys/class/infiniband".into());
    let adapter = adapters.find(|adapter| entries(adapter.path().join("ports")).any(is_active))?;
    adapter.file_name().into_string().ok()
}
