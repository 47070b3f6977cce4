//! What a PMPI tool that is written in C sees of Fortran's calls.

use std::path::{Path, PathBuf};
use std::process::Command;

use trunkline_tests::{Job, compile_with, have, prefix, program_source, run, scratch, suites};

const CALLS: &str = "init\nallreduce in place\nsend 12 bytes with tag 7\nop\nbarrier\nfinalize\n";
const F08: [&str; 2] = ["-DUSE=mpi_f08", "-DF08"];

fn tool(flags: &[&str]) -> PathBuf {
    let flags = [&["-shared", "-fPIC"], flags].concat();
    compile_with("mpicc", "debugging/tool.c", &flags)
}

fn traced(flags: &[&str]) -> PathBuf {
    compile_with("mpifort", "debugging/traced.F90", flags)
}

fn preloading(tool: &Path, program: &Path) -> Job {
    let variable = format!("LD_PRELOAD={}", tool.display());
    Job::foreign(program).ranks(1).options(["-x", &variable])
}

#[test]
fn a_c_tool_sees_each_call_of_each_interface_once() {
    if !have("gfortran") {
        return;
    }
    let tool = tool(&[]);
    for flags in [&[][..], &["-DUSE=mpi"], &F08] {
        preloading(&tool, &traced(flags)).assert_prints(CALLS);
    }
    let object = compile_with("mpicc", "debugging/tool.c", &["-c"]);
    let linked = traced(&[object.to_str().unwrap()]);
    Job::new(linked).ranks(1).assert_prints(CALLS);
}

#[test]
fn a_tool_that_wraps_both_languages_sees_a_call_once() {
    if have("gfortran") {
        let calls = CALLS.replace("barrier", "Fortran's barrier");
        preloading(&tool(&["-DFORTRAN"]), &traced(&[])).assert_prints(calls);
    }
}

#[test]
fn in_open_mpis_abi_a_tool_sees_only_what_it_wraps_in_fortran() {
    let Some(open_mpi) = suites::open_mpi().filter(|_| have("gfortran")) else {
        return;
    };
    let folder = scratch();
    let build = |compiler, source, flags: &[&str]| {
        let mut compiler = Command::new(compiler);
        compiler.current_dir(&folder).args(flags);
        compiler.arg("-I").arg(open_mpi.join("include"));
        compiler.arg(program_source("debugging").join(source));
        let libraries = ["libmpi_mpifh.so.40", "libmpi.so.40"];
        run(compiler.args(libraries.map(|it| prefix().join("lib").join(it)))).success();
    };
    build("cc", "tool.c", &["-shared", "-fPIC", "-DFORTRAN", "-otool"]);
    build("gfortran", "traced.F90", &["-otraced"]);
    let [tool, traced] = ["tool", "traced"].map(|it| folder.path().join(it));
    preloading(&tool, &traced).assert_prints("Fortran's barrier\n");
}
