//! Tells which resource limit has refused a thread, a process, a descriptor or memory. Pass the
//! error of such a call through [`describe`] before the user sees it.

use std::io;

use memmap2::MmapOptions;
use nix::sys::resource::{Resource, getrlimit};

/// Room for a thread's stack and for what it allocates first.
const SPARE_ADDRESS_SPACE: usize = 3 << 20;

/// The error, followed by the limit and the remedy if a limit has caused it.
///
/// `EAGAIN` is taken to come from making a thread or a process.
pub fn describe(error: &io::Error) -> String {
    match remedy(error) {
        Some(remedy) => format!("{error}; {remedy}"),
        None => error.to_string(),
    }
}

/// The limit that has caused `error`, if any has, and how to raise it.
pub fn remedy(error: &io::Error) -> Option<String> {
    match error.raw_os_error()? {
        // The C library gives this code too when it cannot map a thread's stack.
        libc::EAGAIN if check_address_space().is_err() => address_space(),
        libc::EAGAIN => Some(processes()),
        libc::ENOMEM => address_space(),
        libc::EMFILE => soft(Resource::RLIMIT_NOFILE).map(|limit| {
            format!("the limit of {limit} open files is used up; raise it (ulimit -n)")
        }),
        libc::ENFILE => Some("the host has too many open files; raise fs.file-max".into()),
        _ => None,
    }
}

/// Fails if `ulimit -v` is about to refuse an allocation, which would abort the process.
pub fn check_address_space() -> io::Result<()> {
    soft(Resource::RLIMIT_AS).map_or(Ok(()), |_| {
        let mut spare = MmapOptions::new();
        spare.len(SPARE_ADDRESS_SPACE).map_anon().map(drop)
    })
}

fn soft(resource: Resource) -> Option<u64> {
    let (limit, _) = getrlimit(resource).ok()?;
    (limit != libc::RLIM_INFINITY).then_some(limit)
}

fn processes() -> String {
    match soft(Resource::RLIMIT_NPROC) {
        Some(limit) => format!(
            "the user may have {limit} processes and threads; raise that (ulimit -u), or the \
             cgroup's pids.max"
        ),
        None => "ulimit -u sets no limit, so raise the cgroup's pids.max".into(),
    }
}

fn address_space() -> Option<String> {
    let kibibytes = soft(Resource::RLIMIT_AS)? >> 10;
    Some(format!(
        "the address space is used up: ulimit -v is {kibibytes} KiB; raise it"
    ))
}
