//! `cargo xtask install`: what goes where in a prefix.

use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::Result;
use trunkline_capi_gen::Table;

use crate::build::{Artifacts, Build, Package, Target, run};
use crate::build_dir::{BuildDir, join};
use crate::prefix::Prefix;
use crate::{capi, fortran, redirect};

/// The programs for `bin/`, each with the other names that it answers to.
const PROGRAMS: [(&str, &[&str]); 3] = [
    ("mpirun", &["mpiexec", "trunkline-run"]),
    (
        "mpicc",
        &[
            "mpicxx",
            "mpic++",
            "mpifort",
            "mpif90",
            "mpif77",
            "mpicc_abi",
        ],
    ),
    ("trunkline-info", &["ompi_info"]),
];

/// The pkg-config modules, with the libraries that each links.
const PKG_CONFIG: [(&str, &str); 5] = [
    ("trunkline", "-lmpi"),
    ("mpi", "-lmpi"),
    ("mpi-c", "-lmpi"),
    ("mpi-cxx", "-lmpi"),
    ("mpi-fort", "-lmpifort -lmpi"),
];

/// Builds everything and installs it under `root`.
pub fn install(build: &Build, root: &Path) -> Result<()> {
    let prefix = Prefix::new(root)?;
    let programs = targets_under(build, "tools", |target| {
        target.is("bin") && PROGRAMS.iter().any(|(name, _)| *name == target.name)
    });
    let plugins = targets_under(build, "plugins", |target| {
        target.is("cdylib") && target.name.starts_with("mca_")
    });
    // In a run of its own, the C library would get other features and so build everything again.
    let packages: Vec<_> = (programs.iter().chain(&plugins))
        .map(|(package, _)| package.name.as_str())
        .chain([capi::PACKAGE])
        .collect();
    let table = Table::load()?;
    let build_dir = BuildDir::new(build, &table, &prefix)?;
    let (artifacts, fortran_objects) = thread::scope(|scope| {
        let objects = scope.spawn(|| fortran::compile(&build_dir));
        anyhow::Ok((build.packages(&packages)?, join(objects)?))
    })?;

    install_programs(&artifacts, &prefix)?;
    for (_, Target { name, .. }) in plugins {
        let library = artifacts.file(&format!("lib{name}.so"))?;
        prefix.copy(library, format!("lib/trunkline/{name}.so"))?;
    }
    let header = "include/trunkline/plugin.h";
    prefix.copy(&build.root.join("plugin-sdk").join(header), header)?;
    redirect::install(build, &prefix)?;
    capi::install(&build_dir, &artifacts)?;
    fortran::install(&build_dir, &fortran_objects)?;
    install_pkg_config(&prefix)?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        prefix.copy(
            &build.root.join(licence),
            format!("share/doc/trunkline/{licence}"),
        )?;
    }
    Ok(())
}

fn install_programs(artifacts: &Artifacts, prefix: &Prefix) -> Result<()> {
    for (name, other_names) in PROGRAMS {
        prefix.copy(artifacts.file(name)?, format!("bin/{name}"))?;
        install_manual(prefix, name)?;
        for other in other_names {
            prefix.link(name, format!("bin/{other}"))?;
            install_manual(prefix, other)?;
        }
    }
    Ok(())
}

/// Each program writes its own man page and completions.
fn install_manual(prefix: &Prefix, program: &str) -> Result<()> {
    run(Command::new(prefix.join("bin").join(program))
        .arg("--write-manual")
        .arg(prefix.join("share")))
}

fn targets_under<'a>(
    build: &'a Build,
    folder: &str,
    wanted: impl Fn(&Target) -> bool,
) -> Vec<(&'a Package, &'a Target)> {
    (build.packages.iter())
        .filter(|package| package.manifest_path.starts_with(build.root.join(folder)))
        .flat_map(|package| package.targets.iter().map(move |target| (package, target)))
        .filter(|(_, target)| wanted(target))
        .collect()
}

fn install_pkg_config(prefix: &Prefix) -> Result<()> {
    for (module, libraries) in PKG_CONFIG {
        let needs_fortran = libraries.contains("mpifort");
        if needs_fortran && !prefix.join("lib/libmpifort.so").exists() {
            continue;
        }
        let text = format!(
            "prefix=${{pcfiledir}}/../..\n\
             libdir=${{prefix}}/lib\n\
             includedir=${{prefix}}/include\n\
             \n\
             Name: {module}\n\
             Description: The Trunkline MPI runtime\n\
             Version: {version}\n\
             Cflags: -I${{includedir}}\n\
             Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} {libraries}\n",
            version = env!("CARGO_PKG_VERSION"),
        );
        prefix.write(format!("lib/pkgconfig/{module}.pc"), text)?;
    }
    Ok(())
}
