//! Works out from the environment which launcher started this process, if any.
//!
//! A rank's children inherit its variables but not its socket, just like a rank whose wrapper
//! closed the socket. The first are jobs of their own, while the second calls our launcher for
//! another socket, and must be refused under other launchers. So every rank keeps a marker open that
//! its descendants can find under `/proc`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::{env, fs};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::{Error, Result, processes};

/// Set by our launcher to the inode number of the socket in `PMI_FD`.
pub const SOCKET_VARIABLE: &str = "TRUNKLINE_PMI_SOCKET";

/// Set by our launcher to the abstract socket at which it takes calls from ranks that have lost
/// `PMI_FD`. It accepts one with a newline, after which the connection replaces that socket.
pub const ADDRESS_VARIABLE: &str = "TRUNKLINE_PMI_ADDRESS";

/// Set by our launcher to a descriptor that kills a process group when the launcher dies.
pub const LIFELINE_VARIABLE: &str = "TRUNKLINE_LIFELINE_FD";

/// Linux's `fcntl` command that chooses the signal for `O_ASYNC`; the libc crate lacks it.
pub const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;

/// Every variable that reveals a launcher. A nested launcher removes them for its own ranks.
pub const LAUNCHER_VARIABLES: &[&str] = &[
    SOCKET_VARIABLE,
    ADDRESS_VARIABLE,
    LIFELINE_VARIABLE,
    "PMI_FD",
    "PMI_PORT",
    "PMI_RANK",
    "PMI_SIZE",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
];

/// Variables in which launchers give the number of processes that they started.
const SIZE_VARIABLES: &[&str] = &[
    "PMI_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "MV2_COMM_WORLD_SIZE",
    "MPI_LOCALNRANKS",
    "PALS_LOCAL_SIZE",
    "JSM_NAMESPACE_SIZE",
    "FLUX_JOB_SIZE",
];

pub enum Launcher {
    None,
    Pmi { socket: UnixStream, ours: bool },
    Pmix,
}

/// A numeric environment variable.
pub fn number<T: std::str::FromStr>(name: &str) -> Option<T> {
    env::var(name).ok()?.trim().parse().ok()
}

/// Finds the launcher and takes this process's place as one of its ranks.
pub fn launcher() -> Result<Launcher> {
    let is_set = |name: &&str| env::var_os(name).is_some();
    if !LAUNCHER_VARIABLES.iter().chain(SIZE_VARIABLES).any(is_set) {
        return Ok(Launcher::None);
    }
    let fd = number::<RawFd>("PMI_FD");
    let inode = fd.and_then(socket_inode);
    let ours = inode.is_some() && inode == number(SOCKET_VARIABLE);
    let marker = marker_name();
    if !ours && an_ancestor_holds(&marker) {
        return Ok(Launcher::None);
    }
    let inherited = fd.filter(|_| inode.is_some());
    let is_pmix = is_set(&"PMIX_NAMESPACE");
    let called = match inherited {
        Some(fd) if leads_to_launcher(fd, ours) => None,
        _ if is_pmix && !ours => None,
        _ => call_launcher()?,
    };
    let launcher = match (called, inherited) {
        (Some(socket), _) => Launcher::Pmi { socket, ours: true },
        (None, Some(fd)) => {
            // SAFETY: the descriptor is an open socket that the launcher left for this library.
            let socket = unsafe { UnixStream::from_raw_fd(fd) };
            fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).map_err(std::io::Error::from)?;
            Launcher::Pmi { socket, ours }
        }
        _ if is_pmix => Launcher::Pmix,
        _ => return refuse_if_one_of_many(fd),
    };
    if matches!(launcher, Launcher::Pmi { ours: true, .. }) {
        take_lifeline();
    }
    if let Ok(marker) = memfd_create(marker.as_str(), MFdFlags::MFD_CLOEXEC) {
        // Children started after MPI_Finalize need it too.
        let _ = marker.into_raw_fd();
    }
    Ok(launcher)
}

