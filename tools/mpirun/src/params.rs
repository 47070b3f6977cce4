//! Declares the launcher's own parameters, and helps to read them and the environment.

use anyhow::Result;
use mca_params::{Declaration, Kind, Registry, Value};

/// The first name is the parameter's own.
const fn aliased(
    names: &'static [&'static str],
    kind: Kind,
    default: &'static str,
    help: &'static str,
) -> Declaration<'static> {
    let mut declaration = Declaration::new(names[0], kind, default, help);
    declaration.aliases = names.split_at(1).1;
    declaration
}

pub const AGENT: Declaration = aliased(
    &["plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"],
    Kind::Text,
    "ssh",
    "Command that starts a daemon on another host; it is called as ssh is",
);

pub const AGENT_ARGUMENTS: Declaration = aliased(
    &["plm_rsh_args", "plm_ssh_args"],
    Kind::Text,
    "",
    "Further arguments for plm_rsh_agent",
);

pub const NO_TREE: Declaration = aliased(
    &["plm_rsh_no_tree_spawn", "plm_ssh_no_tree_spawn"],
    Kind::Bool,
    "false",
    "Start every daemon from mpirun's host, for hosts that cannot log in to each other",
);

pub const RADIX: Declaration = Declaration::new(
    "routed_radix",
    Kind::Integer,
    "32",
    "Most daemons that one host starts and talks to",
);

pub const BROADCAST_LIMIT: Declaration = Declaration::new(
    "routed_broadcast_limit",
    Kind::Integer,
    "262144",
    "Most bytes of addresses that are sent to every host at start-up; more are fetched on demand",
);

pub const START_TIMEOUT: Declaration = Declaration::new(
    "plm_start_timeout",
    Kind::Integer,
    "45",
    "Seconds to wait for a daemon to start on another host",
);

pub const LINK_TIMEOUT: Declaration = Declaration::new(
    "plm_link_timeout",
    Kind::Integer,
    "30",
    "Seconds without any route to a daemon after which its host counts as dead",
);

pub const KILL_DELAY: Declaration = Declaration::new(
    "odls_base_sigkill_timeout",
    Kind::Integer,
    "1",
    "Seconds that ranks have to end after mpirun passes on SIGINT or SIGTERM",
);

pub const MAPPING: Declaration = aliased(
    &["rmaps_default_mapping_policy", "rmaps_base_mapping_policy"],
    Kind::Text,
    "",
    "The policy to use when mpirun is given no --map-by",
);

pub const BINDING: Declaration = aliased(
    &["hwloc_default_binding_policy", "hwloc_base_binding_policy"],
    Kind::Text,
    "",
    "The unit to use when mpirun is given no --bind-to",
);

pub const RANKING: Declaration = aliased(
    &["rmaps_default_ranking_policy", "rmaps_base_ranking_policy"],
    Kind::Text,
    "",
    "The order to use when mpirun is given no --rank-by",
);

pub const PHYSICAL: Declaration = Declaration::new(
    "rmaps_rank_file_physical",
    Kind::Bool,
    "false",
    "Take the numbers in a rank file as the kernel's numbers of CPUs",
);

pub const DEFAULT_HOST_FILE: Declaration = aliased(
    &["prte_default_hostfile", "orte_default_hostfile"],
    Kind::Text,
    "",
    "The host file to use when no option and no scheduler names hosts",
);

pub const SHARED_FOLDER: Declaration = Declaration::new(
    "plm_tm_shared_dir",
    Kind::Text,
    "",
    "A folder on all hosts through which daemons report under PBS; by default the home folder",
);

pub const VARIABLES: Declaration = Declaration::new(
    "mca_base_env_list",
    Kind::Text,
    "",
    "Variables for every rank, as for -x, with semicolons between them",
);

pub const ON_DEADLOCK: Declaration = Declaration::new(
    "mpi_on_deadlock",
    Kind::Text,
    "end",
    "What mpirun does about a deadlock: end the job, only report it, or ignore it",
);

pub const FAULT_TOLERANCE: Declaration = Declaration::new(
    "mpi_ft_enable",
    Kind::Bool,
    "false",
    "Whether mpirun lets the job go on when a rank or a host dies, as with --with-ft ulfm",
);

pub const REDIRECT: Declaration = Declaration::new(
    "mpi_redirect",
    Kind::Bool,
    "true",
    "Whether mpirun and trunkline-run make programs that were built for another MPI load Trunkline",
);

/// Every parameter that `mpirun` reads.
pub const PARAMETERS: &[Declaration] = &[
    AGENT,
    AGENT_ARGUMENTS,
    NO_TREE,
    RADIX,
    BROADCAST_LIMIT,
    START_TIMEOUT,
    LINK_TIMEOUT,
    KILL_DELAY,
    MAPPING,
    BINDING,
    RANKING,
    PHYSICAL,
    DEFAULT_HOST_FILE,
    SHARED_FOLDER,
    VARIABLES,
    ON_DEADLOCK,
    FAULT_TOLERANCE,
    REDIRECT,
];

/// Reads an integer parameter that must not be below `least`.
pub fn at_least(least: i64, parameter: Declaration, registry: &mut Registry) -> Result<u64> {
    const MOST: i64 = 1_000_000;
    let name = parameter.name;
    match registry.register(parameter)? {
        Value::Integer(value) if (least..=MOST).contains(&value) => Ok(value as u64),
        _ => Err(registry
            .invalid(name, format!("it must be from {least} to {MOST}"))
            .into()),
    }
}

/// The value of an environment variable, unless it is unset or blank.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|value| !value.trim().is_empty())
}
