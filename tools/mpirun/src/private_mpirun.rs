//! Runs `mpirun` for a process that wants to spawn but was started without it.
//!
//! It runs a job of one rank, the relay, which copies between that process (on standard input) and
//! its own PMI socket.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, FromRawFd};

use anyhow::{Context, Result};

use crate::resources::spawn_thread;

/// The only argument of the relay.
pub const RELAY_FLAG: &str = "--relay";

/// The command line that the private `mpirun` really runs.
pub fn arguments() -> Result<Vec<OsString>> {
    let own_file = std::env::current_exe().context("cannot find mpirun's own file")?;
    // The report is that of the process's own job.
    let options = ["-n", "1", "-H", "localhost:*", "--mca", "mpi_report", ""].map(OsString::from);
    Ok([&options[..], &[own_file.into(), RELAY_FLAG.into()]].concat())
}

/// Returns when the process closes its end.
pub fn relay() -> Result<()> {
    let fd = std::env::var("PMI_FD")
        .ok()
        .and_then(|fd| fd.parse::<u16>().ok());
    let fd = fd.context("--relay is for mpirun's own use")?;
    // SAFETY: the launcher opened this descriptor for us, and nothing else here uses it.
    let mut launcher = unsafe { File::from_raw_fd(fd.into()) };
    let mut process = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut replies, mut to_process) = (launcher.try_clone()?, process.try_clone()?);
    spawn_thread(move || _ = copy(&mut replies, &mut to_process))?;
    // However the process ended, the launcher knows whether it had finalised.
    let _ = copy(&mut process, &mut launcher);
    Ok(())
}

/// Hides the descriptors from `io::copy`, whose splicing would hold one socket's lock as it waits.
fn copy(from: &mut dyn io::Read, to: &mut dyn io::Write) -> io::Result<u64> {
    io::copy(from, to)
}
