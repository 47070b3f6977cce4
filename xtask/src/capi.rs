//! The C and Fortran libraries, and their headers.

use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::Result;
use trunkline_capi_gen::{Abi, Table, exports, fortran, header, objects};

use crate::build::{Artifacts, Build, run};
use crate::prefix::Prefix;

/// The package whose archive the libraries are linked from.
pub const PACKAGE: &str = "trunkline-capi";

const FORTRAN_SONAME: &str = "libmpifort.so.12";

/// Programs name these beside `libmpi.so.40`, mostly without calling them.
const OPEN_MPI_INTERNALS: [&str; 3] = [
    "libopen-pal.so.40",
    "libopen-pal.so.80",
    "libopen-rte.so.40",
];

/// The other names of each library: for the linker, and for binaries built on Debian.
const LINKS: [(&str, &[&str]); 3] = [
    ("libmpi.so.12", &["libmpi.so", "libmpich.so.12"]),
    ("libmpi_abi.so.1", &["libmpi_abi.so"]),
    (FORTRAN_SONAME, &["libmpifort.so", "libmpichfort.so.12"]),
];

/// Links the libraries, and writes their headers.
pub fn install(build: &Build, artifacts: &Artifacts, prefix: &Prefix) -> Result<()> {
    let workshop = Workshop {
        table: Table::load()?,
        sources: build.root.join("capi"),
        folder: build.target.join("capi").join(build.profile.name()),
        prefix,
    };
    fs::create_dir_all(&workshop.folder)?;
    let archive = artifacts.file("libtrunkline_capi.a")?;
    thread::scope(|scope| {
        let workshop = &workshop;
        let links = Abi::LIBRARIES.map(|abi| scope.spawn(move || workshop.install_c(abi, archive)));
        (links.into_iter())
            .try_for_each(|link| link.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })?;
    for soname in OPEN_MPI_INTERNALS {
        run(workshop
            .linker(compiler("CC", "cc"), soname)
            .args(["-xc", "/dev/null"]))?;
        workshop.install_library(soname)?;
    }
    if compiler("FC", "gfortran").arg("--version").output().is_ok() {
        workshop.install_fortran()
    } else {
        eprintln!("note: no Fortran interface is installed; it needs gfortran, or FC set to it");
        Ok(())
    }
}

/// Where generated sources are compiled.
struct Workshop<'a> {
    table: Table,
    sources: PathBuf,
    folder: PathBuf,
    prefix: &'a Prefix,
}

impl Workshop<'_> {
    fn install_c(&self, abi: Abi, archive: &Path) -> Result<()> {
        if Abi::WITH_HEADER.contains(&abi) {
            self.write(abi.header(), &header::generate(&self.table, abi))?;
            self.install("include", abi.header())?;
        }
        let [aliases, visibility] = ["ld", "map"].map(|extension| format!("{abi:?}.{extension}"));
        self.write(&aliases, &exports::aliases(&self.table, abi))?;
        self.write(&visibility, &exports::visibility(&self.table, abi))?;

        let mut link = self.linker(compiler("CC", "cc"), abi.soname());
        link.args(["-fPIC", "-I."]);
        if abi == Abi::Mpich {
            link.arg(self.sources.join("c/mpich.c"));
        }
        if abi == Abi::OpenMpi {
            self.write("objects.c", &objects::definitions(&self.table))?;
            link.arg("objects.c").arg(self.sources.join("c/open_mpi.c"));
        }
        link.arg(aliases).arg(archive);
        link.arg(format!("-Wl,--version-script={visibility},--gc-sections"));
        // Threads and exit handlers may outlive a `dlclose`.
        link.args([
            "-Wl,-z,nodelete",
            "-Wl,--strip-debug",
            "-pthread",
            "-ldl",
            "-lm",
        ]);
        run(&mut link)?;
        self.install_library(abi.soname())
    }

    fn install_fortran(&self) -> Result<()> {
        self.write("mpif.h", &fortran::include_file(&self.table))?;
        self.build_fortran_if_changed()?;
        for name in [
            "mpif.h",
            "mpi.mod",
            "mpi_f08.mod",
            "trunkline_mpi_types.mod",
        ] {
            self.install("include", name)?;
        }
        self.install_library(FORTRAN_SONAME)
    }

    /// Compiling takes seconds, and its inputs seldom change.
    fn build_fortran_if_changed(&self) -> Result<()> {
        let generated = [
            ("wrappers.c", fortran::wrappers(&self.table)),
            ("modules.f90", fortran::modules(&self.table)),
        ];
        let sources = self.sources.join("fortran");
        let mut files = Vec::new();
        for entry in fs::read_dir(&sources)? {
            files.push(entry?.path());
        }
        files.sort();
        let written: Vec<_> = files.iter().map(|file| fs::read(file).ok()).collect();
        let version = compiler("FC", "gfortran").arg("--version").output()?.stdout;
        let inputs = (&generated, written, version);
        let stamp = BuildHasherDefault::<DefaultHasher>::default()
            .hash_one(inputs)
            .to_string();
        if fs::read_to_string(self.folder.join("fortran.stamp")).is_ok_and(|old| old == stamp) {
            return Ok(());
        }

        for (name, text) in &generated {
            self.write(name, text)?;
        }
        let mut compile = compiler("FC", "gfortran");
        compile.args([
            "-c",
            "-O1",
            "-fPIC",
            "-ffree-line-length-none",
            "modules.f90",
            "-I",
        ]);
        run(compile.arg(&sources).current_dir(&self.folder))?;

        let mut link = self.linker(compiler("CC", "cc"), FORTRAN_SONAME);
        link.args(["-O1", "-fPIC", "-fno-plt", "-I.", "-I"])
            .arg(&sources);
        link.args([
            "wrappers.c",
            "modules.o",
            Abi::Mpich.soname(),
            "-Wl,-rpath,$ORIGIN",
        ]);
        files.retain(|file| file.extension().is_some_and(|extension| extension == "c"));
        run(link.args(files).arg("-ldl"))?;
        self.write("fortran.stamp", &stamp)
    }

    fn linker(&self, mut compiler: Command, soname: &str) -> Command {
        compiler
            .current_dir(&self.folder)
            .args(["-shared", "-Wl,-z,defs", "-o", soname]);
        compiler.arg(format!("-Wl,-soname,{soname}"));
        compiler
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.folder.join(name), text)?)
    }

    fn install(&self, destination: &str, name: &str) -> Result<()> {
        self.prefix
            .copy(&self.folder.join(name), format!("{destination}/{name}"))
    }

    fn install_library(&self, soname: &str) -> Result<()> {
        self.install("lib", soname)?;
        let links = LINKS.iter().filter(|(library, _)| *library == soname);
        for name in links.flat_map(|(_, names)| *names) {
            self.prefix.link(soname, format!("lib/{name}"))?;
        }
        Ok(())
    }
}

pub fn compiler(variable: &str, default: &str) -> Command {
    Command::new(env::var_os(variable).unwrap_or_else(|| OsString::from(default)))
}
