//! Facts about the library and the machine, available at any time.

use nix::sys::time::TimeSpec;
use nix::time::ClockId;

use super::Info;

/// The version of the standard that is implemented.
pub const VERSION: (i32, i32) = (4, 1);

/// The library's name and version.
pub fn library_version() -> &'static str {
    concat!("Trunkline ", env!("CARGO_PKG_VERSION"))
}

/// The host's name.
pub fn processor_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_else(|_| "localhost".into());
    name.to_string_lossy().into_owned()
}

/// The kinds of hardware by which communicators can be split, and whether this process is
/// confined to one instance of each.
pub fn hardware_info() -> Info {
    [("mpi_shared_memory", "true")].into_iter().collect()
}

/// Seconds on a clock that never steps, and that the ranks of one host share.
#[inline]
pub fn wtime() -> f64 {
    seconds(ClockId::CLOCK_MONOTONIC.now())
}

/// The resolution of [`wtime`], in seconds.
pub fn wtick() -> f64 {
    seconds(ClockId::CLOCK_MONOTONIC.res())
}

#[inline]
fn seconds(time: nix::Result<TimeSpec>) -> f64 {
    time.map_or(f64::NAN, |time| {
        time.tv_sec() as f64 + time.tv_nsec() as f64 * 1e-9
    })
}
