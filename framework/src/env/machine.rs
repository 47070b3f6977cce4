//! What a real process can find out about its host, from the kernel and its launcher's variables.

use super::environment::Host;
use std::ffi::{CStr, OsStr};
use std::hash::Hasher;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, mem};

pub(super) fn describe() -> Host {
    let name = trunkline_bootstrap::host_name();
    let local_ranks = [
        "MPI_LOCALRANKID",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "SLURM_LOCALID",
    ];
    Host {
        id: host_id(&name),
        name,
        prefix: prefix(),
        local_rank: local_ranks.into_iter().find_map(number),
        processors: number("TRUNKLINE_LOCAL_CPUS"),
        quota: processor_quota(),
    }
}

/// Equal for two processes exactly if they share a kernel, a host name and a network namespace.
fn host_id(host_name: &str) -> u64 {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let network = fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino());
    let mut hasher = rustc_hash::FxHasher::default();
    hasher.write(&boot);
    hasher.write(host_name.as_bytes());
    hasher.write_u64(network);
    hasher.finish()
}

/// The installation that holds this code: the parent of its `lib` or `bin`.
pub(super) fn prefix() -> Option<PathBuf> {
    let file = library_file().or_else(|| env::current_exe().ok())?;
    Some(fs::canonicalize(file).ok()?.parent()?.parent()?.to_owned())
}

/// The shared library that holds this code, if it is not part of the program.
fn library_file() -> Option<PathBuf> {
    // SAFETY: all-zero is a valid `Dl_info`, and on success its name is a C string of the loader's.
    let name = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let found = libc::dladdr(library_file as *const _, &mut info) != 0;
        (found && !info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname))?
    };
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    path.file_name()?
        .to_str()?
        .contains(".so")
        .then(|| path.to_owned())
}

fn number(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.parse().ok()
}

/// The tightest processor quota of this process's cgroups, in processors.
fn processor_quota() -> Option<f64> {
    quota_under(
        Path::new("/sys/fs/cgroup"),
        &fs::read_to_string("/proc/self/cgroup").ok()?,
    )
}

fn quota_under(mounts: &Path, membership: &str) -> Option<f64> {
    let read = |folder: &Path, name| fs::read_to_string(folder.join(name)).ok();
    let mut quotas = Vec::new();
    for (controllers, group) in cpu_groups(membership) {
        let unified = controllers.is_empty();
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = mounts.join(controllers).join(group);
            let limit = if unified {
                read(&folder, "cpu.max")
            } else {
                read(&folder, "cpu.cfs_quota_us")
                    .and_then(|quota| Some(quota + " " + &read(&folder, "cpu.cfs_period_us")?))
            };
            quotas.extend(limit.as_deref().and_then(ratio));
        }
    }
    quotas.into_iter().reduce(f64::min)
}

/// The controllers and the name of each cgroup that may have a processor quota.
fn cpu_groups(membership: &str) -> impl Iterator<Item = (&str, &str)> {
    let groups = (membership.lines()).filter_map(|line| line.split_once(':')?.1.split_once(':'));
    groups.filter(|(names, _)| names.is_empty() || names.split(',').any(|name| name == "cpu"))
}

/// Reads "quota period"; "max" and -1 mean that there is no quota.
fn ratio(text: &str) -> Option<f64> {
    let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
    Some(numbers.next()?? as f64 / numbers.next()?? as f64)
}

/// Takes `text` as what the kernel says about cgroups.
#[cfg(fuzzing)]
pub fn fuzz_cgroup_files(text: &str) {
    ratio(text);
    let _ = cpu_groups(text).count();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_quota_of_either_cgroup_version_counts() {
        let mounts = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let file = mounts.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        };
        write("job/cpu.max", "150000 100000\n");
        write("job/step/cpu.max", "max 100000\n");
        write("cpu,cpuacct/old/cpu.cfs_quota_us", "50000\n");
        write("cpu,cpuacct/old/cpu.cfs_period_us", "100000\n");
        write("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
        write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");

        assert_eq!(quota_under(mounts.path(), "0::/job/step\n"), Some(1.5));
        assert_eq!(
            quota_under(mounts.path(), "3:cpu,cpuacct:/old\n0::/job\n"),
            Some(0.5)
        );
        assert_eq!(
            quota_under(mounts.path(), "3:cpu,cpuacct:/\n2:memory:/job\n"),
            None
        );
    }
}
