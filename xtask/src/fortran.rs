//! The Fortran libraries, which are C, and our own modules, which need gfortran.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use trunkline_capi_gen::Abi;
use trunkline_capi_gen::fortran::{Library, include_file, modules};

use crate::build::run;
use crate::workshop::{Workshop, compiler};

const MPICH_SONAME: &str = "libmpifort.so.12";
const OPEN_MPI_SONAME: &str = "libmpi_mpifh.so.40";

/// Open MPI's libraries for its two modules. Here they only bring in the one that has everything.
const OPEN_MPI_MODULES: [&str; 2] = ["libmpi_usempi_ignore_tkr.so.40", "libmpi_usempif08.so.40"];

const INCLUDES: [&str; 4] = [
    "mpif.h",
    "mpi.mod",
    "mpi_f08.mod",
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
pub fn compile(workshop: &Workshop) -> Result<Objects> {
    let mut mpich = compile_library(workshop, Abi::Mpich)?;
    let open_mpi = compile_library(workshop, Abi::OpenMpi)?;
    let version = compiler("FC", "gfortran").arg("--version").output();
    if let Ok(version) = &version {
        mpich.push(compile_modules(workshop, &version.stdout)?);
    }
    Ok(Objects {
        mpich,
        open_mpi,
        has_modules: version.is_ok(),
    })
}

pub fn install(workshop: &Workshop, objects: &Objects) -> Result<()> {
    let link = |soname: &str, inputs: &[PathBuf], needed: &str| {
        let mut link = workshop.linker(soname);
        link.args(inputs).args(["-Wl,--no-as-needed", needed]);
        run(link.args(["-Wl,-rpath,$ORIGIN", "-ldl"]))
    };
    link(MPICH_SONAME, &objects.mpich, Abi::Mpich.soname())?;
    workshop.install_library(MPICH_SONAME, &["libmpichfort.so.12"])?;
    link(OPEN_MPI_SONAME, &objects.open_mpi, Abi::OpenMpi.soname())?;
    workshop.install_library(OPEN_MPI_SONAME, &[])?;
    for soname in OPEN_MPI_MODULES {
        link(soname, &[], OPEN_MPI_SONAME)?;
        workshop.install_library(soname, &[])?;
    }

    if !objects.has_modules {
        eprintln!("note: Fortran programs will run, but compiling them needs gfortran, or FC");
        return Ok(());
    }
    workshop.prefix.link(MPICH_SONAME, "lib/libmpifort.so")?;
    (INCLUDES.iter()).try_for_each(|name| workshop.install("include", name))
}

fn compile_library(workshop: &Workshop, abi: Abi) -> Result<Vec<PathBuf>> {
    let library = Library::new(workshop.table, abi);
    let name = format!("fortran-{abi:?}");
    let folder = workshop.folder.join(&name);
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
    let sources = workshop.sources.join("fortran");
    let mut compile = compiler("CC", "cc");
    compile.current_dir(&folder);
    compile.args(["-c", "-O1", "-fPIC", "-fno-plt", "wrappers.c", "-I.", "-I"]);
    compile.arg(&sources);
    compile.args(files.iter().map(|file| sources.join(format!("{file}.c"))));
    run_if_changed(workshop, &name, (&library.header, &library.source), compile)?;

    let objects = (files.iter().chain(&["wrappers"])).map(|file| format!("{file}.o"));
    let inputs = objects.chain(["aliases.ld".to_owned()]);
    Ok(inputs.map(|file| folder.join(file)).collect())
}

fn compile_modules(workshop: &Workshop, version: &[u8]) -> Result<PathBuf> {
    let source = modules(workshop.table);
    workshop.write("mpif.h", &include_file(workshop.table))?;
    workshop.write("modules.f90", &source)?;
    let mut compile = compiler("FC", "gfortran");
    compile.current_dir(&workshop.folder);
    compile.args(["-c", "-O1", "-fPIC", "-ffree-line-length-none"]);
    compile.args(["modules.f90", "-I"]);
    compile.arg(workshop.sources.join("fortran"));
    run_if_changed(workshop, "modules", (source, version), compile)?;
    Ok(workshop.folder.join("modules.o"))
}

/// Compiling takes seconds, and neither `generated` nor the hand-written files change often.
fn run_if_changed(
    workshop: &Workshop,
    name: &str,
    generated: impl Hash,
    mut command: Command,
) -> Result<()> {
    let mut written = Vec::new();
    for entry in fs::read_dir(workshop.sources.join("fortran"))? {
        written.push(fs::read(entry?.path())?);
    }
    written.sort();
    let inputs = (generated, written, format!("{command:?}"));
    let stamp = BuildHasherDefault::<DefaultHasher>::default().hash_one(inputs);
    let file = workshop.folder.join(format!("{name}.stamp"));
    if fs::read(&file).is_ok_and(|old| old == stamp.to_le_bytes()) {
        return Ok(());
    }
    run(&mut command)?;
    Ok(fs::write(file, stamp.to_le_bytes())?)
}
