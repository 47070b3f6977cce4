//! Packaged applications, on inputs so small that communication matters.
//!
//! One binary runs on every library that has its ABI. It times its own main loop, so that the
//! libraries' start-up, where Trunkline is far ahead, does not count.

use std::env::join_paths;
use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result};
use trunkline_tests::{root, suites};

use crate::library::{Abi, Library, Vendor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Application {
    pub label: &'static str,
    pub abi: Abi,
    /// A conda environment: its name, then its packages.
    environment: &'static [&'static str],
    /// The program, and its arguments up to the input.
    command: &'static [&'static str],
    input: &'static str,
}

const FOR_OPEN_MPI: &[&str] = &[
    "bench-openmpi",
    "openmpi=5",
    "lammps=*=cpu*mpi_openmpi*",
    "petsc4py",
];
const FOR_MPICH: &[&str] = &["bench-mpich", "mpich", "petsc4py", "pymeep=*=mpi_mpich*"];
const LAMMPS: Application = Application {
    label: "LAMMPS, built for Open MPI",
    abi: Abi::OpenMpi,
    environment: FOR_OPEN_MPI,
    command: &["lmp", "-log", "none", "-in"],
    input: "melt.lmp",
};
const PETSC: Application = Application {
    label: "PETSc, built for Open MPI",
    command: &["python3"],
    input: "timed_poisson.py",
    ..LAMMPS
};
const PETSC_FOR_MPICH: Application = Application {
    label: "PETSc, built for MPICH",
    abi: Abi::Mpich,
    environment: FOR_MPICH,
    ..PETSC
};

pub const APPLICATIONS: [Application; 4] = [
    LAMMPS,
    PETSC,
    PETSC_FOR_MPICH,
    Application {
        label: "Meep, built for MPICH",
        input: "timed_pulse.py",
        ..PETSC_FOR_MPICH
    },
];

impl Application {
    /// Completes a command of `library`'s launcher. The application is installed if need be.
    pub fn add_to(self, launcher: &mut Command, library: &Library) -> Result<()> {
        let folder = suites::conda(self.environment[0], &self.environment[1..])
            .with_context(|| format!("cannot install {}", self.label))?;
        launcher.envs([("OMP_NUM_THREADS", "1"), ("OPENBLAS_NUM_THREADS", "1")]);
        // The binary's RPATH leads to the MPI beside it. Only Trunkline's launcher sees to that.
        if library.vendor != Vendor::Trunkline {
            let files = self.abi.sonames().iter();
            let mut preload = OsString::from("LD_PRELOAD=");
            preload.push(join_paths(
                files.map(|it| library.prefix.join("lib").join(it)),
            )?);
            launcher.arg("env").arg(preload);
        }
        launcher.arg(folder.join("bin").join(self.command[0]));
        launcher.args(&self.command[1..]);
        launcher.arg(root().join("tests/bench/applications").join(self.input));
        Ok(())
    }
}
