//! The MPI libraries, and the settings under which each is at its best.

use std::path::{self, PathBuf};
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use trunkline_tests::{suites, target, xtask};

const UCX: &str =
    "--allow-run-as-root --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Vendor {
    #[value(alias = "ours")]
    Trunkline,
    OpenMpi,
    /// Open MPI with the PML that most clusters run
    Ucx,
    Mpich,
    Intel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    OpenMpi,
}

impl Abi {
    /// The libraries that a binary may name.
    pub fn sonames(self) -> &'static [&'static str] {
        match self {
            Self::Mpich => &["libmpi.so.12", "libmpifort.so.12", "libmpicxx.so.12"],
            Self::OpenMpi => &["libmpi.so.40"],
        }
    }
}

impl Vendor {
    pub const PEERS: [Self; 4] = [Self::OpenMpi, Self::Ucx, Self::Mpich, Self::Intel];

    pub fn runs(self, abi: Abi) -> bool {
        self == Self::Trunkline
            || matches!(self, Self::OpenMpi | Self::Ucx) == (abi == Abi::OpenMpi)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Trunkline => "Trunkline",
            Self::OpenMpi => "Open MPI",
            Self::Ucx => "Open MPI, UCX",
            Self::Mpich => "MPICH",
            Self::Intel => "Intel MPI",
        }
    }
}

/// How ranks talk. For a peer, all but `Tcp` mean shared memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Sm,
    Tcp,
    /// Shared memory, with tcp loaded beside it.
    SmAndTcp,
    /// Whatever Trunkline chooses.
    Default,
}

/// An installed library.
pub struct Library {
    pub vendor: Vendor,
    pub prefix: PathBuf,
    /// Names and values, in turn.
    parameters: Vec<String>,
}

impl Library {
    /// Finds `vendor`'s library, installing it if need be.
    pub fn find(vendor: Vendor, ours: Option<PathBuf>, parameters: Vec<String>) -> Result<Self> {
        let prefix = match vendor {
            Vendor::Trunkline => Some(ours.map_or_else(install_ours, Ok)?),
            Vendor::OpenMpi | Vendor::Ucx => suites::open_mpi(),
            Vendor::Mpich => suites::mpich(),
            Vendor::Intel => suites::intel(),
        };
        let prefix = prefix.with_context(|| {
            format!("cannot install {}; leave it out with --lib", vendor.label())
        })?;
        Ok(Self {
            vendor,
            prefix: path::absolute(prefix)?,
            parameters,
        })
    }

    /// The launcher's command, up to the program's name.
    pub fn launcher(
        &self,
        ranks: usize,
        is_one_host: bool,
        transport: Transport,
    ) -> Result<Command> {
        let mut command = Command::new(self.prefix.join("bin/mpiexec"));
        let path = env::var_os("PATH").unwrap_or_default();
        let path = [self.prefix.join("bin")]
            .into_iter()
            .chain(env::split_paths(&path));
        command.env("PATH", env::join_paths(path)?);
        command.env("LD_LIBRARY_PATH", self.prefix.join("lib"));

        // Hosts made from namespaces would each bind a rank to the same first core.
        let has_own_cores = is_one_host && ranks <= thread::available_parallelism()?.get();
        let (binding, crowding) = match self.vendor {
            Vendor::Trunkline | Vendor::Mpich => ("-bind-to core", ""),
            Vendor::OpenMpi | Vendor::Ucx => ("--bind-to core", "--oversubscribe --bind-to none"),
            Vendor::Intel => ("", ""),
        };
        command.args(if has_own_cores { binding } else { crowding }.split_whitespace());

        let (arguments, variables) = self.transport_settings(transport);
        command.args(arguments.split_whitespace());
        command.envs(
            variables
                .split_whitespace()
                .filter_map(|pair| pair.split_once('=')),
        );
        match self.vendor {
            Vendor::Trunkline => command.args(
                self.parameters
                    .chunks(2)
                    .flat_map(|pair| ["--mca", &pair[0], &pair[1]]),
            ),
            Vendor::OpenMpi => command.args(["--allow-run-as-root", "--mca", "pml", "ob1"]),
            Vendor::Ucx => command.args(UCX.split(' ')),
            Vendor::Mpich => &mut command,
            Vendor::Intel => command.env("I_MPI_ROOT", &self.prefix),
        };
        command.arg("-n").arg(ranks.to_string());
        Ok(command)
    }

    /// Arguments and variables.
    fn transport_settings(&self, transport: Transport) -> (&'static str, &'static str) {
        match (self.vendor, transport) {
            (Vendor::Trunkline, Transport::Sm) => ("--mca btl self,sm", ""),
            (Vendor::Trunkline, Transport::Tcp) => ("--mca btl self,tcp", ""),
            (Vendor::Trunkline, Transport::SmAndTcp) => ("--mca btl self,sm,tcp", ""),
            (Vendor::Trunkline, Transport::Default) => ("", ""),
            (Vendor::OpenMpi, Transport::Tcp) => (
                "--mca btl self,tcp --mca btl_tcp_if_include lo --mca osc ^sm,ucx",
                "",
            ),
            (Vendor::Ucx, Transport::Tcp) => (
                "--mca btl self,tcp --mca btl_tcp_if_include lo --mca osc ^sm",
                "UCX_TLS=tcp,self UCX_NET_DEVICES=lo",
            ),
            (Vendor::Ucx, _) => ("", ""),
            (Vendor::OpenMpi, _) => ("--mca btl self,sm", ""),
            (Vendor::Mpich, Transport::Tcp) => (
                "",
                "MPIR_CVAR_NOLOCAL=1 UCX_TLS=tcp,self UCX_NET_DEVICES=lo",
            ),
            (Vendor::Mpich, _) => ("", ""),
            // Without the last, its collectives would still use shared memory.
            (Vendor::Intel, Transport::Tcp) => (
                "",
                "I_MPI_FABRICS=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo I_MPI_COLL_INTRANODE=pt2pt",
            ),
            (Vendor::Intel, _) => ("", "I_MPI_FABRICS=shm"),
        }
    }
}

fn install_ours() -> Result<PathBuf> {
    let prefix = target().join("prefix/release");
    let mut cargo = xtask();
    cargo.args(["install", "--prefix"]).arg(&prefix);
    ensure!(cargo.status()?.success(), "cannot build Trunkline");
    Ok(prefix)
}
