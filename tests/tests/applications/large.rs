//! The applications that take gigabytes to download. Only `cargo xtask suites` runs them.

mod comparison;

use std::env::{self, consts::ARCH};

use comparison::{Case, Packages, conda};
use trunkline_tests::suites;

fn conda_for_mpich() -> Option<Packages> {
    let packages = [
        "mpich",
        "netcdf4=*=mpi_mpich*",
        "petsc4py",
        "pymeep=*=mpi_mpich*",
    ];
    conda("apps-mpich", &packages)
}

fn conda_for_open_mpi() -> Option<Packages> {
    conda("apps-openmpi", &["openmpi", "nwchem", "petsc4py", "qe"])
}

/// `launcher` is `mpirun.openmpi` or `mpirun.mpich`.
fn debian(launcher: &str) -> Option<Packages> {
    let packages = [
        "gromacs",
        "hpcc",
        "lammps",
        "mpich",
        "nwchem-mpich",
        "openmpi-bin",
        "python3-h5py-mpi",
        "quantum-espresso",
    ];
    let usr = suites::debian("apps-debian", &packages)?.join("usr");
    let lib = usr.join(format!("lib/{ARCH}-linux-gnu"));
    let folders = ["", "blas", "lapack"].map(|folder| lib.join(folder));
    let mut packages = Packages::new(&usr.join("bin"), launcher.into())
        .with("LD_LIBRARY_PATH", env::join_paths(folders).unwrap())
        .with("PYTHONPATH", usr.join("lib/python3/dist-packages"))
        .with("NWCHEM_BASIS_LIBRARY", usr.join("share/nwchem/libraries/"));
    // What the machine has installed is not unpacked.
    if lib.join("openmpi").exists() {
        packages = packages
            .with("OPAL_PREFIX", &usr)
            .with("OPAL_LIBDIR", lib.join("openmpi/lib"));
    }
    Some(packages)
}

const LAMMPS: Case = Case::new("lmp -in melt.lmp");
const SYSTEM_H5PY: Case = Case::new("/usr/bin/python3 files.py h5py");
const NETCDF: Case = Case::new("python3 files.py netCDF4");
const PETSC: Case = Case::new("python3 poisson.py");
const MEEP: Case = Case::new("python3 pulse.py");
const GROMACS: Case = Case {
    prepare: "gmx genconf -f argon.gro -nbox 10 -o box.gro
              gmx grompp -f argon.mdp -c box.gro -p argon.top",
    result: "grep -A1 'Potential.*Kinetic' md.log",
    tolerance: 1e-4,
    ..Case::new("gmx_mpi mdrun -dlb no")
};
const ESPRESSO: Case = Case {
    prepare: "ld1.x <hydrogen.ld1",
    result: "grep -e '^!' -e 'Number of MPI processes' -e 'running on' stdout",
    ..Case::new("pw.x -in hydrogen.pw")
};
const NWCHEM: Case = Case {
    result: "grep -e 'Total SCF energy' -e nproc stdout",
    ..Case::new("nwchem water.nw")
};
const MPICH_NWCHEM: Case = Case {
    command: "nwchem.mpich water.nw",
    ..NWCHEM
};
const HPCC: Case = Case {
    result: "grep -E '^(Success|CommWorldProcs|HPL_[AXB]norm.|.*_Errors)=' hpccoutf.txt",
    ..Case::new("hpcc")
};

const OPEN_MPI: &str = "mpirun.openmpi";

trunkline_tests::tests! {
    conda_open_mpi_petsc: PETSC.check(conda_for_open_mpi());
    conda_open_mpi_espresso: ESPRESSO.check(conda_for_open_mpi());
    conda_open_mpi_nwchem: NWCHEM.check(conda_for_open_mpi());
    conda_mpich_netcdf: NETCDF.check(conda_for_mpich());
    conda_mpich_petsc: PETSC.check(conda_for_mpich());
    conda_mpich_meep: MEEP.check(conda_for_mpich());
    debian_open_mpi_lammps: LAMMPS.check(debian(OPEN_MPI));
    debian_open_mpi_gromacs: GROMACS.check(debian(OPEN_MPI));
    debian_open_mpi_espresso: ESPRESSO.check(debian(OPEN_MPI));
    debian_open_mpi_hpcc: HPCC.check(debian(OPEN_MPI));
    debian_open_mpi_h5py: SYSTEM_H5PY.check(debian(OPEN_MPI));
    debian_mpich_nwchem: MPICH_NWCHEM.check(debian("mpirun.mpich"));
}
