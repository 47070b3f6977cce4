//! Lets the job's other ranks copy from this process where Yama restricts that.
//!
//! Yama admits one declared process and its descendants. All ranks of a host descend from their
//! launcher, which is this process's parent only if there is no wrapper in between.

use std::os::unix::ffi::OsStrExt;
use std::{env, fs};

/// Launchers give these to a rank, so its wrappers have them and the launcher does not.
const RANK_VARIABLES: [&str; 3] = ["PMI_RANK", "PMI_FD", "PMIX_RANK"];

pub fn declare_launcher() {
    let own = RANK_VARIABLES.into_iter().filter_map(|name| {
        let value = env::var_os(name)?;
        Some([name.as_bytes(), b"=", value.as_bytes()].concat())
    });
    let own: Vec<Vec<u8>> = own.collect();
    let is_wrapper = |pid: u32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let has = |wanted: &Vec<u8>| environment.split(|&byte| byte == 0).any(|it| it == wanted);
        !own.is_empty() && own.iter().all(has)
    };
    let mut launcher = std::os::unix::process::parent_id();
    while is_wrapper(launcher)
        && let Some(parent) = parent_of(launcher)
    {
        launcher = parent;
    }
    // SAFETY: the call takes no pointer. Without Yama it fails, and is not needed.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(launcher), 0, 0, 0) };
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    field.trim().parse().ok().filter(|&parent| parent > 0)
}
