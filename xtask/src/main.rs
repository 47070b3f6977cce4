//! The project's build tasks, run as `cargo xtask`.

#![forbid(unsafe_code)]

mod build;
mod build_dir;
mod capi;
mod cycles;
mod dist;
mod fortran;
mod install;
mod prefix;
mod redirect;
mod test;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use crate::build::{Build, Profile, cargo};

/// Builds, installs, tests and measures Trunkline.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build everything and install it in a prefix, which may be moved afterwards
    Install {
        /// Where to put bin/, include/ and lib/
        #[arg(long, value_name = "DIR")]
        prefix: PathBuf,
        /// Build without optimisation and with assertions
        #[arg(long)]
        dev: bool,
    },
    /// Make a tarball that works wherever it is unpacked
    Dist {
        /// Pack this installation instead of building one
        #[arg(long, value_name = "DIR")]
        prefix: Option<PathBuf>,
        /// Where to put the tarball [default: target/dist]
        #[arg(long, value_name = "DIR")]
        output: Option<PathBuf>,
    },
    /// Run the tests, on the prefix in TRUNKLINE_TEST_PREFIX or else on a development build
    Test {
        /// Arguments for cargo-nextest; with any, documentation and loom tests are left out
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        filter: Vec<OsString>,
    },
    /// Check that no files or folders of a crate depend on each other in a circle
    Cycles {
        /// Check only the crates in and below these folders
        #[arg(value_name = "CRATE_FOLDER")]
        folders: Vec<PathBuf>,
    },
    /// Install and run outside test suites in full: packaged applications, MPICH's suite, mpi4py's, Intel's benchmarks, NetPIPE, HDF5, libfabric's providers and the last release's library
    Suites {
        /// Run only the tests whose names contain one of these; `mpich` stands for MPICH's suite,
        /// and `mpich/PATH` for one of its directories or programs
        filter: Vec<String>,
        /// Run MPICH's suite over this transport only, instead of sm and tcp
        #[arg(long)]
        transport: Option<String>,
    },
    /// Run random traffic under random faults, as root
    Chaos {
        /// What joins the hosts; openib uses the stand-in libibverbs, and soft-roce an emulated guest
        #[arg(long, default_value = "tcp", value_parser = ["tcp", "openib", "soft-roce"])]
        transport: String,
        /// Kill ranks and hosts of jobs that go on, over sm and tcp
        #[arg(long, conflicts_with = "transport")]
        ulfm: bool,
        /// How many seeds to run
        #[arg(
            long,
            default_value_t = 1000,
            default_value_if("transport", "soft-roce", "10")
        )]
        seeds: u64,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        first: u64,
        /// How many seeds run at once
        #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u64).range(1..))]
        jobs: u64,
    },
    /// Check that memory and descriptors stay flat in a long job
    Soak {
        /// How long the job runs
        #[arg(long, default_value_t = 600)]
        seconds: u64,
    },
    /// Simulate jobs of thousands of ranks, and print what collectives and communicators cost there
    #[command(disable_help_flag = true)]
    Scale {
        /// See `cargo xtask scale --help`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<OsString>,
    },
    /// Measure Trunkline against Open MPI, MPICH and Intel MPI
    #[command(disable_help_flag = true)]
    Bench {
        /// See `cargo xtask bench --help`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<OsString>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Install { prefix, dev } => {
            let profile = if dev { Profile::Dev } else { Profile::Release };
            install::install(&Build::new(profile)?, &prefix)?;
            eprintln!("Installed in {}", prefix.display());
            Ok(())
        }
        Task::Dist { prefix, output } => {
            let build = Build::new(Profile::Release)?;
            let folder = output.unwrap_or_else(|| build.target.join("dist"));
            println!(
                "{}",
                dist::dist(&build, prefix.as_deref(), &folder)?.display()
            );
            Ok(())
        }
        Task::Test { filter } => test::test(&Build::new(Profile::Dev)?, &filter),
        Task::Cycles { folders } => cycles::check(&Build::new(Profile::Dev)?, &folders),
        Task::Suites { filter, transport } => {
            test::suites(&Build::new(Profile::Release)?, &filter, transport)
        }
        Task::Chaos {
            transport,
            ulfm,
            seeds,
            first,
            jobs,
        } => {
            let settings = [
                ("CHAOS_SEEDS", seeds),
                ("CHAOS_FIRST", first),
                ("CHAOS_JOBS", jobs),
            ];
            let (profile, file, filter) = match &*transport {
                _ if ulfm => (Profile::Dev, "chaos", "ulfm"),
                "soft-roce" => (Profile::Release, "chaos_soft_roce", ""),
                other => (Profile::Dev, "chaos", other),
            };
            test::at_length(&Build::new(profile)?, file, filter, &settings)
        }
        Task::Soak { seconds } => test::at_length(
            &Build::new(Profile::Dev)?,
            "soak",
            "",
            &[("SOAK_SECONDS", seconds)],
        ),
        Task::Scale { options } => {
            let scale = [
                "run",
                "--quiet",
                "--profile=simulation",
                "--package=trunkline-simulator",
                "--",
            ];
            Err(cargo().args(scale).args(options).exec().into())
        }
        Task::Bench { options } => {
            let bench = ["run", "--quiet", "--package", "trunkline-bench", "--"];
            Err(cargo().args(bench).args(options).exec().into())
        }
    }
}
