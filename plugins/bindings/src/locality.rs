//! Tells whether a device is attached to the processors on which this thread may run.

use std::fs;
use std::path::Path;

/// Whether all of this thread's processors are local to the PCI device with this sysfs folder.
/// `None` if the system does not say.
pub fn is_near(device_dir: &Path) -> Option<bool> {
    let local = fs::read_to_string(device_dir.join("local_cpulist")).ok()?;
    let status = fs::read_to_string("/proc/thread-self/status").ok()?;
    let mut lines = status.lines();
    let allowed = lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    covers(&local, allowed)
}

/// Takes lists in the kernel's form, such as `0-3,8`, whose ranges never touch.
fn covers(outer: &str, inner: &str) -> Option<bool> {
    let ranges = |list: &str| -> Option<Vec<(u32, u32)>> {
        let range = |word: &str| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            first.parse().ok().zip(last.parse().ok())
        };
        list.trim().split(',').map(range).collect()
    };
    let outer = ranges(outer)?;
    let is_covered = |&(first, last): &_| outer.iter().any(|it| it.0 <= first && last <= it.1);
    Some(ranges(inner)?.iter().all(is_covered))
}

#[test]
fn a_device_is_near_only_if_it_is_local_to_every_processor() {
    assert_eq!(covers("0-15,64-79\n", "\t3,67"), Some(true));
    assert_eq!(covers("0-15,64-79\n", "\t0-127"), Some(false));
    assert_eq!(covers("16-31\n", "\t3"), Some(false));
    assert_eq!(covers("\n", "\t3"), None);
}
