//! Puts the pages of a segment on the NUMA node of its owner, who reads them.
//!
//! Peers touch most pages first, so those would otherwise land on theirs. A policy belongs to the
//! file and holds in every process, and unlike a first touch by the owner it takes no memory.

use crate::memory::Mapping;
use libc::{c_int, c_uint, c_ulong};
use nix::errno::Errno;

/// The most nodes that Linux supports.
const NODES: usize = 1024;
const WORD: usize = c_ulong::BITS as usize;

/// Gives the segment the policy that the user has set for this process, or else prefers the node
/// on which it runs.
pub fn place(segment: &Mapping) -> nix::Result<()> {
    let (mut mode, mut nodes): (c_int, [c_ulong; NODES / WORD]) = (0, [0; _]);
    // Both calls take one more than the number of bits.
    let bits = NODES + 1;
    // SAFETY: it writes the mode, and a mask of that size.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            &raw mut mode,
            nodes.as_mut_ptr(),
            bits,
            0usize,
            0usize,
        )
    })?;
    if mode == libc::MPOL_DEFAULT || mode == libc::MPOL_LOCAL {
        let mut node: c_uint = 0;
        // SAFETY: it writes only the node.
        Errno::result(unsafe { libc::syscall(libc::SYS_getcpu, 0usize, &raw mut node, 0usize) })?;
        let node = node as usize % NODES;
        (mode, nodes[node / WORD]) = (libc::MPOL_PREFERRED, 1 << (node % WORD));
    }
    let (start, len) = (segment.as_ptr(), segment.len());
    // SAFETY: it reads the mask, and changes no byte of the mapping.
    let bound = unsafe {
        libc::syscall(
            libc::SYS_mbind,
            start,
            len,
            mode as usize,
            nodes.as_ptr(),
            bits,
            0usize,
        )
    };
    Errno::result(bound).map(drop)
}
