//! Runs an application on its own MPI and on Trunkline, and compares the results.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use trunkline_tests::{Job, program_source, run, run_within, scratch, suites};

const DEADLINE: Duration = Duration::from_secs(300);

/// Installed packages: the variables that they need, and the launcher of their own MPI.
pub struct Packages {
    variables: Vec<(&'static str, OsString)>,
    launcher: PathBuf,
}

impl Packages {
    pub fn new(bin: &Path, launcher: PathBuf) -> Self {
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

    pub fn with(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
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

pub fn conda(name: &str, packages: &[&str]) -> Option<Packages> {
    let folder = suites::conda(name, packages)?;
    let packages = Packages::new(&folder.join("bin"), folder.join("bin/mpirun"));
    Some(packages.with(
        "NWCHEM_BASIS_LIBRARY",
        folder.join("share/nwchem/libraries/"),
    ))
}

/// A run on two ranks, in a copy of `tests/programs/applications`.
pub struct Case {
    /// A shell command that makes the input.
    pub prepare: &'static str,
    pub command: &'static str,
    /// A shell command that prints the result. The job's standard output is in `stdout`.
    pub result: &'static str,
    /// The relative difference that another order of summing may cause.
    pub tolerance: f64,
}

impl Case {
    pub const fn new(command: &'static str) -> Self {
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
        run(copy.arg(program_source("applications")).arg(folder.path())).success();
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

    pub fn check(&self, packages: Option<Packages>) {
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
            outcome.assert_stderr_has(&[routes]);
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
