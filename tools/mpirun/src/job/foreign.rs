//! Reads the variables and parameters that scripts set for other launchers, and warns of those that
//! have no effect here.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};

use mca_params::Registry;

use crate::params;

/// What is ignored though it would move ranks, each with what to use instead.
const IGNORED: &[(&str, &str)] = &[
    ("I_MPI_HYDRA_HOSTS_GROUP", "-hosts"),
    ("I_MPI_PIN", "--bind-to"),
    ("I_MPI_PIN_CELL", "--bind-to"),
    ("I_MPI_PIN_DOMAIN", "--bind-to"),
    ("I_MPI_PIN_ORDER", "--map-by"),
    ("I_MPI_PIN_PROCESSOR_LIST", "--bind-to user:"),
    ("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST", "--cpu-set"),
    ("HYDRA_BINDING", "--bind-to"),
    ("HYDRA_MAPPING", "--map-by"),
    ("HYDRA_MEMBIND", "numactl"),
    ("MV2_CPU_BINDING_LEVEL", "--bind-to"),
    ("MV2_CPU_BINDING_POLICY", "--map-by"),
    ("MV2_CPU_MAPPING", "--bind-to user:"),
    ("MV2_ENABLE_AFFINITY", "--bind-to"),
    ("hwloc_base_bind_to_core", "--bind-to core"),
    ("hwloc_base_bind_to_socket", "--bind-to socket"),
    ("hwloc_base_cpu_list", "--cpu-set"),
    ("hwloc_base_cpu_set", "--cpu-set"),
    ("hwloc_base_mem_alloc_policy", "numactl"),
    ("hwloc_base_slot_list", "--cpu-set"),
    ("hwloc_base_use_hwthreads_as_cpus", "--use-hwthread-cpus"),
    ("hwloc_default_cpu_list", "--cpu-set"),
    ("hwloc_default_mem_alloc_policy", "numactl"),
    ("hwloc_use_hwthreads_as_cpus", "--use-hwthread-cpus"),
    ("mpi_paffinity_alone", "--bind-to core"),
    ("orte_default_dash_host", "-H"),
    ("orte_rankfile", "--rankfile"),
    ("prte_default_dash_host", "-H"),
    ("rmaps", "--map-by"),
    ("rmaps_base_bynode", "--map-by node"),
    ("rmaps_base_cpus_per_proc", "--map-by slot:PE="),
    ("rmaps_base_cpus_per_rank", "--map-by slot:PE="),
    ("rmaps_base_no_oversubscribe", "--nooversubscribe"),
    ("rmaps_base_no_schedule_local", "--nolocal"),
    ("rmaps_base_n_pernode", "-N"),
    ("rmaps_base_pernode", "-N 1"),
    ("rmaps_ppr_n_pernode", "-N"),
    ("rmaps_ppr_n_persocket", "--map-by ppr:"),
    ("rmaps_ppr_pattern", "--map-by ppr:"),
    ("rmaps_ppr_pernode", "-N 1"),
    ("rmaps_rank_file_path", "--rankfile"),
];

/// Hydra's names for its launcher, that launcher's command, and further arguments for it.
const LAUNCHER: &[&str] = &["HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"];
const COMMAND: &[&str] = &[
    "HYDRA_LAUNCHER_EXEC",
    "HYDRA_BOOTSTRAP_EXEC",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC",
];
const ARGUMENTS: &[&str] = &[
    "HYDRA_LAUNCHER_EXTRA_ARGS",
    "HYDRA_LAUNCH_EXTRA_ARGS",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
];

/// The first of `names` that is set and not blank, with its value.
pub fn variable(names: &[&'static str]) -> Option<(&'static str, String)> {
    names
        .iter()
        .find_map(|&name| Some((name, params::variable(name)?)))
}

/// Prints one notice of the ignored settings, in our environment or among those `given` to ranks.
pub fn tell_of_ignored(registry: &Registry, given: impl Iterator<Item = (OsString, OsString)>) {
    let variables: HashMap<_, _> = env::vars_os().chain(given).collect();
    let variable = |name: &str| variables.get(OsStr::new(name)).cloned();
    if let Some(notice) = registry.describe_ignored(IGNORED, variable) {
        eprintln!("mpirun: {notice}");
    }
}

/// Intel's default for `-ppn`, which by default yields to an allocation's slots.
pub fn ranks_per_host(is_allocation: bool) -> Option<u32> {
    let insists = variable(&["I_MPI_JOB_RESPECT_PROCESS_PLACEMENT"])
        .is_some_and(|(_, it)| matches!(&*it.to_lowercase(), "0" | "no" | "off" | "disable"));
    let count = variable(&["I_MPI_PERHOST"])?.1.trim().parse().ok();
    count.filter(|&count| count > 0 && (insists || !is_allocation))
}

/// What Hydra's variables say about ssh.
#[derive(Default)]
pub struct HydraSsh {
    /// It is to be used instead of a scheduler's command.
    pub is_wanted: bool,
    pub command: Option<String>,
    pub arguments: Option<String>,
}

impl HydraSsh {
    pub fn from_environment() -> Self {
        let value = |names| variable(names).map(|(_, value)| value);
        match value(LAUNCHER).as_deref() {
            launcher @ (None | Some("ssh" | "rsh")) => Self {
                is_wanted: launcher.is_some(),
                command: value(COMMAND),
                arguments: value(ARGUMENTS),
            },
            // Slurm sets these variables for its srun.
            _ => Self::default(),
        }
    }
}
