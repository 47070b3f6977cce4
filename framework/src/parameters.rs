//! The framework's own parameters, which `init` and `trunkline-info` read alike.
//!
//! To add one, declare it in [`Parameters::declare`] with its default and its help. The reference page
//! is generated from those.

use crate::error::Error;
use crate::loader::at_least;
use mca_params::Registry;
use std::time::Duration;

pub(crate) struct Parameters {
    /// The first PML that the user allows: `ob1`, `csum` or `cm`.
    pub pml: &'static str,
    pub allows_cm: bool,
    pub budget: u64,
    pub compares_rdma: bool,
    pub reconnect_timeout: Duration,
    pub explain: bool,
    pub yield_when_idle: bool,
    pub spin_time: Duration,
    pub async_progress: bool,
    pub prints_stacks: bool,
    pub reports: Vec<String>,
    pub wants_fault_tolerance: bool,
}

impl Parameters {
    pub fn declare(registry: &mut Registry) -> Result<Self, Error> {
        const PMLS: [&str; 3] = ["ob1", "csum", "cm"];
        let help = "The point-to-point layer: ob1, csum to check all data, or cm for an mtl";
        let selection = registry.selection("pml", help)?;
        let is_known = (selection.included().iter()).all(|name| PMLS.contains(&name.as_str()));
        let pml = (PMLS
            .into_iter()
            .find(|name| is_known && selection.allows(name)))
        .ok_or_else(|| registry.invalid("pml", format!("choose from {}", PMLS.join(", "))))?;
        Self::declare_for_windows(registry)?;
        Ok(Self {
            pml,
            allows_cm: selection.allows("cm"),
            budget: at_least(
                registry,
                "pml_ob1_unexpected_budget",
                64 << 20,
                64 << 10,
                "Bytes of messages without a receive above which their senders wait",
            )?,
            compares_rdma: registry.boolean(
                "pml_ob1_compare_rdma",
                "true",
                "Within a host, move long messages through shared memory while that measures faster than one copy",
            )?,
            reconnect_timeout: Duration::from_secs(at_least(
                registry,
                "bml_base_reconnect_timeout",
                30,
                0,
                "Seconds that a peer may be without any working rail before it is given up",
            )?),
            explain: registry.boolean(
                "bml_base_explain",
                "false",
                "Print the transports chosen for each peer, and why",
            )?,
            yield_when_idle: registry.boolean(
                "mpi_yield_when_idle",
                "false",
                "Yield at once in a wait, as if ranks outnumbered processors",
            )?,
            spin_time: Duration::from_micros(at_least(
                registry,
                "mpi_spin_time",
                5000,
                0,
                "Microseconds that an idle wait polls before it sleeps",
            )?),
            wants_fault_tolerance: registry.boolean(
                "mpi_ft_enable",
                "false",
                "Whether mpirun lets the job go on when a rank or a host dies, as with --with-ft ulfm",
            )?,
            async_progress: registry.boolean(
                "mpi_async_progress",
                "true",
                "Let a thread advance transfers, collectives and windows while the program computes",
            )?,
            prints_stacks: Self::prints_stacks(registry)?,
            reports: trunkline_bootstrap::report_folder::wanted(registry)?,
        })
    }

    /// An error before `init` reads only this one.
    pub fn prints_stacks(registry: &mut Registry) -> Result<bool, Error> {
        let help = "Print the stack of a rank that crashes or fails, and let mpirun stop a rank \
                    for a moment to find its line";
        Ok(registry.boolean("mpi_print_stacks", "true", help)?)
    }

    /// Windows read these from the registry.
    fn declare_for_windows(registry: &mut Registry) -> Result<(), Error> {
        let help = "Let MPI_Win_lock_all lock memory that is not mapped only at the first access";
        registry.boolean("mpi_lazy_locks", "true", help)?;
        let help = "When windows lock and update by RDMA, without the target's help: always, never, \
                    or auto to leave bursts and contended updates to the target's progress thread";
        let mode = registry.text("osc_rdma_mode", "auto", help)?;
        if !["auto", "always", "never"].contains(&mode.as_str()) {
            let reason = "choose from auto, always, never";
            return Err(registry.invalid("osc_rdma_mode", reason).into());
        }
        let help = "Windows of up to this many ranks exchange keys and connect when they are made";
        at_least(registry, "osc_rdma_connect_limit", 64, 0, help)?;
        let help = "Give every window the hint acc_single_intrinsic, so that updates of one 8-byte \
                    element use the adapter's atomics; a lost rail is then an error";
        registry.boolean("osc_rdma_acc_single_intrinsic", "false", help)?;
        Ok(())
    }
}
