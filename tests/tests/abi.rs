//! Our headers and libraries agree with MPICH's headers, in both ABIs.

use std::fs;
use std::path::Path;
use std::process::Command;

use trunkline_capi_gen::{Abi, Table};
use trunkline_tests::{prefix, run, suites, symbols};

const VERSIONS: [&str; 2] = ["MPI_VERSION", "MPI_SUBVERSION"];

/// A C compiler that finds `mpi.h` for `abi` under `prefix`.
fn compiler(prefix: &Path, abi: Abi) -> Command {
    let mut compiler = Command::new("cc");
    compiler.arg("-I").arg(prefix.join("include"));
    compiler.args((abi == Abi::Standard).then_some("-DMPI_ABI"));
    compiler
}

/// Compiles and runs the statements `body`, and returns what they print.
fn evaluate(prefix: &Path, abi: Abi, body: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let source = format!(
        "#include <stddef.h>\n#include <stdio.h>\n#include <mpi.h>\nint main(void) {{\n{body}}}\n"
    );
    fs::write(folder.path().join("main.c"), source).unwrap();
    run(compiler(prefix, abi).arg("main.c").current_dir(&folder)).success();
    let mut program = Command::new(folder.path().join("a.out"));
    run(&mut program).success().stdout
}

/// `mpi.h` after preprocessing.
fn declarations(prefix: &Path, abi: Abi) -> String {
    let header = prefix.join("include/mpi.h");
    let outcome = run(compiler(prefix, abi).args(["-E", "-P"]).arg(header));
    outcome.success().stdout
}

#[test]
fn every_constant_and_layout_is_mpichs() {
    let Some(mpich) = suites::mpich() else { return };
    let table = Table::load().unwrap();
    for abi in Abi::WITH_HEADER {
        let constants = table.sections.iter().flat_map(|section| &section.constants);
        let mut expressions: Vec<_> = constants
            .filter(|constant| constant.value(abi).is_some())
            .map(|constant| constant.name.clone())
            // The version of the standard that a library implements is no part of this ABI.
            .filter(|name| abi == Abi::Standard || !VERSIONS.contains(&name.as_str()))
            // MPICH has no such attribute.
            .filter(|name| name != "MPIX_FT")
            .collect();
        assert!(expressions.len() > 300);
        let types = [
            "Status",
            "Aint",
            "Count",
            "Offset",
            "Comm",
            "File",
            "Request",
            "T_cb_safety",
        ];
        expressions.extend(types.map(|name| format!("sizeof(MPI_{name})")));
        expressions.extend(
            ["SOURCE", "TAG", "ERROR"].map(|name| format!("offsetof(MPI_Status, MPI_{name})")),
        );
        let print = |each| format!("printf(\"{each} = %ld\\n\", (long)({each}));\n");
        let body: String = expressions.iter().map(print).collect();

        let (ours, theirs) = (evaluate(prefix(), abi, &body), evaluate(&mpich, abi, &body));
        assert_eq!(ours.lines().count(), expressions.len());
        for (ours, theirs) in ours.lines().zip(theirs.lines()) {
            assert_eq!(ours, theirs, "in {abi:?}");
        }
    }
}

#[test]
fn every_prototype_is_compatible_with_mpichs() {
    let Some(mpich) = suites::mpich() else { return };
    for abi in Abi::WITH_HEADER {
        let ours = declarations(prefix(), abi);
        let prototypes = ours.lines().filter(|line| {
            let Some((start, _)) = line.split_once('(') else {
                return false;
            };
            // MPICH makes the conversions of Fortran handles macros.
            line.ends_with(");")
                && start.contains(" PMPI_")
                && !start.ends_with("2f")
                && !start.ends_with("2c")
        });
        let prototypes: Vec<_> = prototypes.collect();
        assert!(prototypes.len() > 600);
        // C refuses a second declaration whose type differs.
        evaluate(&mpich, abi, &(prototypes.join("\n") + "\n"));
    }
}

#[test]
fn the_libraries_export_every_function_that_mpich_declares_and_nothing_private() {
    let Some(mpich) = suites::mpich() else { return };
    for abi in Abi::WITH_HEADER {
        let library = prefix().join("lib").join(abi.soname());
        let exported = symbols(&library);
        let private: Vec<_> = exported
            .keys()
            .filter(|name| !name.trim_start_matches('P').starts_with("MPI"))
            .collect();
        assert!(private.is_empty(), "{abi:?} exports {private:?}");

        let theirs = declarations(&mpich, abi);
        let words = theirs.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let functions: Vec<_> = words.filter(|word| word.starts_with("PMPI_")).collect();
        assert!(functions.len() > 600);
        let names = functions.iter().flat_map(|name| [name, &name[1..]]);
        let missing: Vec<_> = names.filter(|name| !exported.contains_key(*name)).collect();
        assert!(missing.is_empty(), "{abi:?} lacks {missing:?}");
    }
}
