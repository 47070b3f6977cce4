//! What a host has for openib: its ports, as they describe themselves, and its limits.

use std::fs;

use anyhow::Result;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::sysinfo::sysinfo;
use nix::unistd::{SysconfVar, sysconf};
use serde::{Deserialize, Serialize};
use trunkline_framework::{Options, described_inventory};

/// The bit of the capability that lifts the limit on locked memory.
const CAP_IPC_LOCK: u64 = 1 << 14;

#[derive(Serialize, Deserialize)]
pub struct Host {
    pub rank: usize,
    pub name: String,
    pub processors: u64,
    pub memory: u64,
    /// The bytes that a rank may lock, unless nothing limits them.
    pub lock_limit: Option<u64>,
    pub ports: Vec<Port>,
    /// Why each of the other ports is unusable, or why there is none.
    pub unusable: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Port {
    /// As in `mlx5_0:1`.
    pub name: String,
    /// The label of its module.
    pub label: String,
    /// Of the form `name: value`.
    pub lines: Vec<String>,
}

impl Host {
    /// Examines the host on which this process runs, as the job's `rank`.
    pub fn examine(rank: usize) -> Result<Self> {
        let mut options = Options::default();
        // Opening every provider of libfabric can take seconds.
        options.parameters.push(("mtl".into(), "^ofi".into()));
        let (inventory, descriptions) = described_inventory(&options)?;
        let openib = (inventory.components.into_iter()).find(|entry| entry.name == "openib");
        let (modules, absent) = openib.map_or_else(
            || (Vec::new(), Some("the plugin is not installed".to_owned())),
            |entry| (entry.modules, entry.absent),
        );
        let (mut ports, mut unusable) = (Vec::new(), Vec::from_iter(absent));
        for module in modules {
            let (label, mut lines) = (module.label(), Vec::new());
            for line in descriptions.get(&label).iter().flat_map(|it| it.lines()) {
                match line.strip_prefix("unused port: ") {
                    Some(reason) => unusable.push(reason.to_owned()),
                    None => lines.push(line.to_owned()),
                }
            }
            let name = module.module;
            ports.push(Port { name, label, lines });
        }
        // openib has raised it as far as it can.
        let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
        Ok(Self {
            rank,
            name: trunkline_bootstrap::host_name(),
            processors: sysconf(SysconfVar::_NPROCESSORS_ONLN)?.map_or(1, |count| count as u64),
            memory: sysinfo()?.ram_total(),
            lock_limit: (limit != RLIM_INFINITY && !may_lock_anything()).then_some(limit),
            ports,
            unusable,
        })
    }

    pub fn port(&self, label: &str) -> Option<&Port> {
        self.ports.iter().find(|port| port.label == label)
    }
}

fn may_lock_anything() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let bits = effective.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok());
    // The root of a user namespace has the bit, but the kernel does not honour it.
    let users = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let is_confined = !users.is_empty() && !users.contains(&u32::MAX.to_string());
    bits.is_some_and(|bits| bits & CAP_IPC_LOCK != 0) && !is_confined
}

impl Port {
    /// The value on the line called `name`; empty if there is none.
    pub fn text(&self, name: &str) -> &str {
        let mut lines = self.lines.iter().filter_map(|line| line.split_once(": "));
        lines.find(|line| line.0 == name).map_or("", |line| line.1)
    }

    /// The first number in that value.
    pub fn number(&self, name: &str) -> Option<f64> {
        self.text(name)
            .split([' ', ','])
            .find_map(|word| word.parse().ok())
    }
}
