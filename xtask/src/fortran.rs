//! The Fortran libraries, which are C, and our own modules, which need gfortran.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use trunkline_capi_gen::Abi;
use trunkline_capi_gen::fortran::{Library, include_file, modules};

use crate::build::run;
use crate::build_dir::{BuildDir, compiler};

const MPICH_SONAME: &str = "libmpifort.so.12";
const OPEN_MPI_SONAME: &str = "libmpi_mpifh.so.40";

/// Open MPI's libraries for its two modules. Here they only bring in the one that has everything.
const OPEN_MPI_MODULES: [&str; 2] = ["libmpi_usempi_ignore_tkr.so.40", "libmpi_usempif08.so.40"];

const INCLUDES: [&str; 7] = [
    "mpif.h",
    "mpif-ext.h",
    "mpi.mod",
    "mpi_ext.mod",
    "mpi_f08.mod",
    "mpi_f08_ext.mod",
    "trunkline_mpi_types.mod",
];

/// What has been compiled, and waits for the C libraries to be linked.
pub struct Objects {
    /// The files for each ABI's linker.
    mpich: Vec<PathBuf>,
    open_mpi: Vec<PathBuf>,
    has_modules: bool,
}

/// Needs nothing that Cargo builds, and so can run beside it.
pub fn compile(build_dir: &BuildDir) -> Result<Objects> {
    let mut mpich = compile_library(build_dir, Abi::Mpich)?;
    let open_mpi = compile_library(build_dir, Abi::OpenMpi)?;
    let version = compiler("FC", "gfortran").arg("--version").output();
    if let Ok(version) = &version {
        mpich.push(compile_modules(build_dir, &version.stdout)?);
    }
    Ok(Objects {
        mpich,
        open_mpi,
        has_modules: version.is_ok(),
    })
}

pub fn install(build_dir: &BuildDir, objects: &Objects) -> Result<()> {
    let link = |soname: &str, inputs: &[PathBuf], needed: &str| {
        let mut link = build_dir.linker(soname);
        link.args(inputs).args(["-Wl,--no-as-needed", needed]);
        run(link.args(["-Wl,-rpath,$ORIGIN", "-ldl"]))
    };
    link(MPICH_SONAME, &objects.mpich, Abi::Mpich.soname())?;
    build_dir.install_library(MPICH_SONAME, &["libmpichfort.so.12"])?;
    link(OPEN_MPI_SONAME, &objects.open_mpi, Abi::OpenMpi.soname())?;
    build_dir.install_library(OPEN_MPI_SONAME, &[])?;
    for soname in OPEN_MPI_MODULES {
        link(soname, &[], OPEN_MPI_SONAME)?;
        build_dir.install_library(soname, &[])?;
    }

    if !objects.has_modules {
        eprintln!("note: Fortran programs will run, but compiling them needs gfortran, or FC");
        return Ok(());
    }
    build_dir.prefix.link(MPICH_SONAME, "lib/libmpifort.so")?;
    (INCLUDES.iter()).try_for_each(|name| build_dir.install("include", name))
}

fn compile_library(build_dir: &BuildDir, abi: Abi) -> Result<Vec<PathBuf>> {
    let library = Library::new(build_dir.table, abi);
    let name = format!("fortran-{abi:?}");
    let folder = build_dir.folder.join(&name);
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("mpi.h"), &library.header)?;
    fs::write(folder.join("wrappers.c"), &library.source)?;
    fs::write(folder.join("aliases.ld"), &library.aliases)?;

    let mut files = vec![
        "callbacks",
        "convert",
        "operations",
        "predefined",
        "sentinels",
    ];
    files.extend((abi == Abi::Mpich).then_some("sections"));
    let sources = build_dir.sources.join("fortran");
    let mut compile = compiler("CC", "cc");
    compile.current_dir(&folder);
    compile.args(["-c", "-O1", "-fPIC", "-fno-plt", "wrappers.c", "-I.", "-I"]);
    compile.arg(&sources);
    compile.args(files.iter().map(|file| sources.join(format!("{file}.c"))));
    run_if_changed(
        build_dir,
        &name,
        (&library.header, &library.source),
        compile,
    )?;

    let objects = (files.iter().chain(&["wrappers"])).map(|file| format!("{file}.o"));
    let inputs = objects.chain(["aliases.ld".to_owned()]);
    Ok(inputs.map(|file| folder.join(file)).collect())
}

fn compile_modules(build_dir: &BuildDir, version: &[u8]) -> Result<PathBuf> {
    let source = modules(build_dir.table);
    build_dir.write("mpif.h", &include_file(build_dir.table))?;
    let note = "! Programs for Open MPI include this. Trunkline's mpif.h has it all.\n";
    build_dir.write("mpif-ext.h", note)?;
    build_dir.write("modules.f90", &source)?;
    let mut compile = compiler("FC", "gfortran");
    compile.current_dir(&build_dir.folder);
    compile.args(["-c", "-O1", "-fPIC", "-ffree-line-length-none"]);
    compile.args(["modules.f90", "-I"]);
    compile.arg(build_dir.sources.join("fortran"));
    run_if_changed(build_dir, "modules", (source, version), compile)?;
    Ok(build_dir.folder.join("modules.o"))
}

/// Compiling takes seconds, and neither `generated` nor the hand-written files change often.
fn run_if_changed(
    build_dir: &BuildDir,
    name: &str,
    generated: impl Hash,
    mut command: Command,
) -> Result<()> {
    let mut written = Vec::new();
    for entry in fs::read_dir(build_dir.sources.join("fortran"))? {
        written.push(fs::read(entry?.path())?);
    }
    written.sort();
    let inputs = (generated, written, format!("{command:?}"));
    let stamp = BuildHasherDefault::<DefaultHasher>::default().hash_one(inputs);
    let file = build_dir.folder.join(format!("{name}.stamp"));
    if fs::read(&file).is_ok_and(|old| old == stamp.to_le_bytes()) {
        return Ok(());
    }
    run(&mut command)?;
    Ok(fs::write(file, stamp.to_le_bytes())?)
}
