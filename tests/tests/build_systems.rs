//! CMake, Meson and pkg-config find a prefix, for C, C++ and Fortran.

use std::env;
use std::path::Path;
use std::process::Command;

use trunkline_tests::{Job, copy_prefix, have, prefix, program_source, run, scratch, tool};

/// A command for a user who has put `prefix`'s `bin/` on the path, and done nothing else.
fn with_path(prefix: &Path, program: &str) -> Command {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [prefix.join("bin")]
        .into_iter()
        .chain(env::split_paths(&path));
    let mut command = Command::new(program);
    command.env("PATH", env::join_paths(folders).unwrap());
    command.current_dir(program_source("project"));
    command
}

fn run_programs(prefix: &Path, folder: &Path) {
    for program in ["in_c", "in_cpp", "in_fortran"] {
        Job::under(prefix, folder.join(program))
            .run()
            .quiet_success();
    }
}

#[test]
fn cmake_finds_a_prefix_with_a_space_in_its_name() {
    if !["cmake", "ninja", "c++", "gfortran"].into_iter().all(have) {
        return;
    }
    let folder = scratch();
    let (prefix, build) = (folder.path().join("my mpi"), folder.path().join("build"));
    copy_prefix(&prefix);
    run(with_path(&prefix, "cmake")
        .args(["-G", "Ninja", "-B"])
        .arg(&build))
    .success();
    run(with_path(&prefix, "cmake").arg("--build").arg(&build)).success();
    run_programs(&prefix, &build);
}

#[test]
fn meson_finds_the_prefix() {
    if !["meson", "ninja", "c++", "gfortran"].into_iter().all(have) {
        return;
    }
    let build = scratch();
    run(with_path(prefix(), "meson").arg("setup").arg(build.path())).success();
    run(with_path(prefix(), "ninja").arg("-C").arg(build.path())).success();
    run_programs(prefix(), build.path());
}

#[test]
fn pkg_config_finds_the_prefix() {
    if !["pkg-config", "c++", "gfortran"].into_iter().all(have) {
        return;
    }
    let build = scratch();
    let script = r#"
        cc ../hello.c -o "$0/in_c" $(pkg-config --cflags --libs mpi-c)
        c++ sum.cpp -o "$0/in_cpp" $(pkg-config --cflags --libs mpi-cxx)
        gfortran sum.f90 -o "$0/in_fortran" $(pkg-config --cflags --libs mpi-fort)"#;
    let mut shell = with_path(prefix(), "sh");
    shell.env("PKG_CONFIG_PATH", prefix().join("lib/pkgconfig"));
    run(shell.args(["-ec", script]).arg(build.path())).quiet_success();
    run_programs(prefix(), build.path());
}

#[test]
fn wrappers_answer_probes_and_refuse_unknown_ones() {
    let answer = |arguments: &[&str]| run(tool("mpicc").args(arguments)).quiet_success().stdout;
    assert!(answer(&["--showme:link"]).ends_with(" -lmpi\n"));
    assert_eq!(
        answer(&["-showme:compile"]),
        answer(&["-show-compile-info"])
    );
    assert!(!answer(&["-show", "-c", "a.c"]).contains("-lmpi"));
    assert!(answer(&["-cc=ccache gcc", "-show"]).starts_with("ccache gcc -I"));
    run(tool("mpicc").arg("-v")).success();
    run(tool("mpicc").arg("-showme:everything")).failure(&["-showme:everything"]);
    run(tool("mpicc").env("OMPI_CC", "no-such-cc").arg("a.c")).failure(&["no-such-cc"]);
}
