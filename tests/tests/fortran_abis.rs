//! Fortran programs that were compiled with Open MPI's or MPICH's modules run on our libraries.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trunkline_tests::{
    Job, compile_with, have, prefix, program_source, run, scratch, suites, symbols,
};

const OPEN_MPI: [&str; 3] = [
    "libmpi_usempif08.so.40",
    "libmpi_usempi_ignore_tkr.so.40",
    "libmpi_mpifh.so.40",
];

/// Debian's modules, unlike conda-forge's, are sure to suit this machine's gfortran.
fn debian() -> Option<PathBuf> {
    let root = suites::debian_mpis().filter(|_| have("gfortran"))?;
    let triplet = run(Command::new("cc").arg("-print-multiarch")).success();
    Some(root.join("usr/lib").join(triplet.stdout.trim()))
}

/// The folder of the modules of `mpi`.
fn modules(libraries: &Path, mpi: &str) -> PathBuf {
    let mut versions = fs::read_dir(libraries.join("fortran")).unwrap();
    versions.next().unwrap().unwrap().path().join(mpi)
}

#[track_caller]
fn assert_passes(job: Job, folder: &Path) {
    let job = job.args(["data"]).current_dir(folder);
    job.assert_prints("passed\n".repeat(2));
}

/// Runs the programs, of which every other one is position-independent.
fn run_each(sources: &[&str], includes: &[PathBuf], libraries: &[PathBuf]) {
    for (source, flags) in sources
        .iter()
        .zip([["-fno-pie", "-no-pie"], ["-fPIE", "-pie"]].iter().cycle())
    {
        let folder = scratch();
        let mut compiler = Command::new("gfortran");
        compiler.current_dir(&folder).args(flags);
        compiler.arg(program_source("bindings").join(source));
        for include in includes {
            compiler.arg("-I").arg(include);
        }
        run(compiler.args(libraries).arg("-Wl,--allow-shlib-undefined")).success();
        assert_passes(Job::foreign(folder.path().join("a.out")), folder.path());
    }
}

#[test]
fn programs_built_for_open_mpi() {
    let Some(folder) = debian() else { return };
    let includes = [modules(&folder, "openmpi"), folder.join("openmpi/include")];
    let libraries: Vec<_> = (OPEN_MPI.iter().chain(&["libmpi.so.40"]))
        .map(|name| folder.join(name))
        .collect();
    let sources = [
        "portable_f08.f90",
        "portable_f08.f90",
        "include_file.f",
        "use_mpi.f90",
        "mpi1.f90",
    ];
    run_each(&sources, &includes, &libraries);
}

#[test]
fn programs_built_with_mpichs_mpi_f08() {
    let Some(folder) = debian() else { return };
    let libraries = ["libmpichfort.so.12", "libmpich.so.12"].map(|name| folder.join(name));
    let sources = ["portable_f08.f90", "portable_f08.f90", "use_f08.f90"];
    run_each(&sources, &[modules(&folder, "mpich")], &libraries);
}

#[test]
fn calls_in_the_manner_of_intels_compilers() {
    let flags = ["-l:libmpifort.so.12"];
    let job = Job::new(compile_with("mpicc", "bindings/intel_fortran.c", &flags));
    job.ranks(2).assert_prints("passed\n".repeat(2));
}

#[test]
fn the_same_program_runs_with_our_own_module() {
    if have("gfortran") {
        let job = Job::new(compile_with("mpifort", "bindings/portable_f08.f90", &[]));
        let folder = scratch();
        assert_passes(job, folder.path());
    }
}

/// Whether compiling a standard program can give a reference to `symbol`.
fn is_for_programs(symbol: &&String) -> bool {
    const OWN: [&str; 11] = [
        "mpix",
        "stream",
        "_c_interface",
        "c2f",
        "f2c",
        "f082c",
        "_toint",
        "assign",
        "assgn",
        "mpirinitc",
        // A misspelling in Open MPI 5.0.
        "ineighbor_alltoallv_init",
    ];
    let is_fortran = symbol.ends_with('_') && !symbol.contains('.') || symbol.contains("_MOD_");
    let is_mpi = symbol.to_lowercase().contains("mpi") && !symbol.contains("I_MPI");
    is_fortran && is_mpi && !OWN.iter().any(|it| symbol.to_lowercase().contains(it))
}

#[test]
fn the_libraries_have_every_procedure_and_constant_of_the_newest_releases() {
    let peers = suites::open_mpi().zip(suites::mpich()).zip(suites::intel());
    let Some(((open_mpi, mpich), intel)) = peers else {
        return;
    };
    let one = ["libmpifort.so.12"];
    for (peer, libraries) in [(open_mpi, &OPEN_MPI[..]), (mpich, &one), (intel, &one)] {
        let [theirs, ours]: [BTreeSet<String>; 2] = [&peer, prefix()].map(|prefix| {
            let files = libraries.iter().map(|name| prefix.join("lib").join(name));
            files.flat_map(|it| symbols(&it).into_keys()).collect()
        });
        let missing: Vec<_> = theirs.difference(&ours).filter(is_for_programs).collect();
        assert!(theirs.len() > 3000 && missing.is_empty(), "{missing:?}");
    }
}
