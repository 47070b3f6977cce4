//! `libmpi.so.40` agrees with Open MPI's headers and library, and runs what was built with them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trunkline_capi_gen::{Abi, Table, objects};
use trunkline_tests::{Job, compile, prefix, program_source, run, scratch, suites, symbols};

/// Builds a C file in `folder` against Open MPI's own header and library.
fn build(open_mpi: &Path, source: &Path, flags: &[&str], folder: &Path) -> PathBuf {
    let (program, libraries) = (folder.join("program"), open_mpi.join("lib"));
    let mut cc = Command::new("cc");
    cc.arg("-I").arg(open_mpi.join("include")).args(flags);
    cc.arg(source).arg(libraries.join(Abi::OpenMpi.soname()));
    cc.arg("-Xlinker").arg("-rpath-link").arg("-Xlinker");
    run(cc.arg(libraries).arg("-o").arg(&program)).success();
    program
}

#[test]
fn every_constant_is_open_mpis() {
    let Some(open_mpi) = suites::open_mpi() else {
        return;
    };
    let (table, folder) = (Table::load().unwrap(), scratch());
    let read = |name| fs::read_to_string(open_mpi.join("include").join(name)).unwrap();
    let fortran = read("mpif-handles.h") + &read("mpif-io-handles.h");
    let mut checks = Vec::new();
    for constant in table.sections.iter().flat_map(|section| &section.constants) {
        let (name, Some(value)) = (&constant.name, constant.value(Abi::OpenMpi)) else {
            continue;
        };
        match &constant.object {
            _ if !constant.is_open_mpis => {}
            Some(object) => {
                assert!(fortran.contains(&format!("({name}={value})")), "{name}");
                checks.push(format!("CHECK((void *){name} == (void *)&{object});\n"));
            }
            None => checks.push(format!("CHECK((long){name} == {value});\n")),
        }
    }
    assert!(checks.len() > 300);
    let header = program_source("bindings/check.h");
    let text = format!(
        "#include {header:?}\nint main(void) {{\n{}}}\n",
        checks.concat()
    );
    let source = folder.path().join("constants.c");
    fs::write(&source, text).unwrap();
    let with_removed = ["-DOMPI_OMIT_MPI1_COMPAT_DECLS=0"];
    let program = build(&open_mpi, &source, &with_removed, folder.path());
    Job::foreign(program).ranks(1).run().quiet_success();
}

#[test]
fn the_library_has_open_mpis_functions_and_its_objects_at_their_size() {
    let Some(open_mpi) = suites::open_mpi() else {
        return;
    };
    let library = Path::new("lib").join(Abi::OpenMpi.soname());
    let [ours, theirs] = [prefix(), &open_mpi].map(|it| symbols(&it.join(&library)));
    let is_function = |name: &&String| {
        let is_c = name.chars().any(|letter| letter.is_ascii_lowercase());
        name.trim_start_matches('P').starts_with("MPI_") && is_c || name.starts_with("OMPI_C_")
    };
    let functions: Vec<_> = theirs.keys().filter(is_function).collect();
    assert!(functions.len() > 900);
    let missing: Vec<_> = (functions.iter().filter(|name| !ours.contains_key(**name))).collect();
    assert!(missing.is_empty(), "libmpi.so.40 lacks {missing:?}");

    for object in objects::all(&Table::load().unwrap()) {
        let size = theirs
            .get(object.symbol)
            .unwrap_or(&ours[object.symbol])
            .size;
        assert_eq!(ours[object.symbol].size, size, "{}", object.symbol);
    }
}

#[test]
fn handles_work_whether_or_not_the_program_has_copied_their_objects() {
    let Some(open_mpi) = suites::open_mpi() else {
        return;
    };
    let source = program_source("bindings/open_mpi.c");
    for flags in [
        ["-fno-pie", "-no-pie"],
        ["-fPIE", "-pie"],
        ["-fPIC", "-pie"],
    ] {
        let folder = scratch();
        let job = Job::foreign(build(&open_mpi, &source, &flags, folder.path()));
        job.ranks(2).assert_prints("passed\n".repeat(2));
    }
}

#[test]
fn ranks_of_one_job_use_different_abis() {
    let Some(open_mpi) = suites::open_mpi() else {
        return;
    };
    for name in ["messages", "collectives"] {
        let (source, folder) = (format!("bindings/{name}.c"), scratch());
        let path = program_source(&source);
        let job = Job::foreign(build(&open_mpi, &path, &[], folder.path())).ranks(2);
        job.args([":", "-n", "1"])
            .args([compile(source)])
            .assert_prints("passed\n".repeat(3));
    }
}
