//! The C bindings in both ABIs, and the three Fortran interfaces, in real jobs.

use std::path::Path;
use std::process::Command;

use trunkline_capi_gen::Abi;
use trunkline_tests::{Job, TRANSPORTS, compile_with, have, prefix, root, run, scratch, suites};

fn assert_passes(job: Job, ranks: usize) {
    let outcome = job.ranks(ranks).run();
    assert_eq!(outcome.success().stdout, "passed\n".repeat(ranks));
}

/// Runs a program that was compiled against MPICH's or Open MPI's headers, on each of our libraries.
fn passes_in_every_abi(name: &str) {
    let Some((mpich, open_mpi)) = suites::mpich().zip(suites::open_mpi()) else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join(name);
    for abi in Abi::LIBRARIES {
        let mut compiler = Command::new("cc");
        compiler.args((abi == Abi::Standard).then_some("-DMPI_ABI"));
        let headers = if abi == Abi::OpenMpi {
            &open_mpi
        } else {
            &mpich
        };
        compiler.arg("-I").arg(headers.join("include"));
        compiler.arg(root().join(format!("tests/programs/bindings/{name}.c")));
        compiler.arg(prefix().join("lib").join(abi.soname()));
        run(compiler.arg("-o").arg(&program)).success();
        for ranks in [1, 3] {
            assert_passes(Job::foreign(&program), ranks);
        }
    }
}

trunkline_tests::tests! {
    messages: passes_in_every_abi("messages");
    collectives: passes_in_every_abi("collectives");
    objects: passes_in_every_abi("objects");
    errors: passes_in_every_abi("errors");
    tools: passes_in_every_abi("tools");
    performance_variables: passes_in_every_abi("pvars");
}

#[test]
fn a_fatal_error_names_the_function_and_the_argument() {
    let job = Job::compiled("bindings/errors").args(["fatal"]);
    job.assert_fails(&["MPI_Send", "'count' is -3"]);
}

#[test]
fn profiling_and_extensions_work_with_our_own_headers() {
    for wrapper in ["mpicc", "mpicc_abi"] {
        let program = compile_with(wrapper, "bindings/profiled.c", &["-Wall", "-Werror"]);
        assert_passes(Job::new(program).mca("btl", "self,sm"), 2);
    }
}

#[test]
fn fortran() {
    if !have("gfortran") {
        return;
    }
    for source in [
        "include_file.f",
        "use_mpi.f90",
        "use_f08.f90",
        "mpi1.f90",
        "callbacks.f90",
    ] {
        let scratch = tempfile::NamedTempFile::new().unwrap();
        let job = Job::compiled(Path::new("bindings").join(source));
        assert_passes(job.args([scratch.path().to_str().unwrap()]), 3);
    }
}

#[test]
fn array_sections_work_in_every_kind_of_call() {
    if !have("gfortran") {
        return;
    }
    let program = compile_with("mpifort", "bindings/sections.f90", &["-O2"]);
    for transports in TRANSPORTS {
        let folder = scratch();
        let job = Job::new(&program).mca("btl", transports);
        assert_passes(job.current_dir(&folder), 2);
    }
}

#[test]
fn every_locally_loaded_module_has_the_sentinels() {
    if !have("gfortran") {
        return;
    }
    let module = |flags: &[&str]| {
        let flags = [&["-shared", "-fPIC"], flags].concat();
        compile_with("mpifort", "bindings/loaded.F90", &flags)
    };
    // Unlike the default linker, gold gives each module common blocks of its own.
    let mut modules = [
        module(&["-DUSE=mpi_f08"]),
        module(&["-Wl,-Bsymbolic"]),
        module(&["-DUSE=mpi", "-fuse-ld=gold"]),
        module(&["-fuse-ld=gold"]),
    ];
    let host = compile_with("mpicc", "bindings/load_modules.c", &["-ldl"]);
    for _ in 0..2 {
        assert_passes(Job::new(&host).args(&modules), 2);
        modules.reverse();
    }
}

#[test]
fn a_fortran_attribute_lasts_while_c_holds_its_address() {
    if have("gfortran") {
        let flags = ["-Wall", "-Werror", "-lmpifort"];
        let program = compile_with("mpicc", "bindings/mixed_attributes.c", &flags);
        assert_passes(Job::new(program), 1);
    }
}
