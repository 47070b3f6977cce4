//! The reasons for which a process can have no cache.

use std::io;

/// Why no monitor is allowed. Its text names the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// The system call and the device were both refused.
    #[error(
        "userfaultfd is refused ({0}); allow that system call in the container's seccomp profile, \
         or give access to /dev/userfaultfd"
    )]
    Refused(io::Error),
    /// The kernel lacks what the text says.
    #[error("this kernel {0}; use Linux 5.19 or later, built with userfaultfd's write protection")]
    Kernel(&'static str),
    /// The program runs under Valgrind.
    #[error("Valgrind does not support userfaultfd; run without it to cache registrations")]
    Valgrind,
    /// The process is a copy of one that had a cache.
    #[error("this process was forked from one with a cache; start it with exec")]
    Forked,
    /// The process's mappings cannot be listed.
    #[error("cannot read /proc/self/maps ({0}); mount /proc")]
    NoMaps(io::Error),
    /// A thread, a descriptor or memory was not to be had.
    #[error("cannot start the memory monitor ({0}); check ulimit -u, -n and -v")]
    Resources(#[from] io::Error),
}
