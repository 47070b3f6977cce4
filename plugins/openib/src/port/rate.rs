//! The speed of a port's link.

use crate::verbs::sys::ibv_port_attr;
use std::path::Path;
use std::{fmt, fs};

pub struct Rate {
    lanes: u32,
    generation: &'static str,
    /// A lane's data rate.
    lane_mbps: u32,
    /// What is typical of the generation.
    pub latency_ns: u64,
}

impl Rate {
    /// `folder` is the port's in sysfs.
    pub fn of(attributes: &ibv_port_attr, folder: &Path) -> Self {
        // The port's attributes have no bit left for XDR, and report NDR instead.
        let is_xdr = || fs::read_to_string(folder.join("rate")).is_ok_and(|it| it.contains("XDR"));
        let (generation, lane_mbps, latency_ns) = match attributes.active_speed {
            0 | 128 if is_xdr() => ("XDR", 200_000, 1_000),
            0 | 1 => ("SDR", 2_000, 5_000),
            2 => ("DDR", 4_000, 2_500),
            4 => ("QDR", 8_000, 1_500),
            8 => ("FDR10", 10_000, 1_300),
            16 => ("FDR", 13_636, 1_200),
            32 => ("EDR", 25_000, 1_000),
            64 => ("HDR", 50_000, 1_000),
            _ => ("NDR", 100_000, 1_000),
        };
        let lanes = match attributes.active_width {
            2 => 4,
            4 => 8,
            8 => 12,
            16 => 2,
            _ => 1,
        };
        Self {
            lanes,
            generation,
            lane_mbps,
            latency_ns,
        }
    }

    pub fn bandwidth_mbps(&self) -> u32 {
        self.lanes * self.lane_mbps
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (gigabits, lanes) = (self.bandwidth_mbps() / 1000, self.lanes);
        write!(
            formatter,
            "{gigabits} Gbit/s ({lanes}X {})",
            self.generation
        )
    }
}
