//! Collects dead children at each SIGCHLD, and at the job's end kills whatever ranks have left
//! behind.

use std::collections::HashMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use trunkline_bootstrap::{SOCKET_VARIABLE, processes};

use crate::protocol::ExitCause;

/// Keeps the descendants of ranks below this process even when their parents die.
pub fn adopt_orphans() {
    // Without it, lifelines still catch those that stay in their rank's process group.
    let _ = nix::sys::prctl::set_child_subreaper(true);
}

/// A child that has ended, if any.
pub fn reap() -> Option<(Pid, ExitCause)> {
    let mut raw = 0;
    // SAFETY: `raw` is writable. (nix's wrapper loses deaths by real-time signals.)
    let pid = unsafe { libc::waitpid(-1, &mut raw, libc::WNOHANG) };
    let status = ExitStatus::from_raw(raw);
    if pid > 0 && status.stopped_signal().is_some() {
        // Its stack is being read.
        return reap();
    }
    let exit = match status.signal() {
        Some(signal) => ExitCause::Signalled(signal),
        None => ExitCause::Exited(status.code().unwrap_or_default() as u8),
    };
    (pid > 0).then(|| (Pid::from_raw(pid), exit))
}

/// Kills the descendants of ranks. Those of ssh, such as a shared connection, are spared.
pub fn kill_stragglers() {
    let any = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    let deadline = Instant::now() + Duration::from_millis(300);
    while waitid(Id::All, any).is_ok() && Instant::now() < deadline {
        let stragglers: Vec<i32> = descendants()
            .into_iter()
            .filter(|&pid| variable_of(pid, SOCKET_VARIABLE).is_some())
            .collect();
        if stragglers.is_empty() {
            return;
        }
        for pid in stragglers {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The value that a variable had when the process began its program.
pub(super) fn variable_of(pid: i32, name: &str) -> Option<String> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let mut variables = environment.split(|&byte| byte == 0);
    let value = variables.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

/// The processes or descriptors that a folder of `/proc` lists.
pub(super) fn numbers_in(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

fn descendants() -> Vec<i32> {
    let mut children = HashMap::<i32, Vec<i32>>::new();
    for pid in numbers_in("/proc") {
        if let Some(parent) = processes::parent(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&Pid::this().as_raw()).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}
