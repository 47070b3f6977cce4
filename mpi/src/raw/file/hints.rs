//! The hints that a file understands.

use crate::raw::Info;

const DEFAULT_WINDOW: usize = 1 << 20;
const MAX_WINDOW: usize = 1 << 30;
const DEFAULT_AGGREGATORS: usize = 64;

/// The hints in force. They are rank 0's, so that all processes make the same plans.
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Hints {
    /// One if collective calls may merge pieces, else zero.
    pub merges: usize,
    pub window: usize,
    pub aggregators: usize,
    pub permissions: usize,
}

impl Hints {
    pub fn for_processes(processes: usize) -> Self {
        Self {
            merges: 1,
            window: DEFAULT_WINDOW,
            aggregators: processes.min(DEFAULT_AGGREGATORS),
            permissions: 0o666,
        }
    }

    /// These hints, changed by the usable values in `info`.
    pub fn updated(self, info: &Info) -> Self {
        let number = |key, radix| {
            let value = usize::from_str_radix(info.get(key)?.trim(), radix);
            value.ok().filter(|&value| value > 0)
        };
        let merges = info
            .get("collective_buffering")
            .and_then(|value| value.trim().parse::<bool>().ok());
        Self {
            merges: merges.map_or(self.merges, usize::from),
            window: number("cb_buffer_size", 10)
                .unwrap_or(self.window)
                .min(MAX_WINDOW),
            aggregators: number("cb_nodes", 10).unwrap_or(self.aggregators),
            permissions: number("file_perm", 8).unwrap_or(self.permissions),
        }
    }

    pub fn entries(self) -> [(&'static str, String); 3] {
        [
            ("collective_buffering", (self.merges != 0).to_string()),
            ("cb_buffer_size", self.window.to_string()),
            ("cb_nodes", self.aggregators.to_string()),
        ]
    }
}
