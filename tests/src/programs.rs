//! Compiling test programs with the prefix's wrappers.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::workspace::{last_change, unless_current};
use crate::{lock, prefix, root, run, target, tool};

const C_FLAGS: [&str; 5] = ["-O1", "-Wall", "-Werror", "-pthread", "-lm"];

/// The path of a file that is named relative to `tests/programs/`.
pub fn program_source(name: impl AsRef<Path>) -> PathBuf {
    root().join("tests/programs").join(name)
}

/// Compiles a C file with the `mpicc` of another `prefix`, into a program beside that prefix.
#[track_caller]
pub fn compile_under(prefix: &Path, source: &str) -> PathBuf {
    let source = program_source(source);
    let program = prefix.with_file_name(source.file_stem().expect("a source file has a name"));
    let mut mpicc = Command::new(prefix.join("bin/mpicc"));
    run(mpicc.arg(source).arg("-o").arg(&program)).quiet_success();
    program
}

/// Compiles a C, C++ or Fortran file, named relative to `tests/programs/`, and returns the program.
/// A name with no extension is C.
#[track_caller]
pub fn compile(source: impl AsRef<Path>) -> PathBuf {
    let source = source.as_ref();
    match source.extension().and_then(|extension| extension.to_str()) {
        None => compile(source.with_extension("c")),
        Some("c") => compile_with("mpicc", source, &C_FLAGS),
        Some("cc" | "cpp") => compile_with("mpicxx", source, &C_FLAGS),
        Some(_) => compile_with("mpifort", source, &[]),
    }
}

/// Like [`compile`], with the given wrapper and only the given flags.
#[track_caller]
pub fn compile_with(wrapper: &str, source: impl AsRef<Path>, flags: &[&str]) -> PathBuf {
    let source = program_source(source);
    let name = source.file_stem().expect("a source file has a name");
    let variant = (prefix(), wrapper, &source, flags);
    let variant = BuildHasherDefault::<DefaultHasher>::default().hash_one(variant);
    let variant = format!("{}-{variant:016x}", name.display());
    let folder = target().join("programs").join(&variant);
    let program = folder.join(name);

    let _lock = lock(&variant);
    // Programs include headers from other folders than their own.
    let inputs = [program_source(""), prefix().join("include")];
    let inputs = format!("{:?}", inputs.map(|input| last_change(&input, &[])));
    unless_current(&folder.join(".sources"), &inputs, || {
        fs::create_dir_all(&folder).expect("cannot make target/programs");
        // Fortran compilers write module files to the working directory.
        let mut compiler = tool(wrapper);
        compiler.current_dir(&folder).arg(&source);
        run(compiler.arg("-o").arg(&program).args(flags)).success();
    });
    program
}
