//! Keeps the pages of a rank's segment on that rank's NUMA node, whoever touches them first.

use std::ops::Range;
use std::ptr::null_mut;

use libc::{SYS_get_mempolicy, SYS_mbind, c_int, c_ulong, syscall};
use trunkline_framework::{RuntimeLocal, is_process_runtime};

use trunkline_framework::Resource;

/// Asks that the pages which begin in `area`, a part of shared memory, lie on this rank's node.
pub(super) fn keep_near(area: Range<usize>) {
    static NODE: RuntimeLocal<Option<usize>> = RuntimeLocal::new(own_node);
    if let Some(node) = *NODE.get() {
        prefer(node, area);
    }
}

/// `None` if there is no choice, if the rank may run on several, or if the user has set a policy.
fn own_node() -> Option<usize> {
    let read_nodes = || std::fs::read_to_string("/sys/devices/system/node/online");
    if !is_process_runtime() || !read_nodes().ok()?.contains(['-', ',']) {
        return None;
    }
    let mut policy: c_int = libc::MPOL_DEFAULT;
    let (no_mask, zero) = (null_mut::<c_ulong>(), 0usize);
    // SAFETY: it writes only `policy`.
    unsafe {
        syscall(
            SYS_get_mempolicy,
            &raw mut policy,
            no_mask,
            zero,
            zero,
            zero,
        )
    };
    let name = (Resource::NumaNode.instance()).filter(|_| policy == libc::MPOL_DEFAULT)?;
    name.strip_prefix("node")?.parse().ok()
}

/// The policy belongs to the memory, so it binds all processes that map it. It commits no page,
/// and a full node overflows to others.
fn prefer(node: usize, area: Range<usize>) {
    const BITS: usize = c_ulong::BITS as usize;
    // SAFETY: it only returns a number.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let [start, end] = [area.start, area.end].map(|it| it.next_multiple_of(page));
    let mut mask: Vec<c_ulong> = vec![0; node / BITS + 1];
    mask[node / BITS] = 1 << (node % BITS);
    let (mode, bits) = (libc::MPOL_PREFERRED as usize, mask.len() * BITS + 1);
    // SAFETY: it reads one bit fewer of the mask than it is told, and changes no byte of memory.
    let _only_a_wish = unsafe {
        syscall(
            SYS_mbind,
            start,
            end - start,
            mode,
            mask.as_ptr(),
            bits,
            0usize,
        )
    };
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::MetadataExt;

    use memmap2::MmapRaw;
    use nix::sys::memfd::{MFdFlags, memfd_create};

    use super::*;

    /// `None` where the kernel, or a container, has no policies.
    fn policy_at(address: usize) -> Option<c_int> {
        const OF_ADDRESS: usize = 2;
        let (mut policy, zero): (c_int, _) = (0, 0usize);
        let out = &raw mut policy;
        // SAFETY: it writes only `policy`.
        let outcome = unsafe { syscall(SYS_get_mempolicy, out, zero, zero, address, OF_ADDRESS) };
        (outcome == 0).then_some(policy)
    }

    #[test]
    fn a_preference_holds_in_other_mappings_and_commits_nothing() {
        const STEP: usize = 64 << 10;
        let file = File::from(memfd_create("test", MFdFlags::MFD_CLOEXEC).unwrap());
        file.set_len(4 * STEP as u64).unwrap();
        let mappings = [(); 2].map(|()| MmapRaw::map_raw(&file).unwrap());
        let [own, other] = mappings.each_ref().map(|it| it.as_ptr().addr());
        prefer(0, own + STEP - 1..own + 2 * STEP + 1);
        assert_eq!(file.metadata().unwrap().blocks(), 0);
        for (step, is_preferred) in [false, true, true, false].into_iter().enumerate() {
            let policy = policy_at(other + step * STEP);
            assert!(policy.is_none_or(|it| (it == libc::MPOL_PREFERRED) == is_preferred));
        }
    }
}
