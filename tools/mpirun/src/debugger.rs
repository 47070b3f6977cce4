//! Lets debuggers find the ranks, through the variables of MPIR in `mpir.c`.
//!
//! The table is always kept, since a debugger may attach at any time. One that has started `mpirun`
//! gets its breakpoint while all ranks wait in `MPI_Init`, and they go on when `mpirun` does.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CString, OsString, c_char, c_int};
use std::os::unix::ffi::OsStringExt;
use std::{fs, ptr};

use crate::protocol::{Pids, RankId, Report};

const SPAWNED: c_int = 1;
const ABORTING: c_int = 2;

#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: c_int,
}

unsafe extern "C" {
    static mut MPIR_proctable: *const Entry;
    static mut MPIR_proctable_size: c_int;
    static mut MPIR_being_debugged: c_int;
    static mut MPIR_debug_state: c_int;
    static mut MPIR_debug_abort_string: *const c_char;
    fn MPIR_Breakpoint();
}

/// A host's part of the table.
pub fn executables(ranks: impl Iterator<Item = (RankId, i32)>) -> Report {
    let mut groups = BTreeMap::<OsString, Pids>::new();
    for (rank, pid) in ranks {
        let executable = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        groups
            .entry(executable.into())
            .or_default()
            .push((rank, pid));
    }
    Report::Executables(groups.into_iter().collect())
}

/// The ranks of the first world. Only the root's main thread has one.
#[derive(Default)]
pub struct ProcessTable {
    entries: Vec<Entry>,
    filled: usize,
    /// Each text that an entry points to.
    names: HashMap<Vec<u8>, CString>,
    has_released: bool,
}

impl ProcessTable {
    /// Enters ranks of a world of `size`, or replaces what was known of them.
    pub fn add<'a>(
        &mut self,
        size: usize,
        groups: Vec<(OsString, Pids)>,
        host_of: impl Fn(RankId) -> &'a str,
    ) {
        let unknown = Entry {
            host_name: ptr::null(),
            executable_name: ptr::null(),
            pid: 0,
        };
        self.entries.resize(size.max(self.entries.len()), unknown);
        for (executable, ranks) in groups {
            let executable_name = self.keep(executable.into_vec());
            for (rank, pid) in ranks {
                let host_name = self.keep(host_of(rank).into());
                if let Some(entry) = self.entries.get_mut(rank.rank as usize) {
                    self.filled += usize::from(entry.host_name.is_null());
                    *entry = Entry {
                        host_name,
                        executable_name,
                        pid,
                    };
                }
            }
        }
        if self.filled == self.entries.len() {
            // SAFETY: no other thread uses these variables.
            unsafe {
                MPIR_proctable = self.entries.as_ptr();
                MPIR_proctable_size = self.filled as c_int;
                MPIR_debug_state = SPAWNED;
            }
        }
    }

    fn keep(&mut self, name: Vec<u8>) -> *const c_char {
        let text = |name: &Vec<u8>| CString::new(name.clone()).unwrap_or_default();
        self.names.entry(name).or_insert_with_key(text).as_ptr()
    }

    /// Call it before ranks are let out of a fence. The first is the one in `MPI_Init`.
    pub fn before_release(&mut self) {
        if !std::mem::replace(&mut self.has_released, true) {
            notify(SPAWNED);
        }
    }

    /// Call it before the ranks of a job that has failed are ended.
    pub fn before_abort(&mut self, reason: &str) {
        let reason = self.keep(reason.into());
        // SAFETY: as in `add`.
        unsafe { MPIR_debug_abort_string = reason };
        notify(ABORTING);
    }
}

impl Drop for ProcessTable {
    fn drop(&mut self) {
        // SAFETY: as in `add`.
        unsafe { (MPIR_proctable_size, MPIR_proctable) = (0, ptr::null()) };
    }
}

fn notify(state: c_int) {
    // SAFETY: as in `add`; a debugger writes only while the process is stopped.
    unsafe {
        if (&raw const MPIR_being_debugged).read_volatile() != 0 {
            MPIR_debug_state = state;
            MPIR_Breakpoint();
        }
    }
}
