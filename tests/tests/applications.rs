//! Packaged applications give the same result on Trunkline as on the MPI that they were built for.
//!
//! The ignored tests download gigabytes. `cargo xtask suites` runs them.

use std::env::consts::ARCH;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use trunkline_tests::{Job, root, run, run_within, scratch, suites};

const DEADLINE: Duration = Duration::from_secs(300);

/// Installed packages: the variables that they need, and the launcher of their own MPI.
struct Packages {
    variables: Vec<(&'static str, OsString)>,
    launcher: PathBuf,
}

impl Packages {
    fn new(bin: &Path, launcher: PathBuf) -> Self {
        let mut path = bin.as_os_str().to_owned();
        path.extend([":".into(), env::var_os("PATH").unwrap_or_default()]);
        let threads = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"].map(|name| (name, "1".into()));
        let mut variables = vec![("PATH", path)];
        variables.extend(threads);
        Self {
            variables,
            launcher,
        }
    }

    fn with(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    /// A command that loads the packages' own MPI.
    fn command(&self, program: &Path, folder: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(folder).env_remove("LD_LIBRARY_PATH");
        command.envs(self.variables.iter().cloned()).envs([
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("OMPI_MCA_btl", "^tcp,openib,ofi,uct"),
            ("OMPI_MCA_pml", "ob1"),
            ("UCX_TLS", "self,sm"),
            // With allocated windows, MPICH 4.0 gives NWChem wrong numbers.
            ("ARMCI_USE_WIN_ALLOCATE", "0"),
        ]);
        command
    }
}

fn conda(name: &str, packages: &[&str]) -> Option<Packages> {
    let folder = suites::conda(name, packages)?;
    let packages = Packages::new(&folder.join("bin"), folder.join("bin/mpirun"));
    Some(packages.with(
        "NWCHEM_BASIS_LIBRARY",
        folder.join("share/nwchem/libraries/"),
    ))
}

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

/// Small enough for every run of the tests.
fn conda_h5py(mpi: &str) -> Option<Packages> {
    let h5py = format!("h5py=*=mpi_{mpi}*");
    conda(&format!("apps-h5py-{mpi}"), &[mpi, &h5py])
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

/// A run on two ranks, in a copy of `tests/programs/applications`.
struct Case {
    /// A shell command that makes the input.
    prepare: &'static str,
    command: &'static str,
    /// A shell command that prints the result. The job's standard output is in `stdout`.
    result: &'static str,
    /// The relative difference that another order of summing may cause.
    tolerance: f64,
}

impl Case {
    const fn new(command: &'static str) -> Self {
        Self {
            prepare: "",
            command,
            result: "grep ^result stdout",
            tolerance: 1e-8,
        }
    }

    fn numbers(&self, packages: &Packages, job: impl FnOnce(&Path) -> String) -> Vec<f64> {
        let folder = scratch();
        let mut copy = Command::new("cp");
        copy.arg("-RT");
        run(copy
            .arg(root().join("tests/programs/applications"))
            .arg(folder.path()))
        .success();
        let shell = |script| {
            let mut sh = packages.command("sh".as_ref(), folder.path());
            run_within(sh.args(["-ec", script]), DEADLINE).success()
        };
        shell(self.prepare);
        fs::write(folder.path().join("stdout"), job(folder.path())).unwrap();
        let result = shell(self.result).stdout;
        let words = result.split([' ', '\n', '=']);
        words.filter_map(|word| word.parse().ok()).collect()
    }

    fn check(&self, packages: Option<Packages>) {
        let Some(packages) = packages else { return };
        let words: Vec<_> = self.command.split(' ').collect();
        let theirs = self.numbers(&packages, |folder| {
            let mut mpirun = packages.command(&packages.launcher, folder);
            mpirun
                .args(["-host", "localhost:2", "-n", "2"])
                .args(&words);
            run_within(&mut mpirun, DEADLINE).success().stdout
        });
        let ours = self.numbers(&packages, |folder| {
            let job = Job::new(words[0]).args(&words[1..]).current_dir(folder);
            let job = (packages.variables.iter()).fold(job, |job, (name, it)| job.env(name, it));
            let job = job.env("TRUNKLINE_MCA_bml_base_explain", "1");
            let outcome = job.deadline(DEADLINE).run().success();
            // Only Trunkline's library explains its routes.
            let routes = "ranks 0-1 to every other rank:";
            assert!(outcome.stderr.contains(routes), "{outcome}");
            assert!(!outcome.stderr.contains("not on Trunkline"), "{outcome}");
            outcome.stdout
        });
        println!("{ours:?} on Trunkline, {theirs:?} on its own MPI");
        assert!(!ours.is_empty() && ours.len() == theirs.len());
        for (ours, theirs) in ours.iter().zip(theirs) {
            assert!((ours - theirs).abs() <= self.tolerance * theirs.abs());
        }
    }
}

const LAMMPS: Case = Case::new("lmp -in melt.lmp");
const H5PY: Case = Case::new("python3 files.py h5py");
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

macro_rules! cases {
    ($($(#[$attribute:meta])* $name:ident: $case:expr, $packages:expr;)*) => {
        $(#[test] $(#[$attribute])* fn $name() { $case.check($packages) })*
    };
}

const OPEN_MPI: &str = "mpirun.openmpi";

cases! {
    conda_mpich_h5py: H5PY, conda_h5py("mpich");
    conda_open_mpi_h5py: H5PY, conda_h5py("openmpi");
    #[ignore] conda_open_mpi_petsc: PETSC, conda_for_open_mpi();
    #[ignore] conda_open_mpi_espresso: ESPRESSO, conda_for_open_mpi();
    #[ignore] conda_open_mpi_nwchem: NWCHEM, conda_for_open_mpi();
    #[ignore] conda_mpich_netcdf: NETCDF, conda_for_mpich();
    #[ignore] conda_mpich_petsc: PETSC, conda_for_mpich();
    #[ignore] conda_mpich_meep: MEEP, conda_for_mpich();
    #[ignore] debian_open_mpi_lammps: LAMMPS, debian(OPEN_MPI);
    #[ignore] debian_open_mpi_gromacs: GROMACS, debian(OPEN_MPI);
    #[ignore] debian_open_mpi_espresso: ESPRESSO, debian(OPEN_MPI);
    #[ignore] debian_open_mpi_hpcc: HPCC, debian(OPEN_MPI);
    #[ignore] debian_open_mpi_h5py: SYSTEM_H5PY, debian(OPEN_MPI);
    #[ignore] debian_mpich_nwchem: MPICH_NWCHEM, debian("mpirun.mpich");
}