/// Our launcher hangs up on a socket that an earlier program of this rank has replaced. Once a
/// wrapper has closed it, the number may be that of one of the program's own sockets.
fn leads_to_launcher(fd: RawFd, ours: bool) -> bool {
    // SAFETY: the caller has found the descriptor open, and it is only inspected.
    let socket = unsafe { BorrowedFd::borrow_raw(fd) };
    if ours {
        let mut hangup = [PollFd::new(socket, PollFlags::empty())];
        return poll(&mut hangup, PollTimeout::ZERO) != Ok(1);
    }
    let maker = getsockopt(&socket, PeerCredentials);
    maker.is_ok_and(|maker| ancestors().any(|pid| pid == maker.pid()))
}

/// `None` if our launcher is not there, or does not take this process for one of its ranks.
fn call_launcher() -> Result<Option<UnixStream>> {
    let Ok(name) = env::var(ADDRESS_VARIABLE) else {
        return Ok(None);
    };
    match SocketAddr::from_abstract_name(name).and_then(|it| UnixStream::connect_addr(&it)) {
        Ok(mut socket) => Ok(socket.read_exact(&mut [0]).ok().map(|()| socket)),
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => Err(error.into()),
        Err(_) => Ok(None),
    }
}

/// A wrapper such as `timeout` may have moved this rank out of the group that the lifeline kills.
fn take_lifeline() {
    let Some(fd) = number::<RawFd>(LIFELINE_VARIABLE) else {
        return;
    };
    // SAFETY: these calls take plain integers, and fail on a descriptor that is not open.
    unsafe {
        if libc::fcntl(fd, F_GETSIG) == libc::SIGKILL && libc::getpgrp() > 1 {
            libc::fcntl(fd, libc::F_SETOWN, -libc::getpgrp());
        }
    }
}

fn refuse_if_one_of_many(closed_fd: Option<RawFd>) -> Result<Launcher> {
    let several = |name: &&str| Some((name.to_string(), number::<u32>(name).filter(|&n| n > 1)?));
    let evidence = match SIZE_VARIABLES.iter().find_map(several) {
        Some((name, size)) => format!("{name}={size}"),
        None if env::var_os("PMI_PORT").is_some() => "PMI_PORT".to_owned(),
        None => return Ok(Launcher::None),
    };
    let cause = match closed_fd {
        Some(fd) => format!("the launcher's socket (PMI_FD={fd}) was closed, perhaps by a wrapper"),
        None => "its launcher offers neither a PMI-1 socket nor PMIx".to_owned(),
    };
    Err(Error::Unsupported(format!(
        "{evidence} says that this process is one of several, but {cause}"
    )))
}

fn socket_inode(fd: RawFd) -> Option<u64> {
    // SAFETY: F_GETFD only inspects the descriptor table, and fails on a bad number.
    if unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0 {
        return None;
    }
    // SAFETY: the descriptor is open, and `ManuallyDrop` leaves it so.
    let file = std::mem::ManuallyDrop::new(unsafe { fs::File::from_raw_fd(fd) });
    let metadata = file.metadata().ok()?;
    metadata.file_type().is_socket().then(|| metadata.ino())
}

/// Equal for two processes only if no other launcher stands between them.
fn marker_name() -> String {
    let mut hasher = DefaultHasher::new();
    let others = ["SLURM_STEP_ID", "HYDI_CONTROL_FD"];
    for name in LAUNCHER_VARIABLES.iter().chain(&others) {
        env::var_os(name).hash(&mut hasher);
    }
    format!("trunkline-rank-{:016x}", hasher.finish())
}

fn an_ancestor_holds(marker: &str) -> bool {
    let holds = |pid: i32| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter();
        descriptors
            .flatten()
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
            .any(|target| target.to_string_lossy().contains(marker))
    };
    ancestors().any(holds)
}

fn ancestors() -> impl Iterator<Item = i32> {
    processes::lineage(std::os::unix::process::parent_id() as i32)
}
