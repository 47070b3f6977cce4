//! Other MPI libraries and outside test suites, installed under `target/peers/` on first use.
//!
//! A folder named by `TRUNKLINE_PEERS` is searched first, for `openmpi/`, `mpich/` and `intel/`.
//! Each function returns a prefix, or `None` when the package manager is missing (see [`have`]).

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use crate::workspace::unless_current;
use crate::{have, lock, run_within, target};

const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(540);

/// Open MPI 5, from conda-forge.
pub fn open_mpi() -> Option<PathBuf> {
    conda("openmpi", &["openmpi=5", "ucx"])
}

/// MPICH 5, from conda-forge, with Hydra and the headers of both ABIs.
pub fn mpich() -> Option<PathBuf> {
    conda("mpich", &["mpich=5"])
}

/// Intel MPI, from PyPI, with the Intel MPI Benchmarks as `bin/IMB-*`.
pub fn intel() -> Option<PathBuf> {
    python("intel", &["impi-rt==2021.*", "impi-devel==2021.*"])
}

/// A conda environment called `name` that holds `packages`.
pub fn conda(name: &str, packages: &[&str]) -> Option<PathBuf> {
    install(name, "micromamba", packages, |folder| {
        create_conda(folder, packages)
    })
}

/// Makes a conda environment in `folder`.
pub fn create_conda(folder: &Path, packages: &[&str]) {
    let mut create = Command::new("micromamba");
    create.args(["create", "--yes", "--override-channels"]);
    create.args(["--channel", "conda-forge", "--prefix"]);
    download(create.arg(folder).args(packages));
}

/// Debian's `packages`, and those that they need and the machine lacks, unpacked as `name`.
/// Installing them would change which MPI the machine's `mpicc` and `libmpi.so` stand for.
pub fn debian(name: &str, packages: &[&str]) -> Option<PathBuf> {
    let install = ["install", "--download-only", "--reinstall", "--yes"];
    unpack_debian(name, &install, packages)
}

/// Debian's MPICH and Open MPI 4, unpacked to compile against. What they need to run is left out.
pub fn debian_mpis() -> Option<PathBuf> {
    let packages = [
        ["libmpich-dev", "libmpich12"],
        ["libopenmpi-dev", "libopenmpi3"],
    ];
    unpack_debian("debian-mpis", &["download"], packages.as_flattened())
}

/// Unpacks whatever `apt-get` fetches when it is given `command` and `packages`.
fn unpack_debian(name: &str, command: &[&str], packages: &[&str]) -> Option<PathBuf> {
    install(name, "apt-get", packages, |folder| {
        let archives = folder.join("archives");
        fs::create_dir_all(archives.join("partial")).expect("cannot make a folder");
        let mut apt = Command::new("apt-get");
        apt.args(["-oAPT::Install-Recommends=0", "-oDebug::NoLocking=1"]);
        apt.arg(format!("-oDir::Cache::archives={}", archives.display()));
        download(apt.current_dir(&archives).args(command).args(packages));
        let mut unpack = Command::new("find");
        unpack.arg(&archives).args(["-name", "*.deb", "-exec"]);
        download(unpack.args(["dpkg-deb", "-x", "{}"]).arg(folder).arg(";"));
        fs::remove_dir_all(archives).expect("cannot remove the packages");
    })
}

/// A Python virtual environment called `name` that holds `packages`.
pub fn python(name: &str, packages: &[&str]) -> Option<PathBuf> {
    install(name, "python3", packages, |folder| {
        download(Command::new("python3").args(["-m", "venv"]).arg(folder));
        download(
            Command::new(folder.join("bin/pip"))
                .arg("install")
                .args(packages),
        );
    })
}

/// The folder called `name`, which `fill` creates with `tool` unless it already holds `contents`.
pub fn install(
    name: &str,
    tool: &str,
    contents: &[&str],
    fill: impl FnOnce(&Path),
) -> Option<PathBuf> {
    let provided = env::var_os("TRUNKLINE_PEERS").map(|peers| Path::new(&peers).join(name));
    if let Some(folder) = provided.filter(|folder| folder.is_dir()) {
        return Some(folder);
    }
    if !have(tool) {
        return None;
    }
    let folder = target().join("peers").join(name);
    let _lock = lock(&format!("peer-{name}"));
    unless_current(&folder.join(".contents"), &contents.join(" "), || {
        eprintln!("Installing {} in {}", contents.join(" "), folder.display());
        if folder.exists() {
            fs::remove_dir_all(&folder).expect("cannot remove an unfinished installation");
        }
        fill(&folder);
    });
    Some(folder)
}

/// Runs a command that fetches something and must succeed.
pub fn download(command: &mut Command) {
    run_within(command, DOWNLOAD_DEADLINE).success();
}
