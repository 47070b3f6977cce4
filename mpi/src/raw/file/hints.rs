//! The hints that a file understands.

use super::lustre::Striping;
use crate::raw::Info;

const DEFAULT_DOMAIN: usize = 1 << 20;
const MAX_DOMAIN: usize = 1 << 30;
const DEFAULT_AGGREGATORS: usize = 64;

/// The hints in force. They are rank 0's, so that all processes make the same plans.
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Hints {
    /// One if collective calls may merge pieces, else zero.
    pub merges: usize,
    /// The most bytes that an aggregator takes in one round.
    pub domain: usize,
    pub aggregators: usize,
    pub permissions: usize,
    /// What the file has, which [`updated`](Self::updated) does not change.
    pub striping: Striping,
}

impl Hints {
    pub fn for_processes(processes: usize) -> Self {
        Self {
            merges: 1,
            domain: DEFAULT_DOMAIN,
            aggregators: processes.min(DEFAULT_AGGREGATORS),
            permissions: 0o666,
            striping: Striping::default(),
        }
    }

    /// These hints, changed by the usable values in `info`.
    pub fn updated(self, info: &Info) -> Self {
        let number = |key, radix| positive(info, key, radix);
        let flag = |key| info.get(key)?.trim().parse::<bool>().ok();
        let domain = number("cb_buffer_size", 10).unwrap_or(self.domain);
        Self {
            merges: flag("collective_buffering").map_or(self.merges, usize::from),
            domain: domain.min(MAX_DOMAIN),
            aggregators: number("cb_nodes", 10).unwrap_or(self.aggregators),
            permissions: number("file_perm", 8).unwrap_or(self.permissions),
            striping: self.striping,
        }
    }

    pub fn entries(self) -> impl Iterator<Item = (&'static str, String)> {
        let numbers = [
            ("cb_buffer_size", self.domain),
            ("cb_nodes", self.aggregators),
            ("striping_factor", self.striping.factor),
            ("striping_unit", self.striping.unit),
        ];
        let known = numbers.into_iter().filter(|&(_, value)| value > 0);
        let merges = ("collective_buffering", (self.merges != 0).to_string());
        std::iter::once(merges).chain(known.map(|(key, value)| (key, value.to_string())))
    }
}

/// The striping that `info` asks of a new file.
pub(super) fn wanted_striping(info: &Info) -> Striping {
    Striping {
        factor: positive(info, "striping_factor", 10).unwrap_or(0),
        unit: positive(info, "striping_unit", 10).unwrap_or(0),
    }
}

fn positive(info: &Info, key: &str, radix: u32) -> Option<usize> {
    let value = usize::from_str_radix(info.get(key)?.trim(), radix);
    value.ok().filter(|&value| value > 0)
}
