//! Starts a private `mpirun` at the first spawn of a process that our `mpirun` did not start.
//!
//! It runs a world of one rank that only relays between it and this process, which so
//! counts as that rank: if either side fails, the other learns of it as in any job.

use std::ffi::{CStr, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::pmi::Client;
use crate::{Error, Result, limits};

/// The only argument of a private `mpirun`. Its standard input is the socket to this process.
pub const PRIVATE_MPIRUN_FLAG: &str = "--serve-process";

pub fn start() -> Result<Client> {
    let mpirun = find_mpirun();
    let failed = |cause: String| {
        Error::Refused(format!(
            "spawning needs Trunkline's mpirun, but {mpirun:?} {cause}; put it first on PATH"
        ))
    };
    let (ours, theirs) = UnixStream::pair()?;
    let started = Command::new(&mpirun)
        .arg(PRIVATE_MPIRUN_FLAG)
        .env_remove("MPIEXEC_TIMEOUT")
        .stdin(OwnedFd::from(theirs))
        .spawn();
    // It is not waited for, since the worlds that it runs may outlive this one.
    drop(started.map_err(|error| match limits::remedy(&error) {
        Some(remedy) => Error::Refused(format!("cannot start mpirun to spawn: {error}; {remedy}")),
        None => failed(format!("cannot be run: {error}")),
    })?);
    let (client, _) = Client::connect(ours, true).map_err(|_| match mpirun.is_absolute() {
        true => Error::Refused(format!(
            "{mpirun:?} could not spawn; its own message says why"
        )),
        false => failed("did not answer".into()),
    })?;
    Ok(client)
}

/// In the prefix that holds this code, or else on `PATH`.
pub fn find_mpirun() -> PathBuf {
    let own_file = own_file().and_then(|file| file.canonicalize().ok());
    let installed = own_file.and_then(|file| Some(file.parent()?.parent()?.join("bin/mpirun")));
    installed
        .filter(|file| file.is_file())
        .unwrap_or_else(|| "mpirun".into())
}

fn own_file() -> Option<&'static Path> {
    // SAFETY: all zeros is a valid `Dl_info`. The name lives as long as this code is loaded.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(own_file as *const _, &mut info) != 0;
        (found && !info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Some(Path::new(OsStr::from_bytes(name.to_bytes())))
}
