//! The C and C++ libraries, and their headers.

use std::path::Path;
use std::thread;

use anyhow::Result;
use trunkline_capi_gen::{Abi, cxx, exports, header, objects};

use crate::build::{Artifacts, run};
use crate::build_dir::{BuildDir, join};

/// The package whose archive the libraries are linked from.
pub const PACKAGE: &str = "trunkline-capi";

/// Programs name these beside `libmpi.so.40`, mostly without calling them.
const OPEN_MPI_INTERNALS: [&str; 3] = [
    "libopen-pal.so.40",
    "libopen-pal.so.80",
    "libopen-rte.so.40",
];

/// The other names of a library: for the linker, and for binaries built on Debian.
fn other_names(abi: Abi) -> &'static [&'static str] {
    match abi {
        Abi::Mpich => &["libmpi.so", "libmpich.so.12"],
        Abi::Standard => &["libmpi_abi.so"],
        Abi::OpenMpi | Abi::OpenMpiFortran => &[],
    }
}

/// Links the libraries, and writes their headers.
pub fn install(build_dir: &BuildDir, artifacts: &Artifacts) -> Result<()> {
    let archive = artifacts.file("libtrunkline_capi.a")?;
    thread::scope(|scope| {
        let links =
            Abi::LIBRARIES.map(|abi| scope.spawn(move || build_dir.install_c(abi, archive)));
        links.into_iter().try_for_each(join)
    })?;
    for soname in OPEN_MPI_INTERNALS {
        run(build_dir.linker(soname).args(["-xc", "/dev/null"]))?;
        build_dir.install_library(soname, &[])?;
    }
    Ok(())
}

impl BuildDir<'_> {
    fn install_c(&self, abi: Abi, archive: &Path) -> Result<()> {
        if Abi::WITH_HEADER.contains(&abi) {
            self.write(abi.header(), &header::generate(self.table, abi))?;
            self.install("include", abi.header())?;
        }
        if abi == Abi::Mpich {
            self.write("mpi-ext.h", include_str!("../../capi/c/mpi-ext.h"))?;
            self.install("include", "mpi-ext.h")?;
        }
        let [aliases, visibility] = ["ld", "map"].map(|extension| format!("{abi:?}.{extension}"));
        self.write(&aliases, &exports::aliases(self.table, abi))?;
        self.write(&visibility, &exports::visibility(self.table, abi))?;

        let mut link = self.linker(abi.soname());
        link.args(["-fPIC", "-I."]);
        if abi == Abi::Mpich {
            link.arg(self.sources.join("c/mpich.c"));
        }
        if abi == Abi::OpenMpi {
            self.write("objects.c", &objects::definitions(self.table))?;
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
        self.install_library(abi.soname(), other_names(abi))?;
        cxx::soname(abi).map_or(Ok(()), |soname| self.install_cxx(abi, soname))
    }

    fn install_cxx(&self, abi: Abi, soname: &str) -> Result<()> {
        let sources = cxx::sources(self.table, abi)?;
        let [code, aliases, visibility] = ["c", "ld", "map"].map(|it| format!("{soname}.{it}"));
        self.write(&code, &sources.code)?;
        self.write(&aliases, &sources.aliases)?;
        self.write(&visibility, cxx::VISIBILITY)?;

        // The methods only pass arguments on, so optimising them would buy nothing for its time.
        let mut link = self.linker(soname);
        link.args(["-fPIC", "-fexceptions", "-I"]);
        link.arg(self.sources.join("cxx"));
        link.args([&code, &aliases, abi.soname(), "-Wl,-rpath,$ORIGIN"]);
        // The C library keeps our error handler, even after a `dlclose`.
        run(link.arg(format!("-Wl,--version-script={visibility},-z,nodelete")))?;
        let debians_name = (abi == Abi::Mpich).then_some("libmpichcxx.so.12");
        self.install_library(soname, debians_name.as_slice())
    }
}
