//! Joining a job and leaving it.

use crate::bml::{Card, Path, Transports};
use crate::loader::{Framework, Loader};
use crate::pml::{Ob1, RANK_BITS, Settings, Surroundings};
use crate::progress::{Engine, Patience, settle_at, with_engine};
use crate::watchdog::{Topic, WaitReason, traffic};
use crate::{Error, Peer, launcher, lock, machine, parameters, wait_as, wait_for, with_parameters};
use mca_params::Registry;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use trunkline_bootstrap::limits;
use trunkline_plugin_host::Services;
use trunkline_plugin_sdk::Process;
use trunkline_plugin_sdk::abi::{self, Entry};

const PML_HELP: &str = "The point-to-point layer: ob1, csum to check all data, or cm for an mtl";

static JOB: OnceLock<Job> = OnceLock::new();

/// The open components, while the runtime runs.
fn components() -> MutexGuard<'static, Option<Framework>> {
    static COMPONENTS: Mutex<Option<Framework>> = Mutex::new(None);
    COMPONENTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How to start.
#[derive(Clone, Default)]
pub struct Options {
    /// Whether several threads may call in at once.
    pub threads: bool,
    /// Parameters that beat every other source.
    pub parameters: Vec<(String, String)>,
    /// The entry points of transports that are linked in.
    pub linked: Vec<Entry>,
}

/// This process's place in its job.
#[derive(Clone, Debug)]
pub struct Job {
    /// Its rank in the world.
    pub rank: u32,
    /// How many ranks the world has.
    pub size: u32,
    /// Which of the job's programs it runs.
    pub appnum: i32,
    /// How many ranks the job's hosts have room for.
    pub universe_size: u32,
    /// How many ranks share its host.
    pub local_size: u32,
    /// Equal for two processes exactly if they are on one host.
    pub host: u64,
    /// Whether every rank is on its host.
    pub single_host: bool,
    /// Whether the ranks of its host outnumber their processors.
    pub oversubscribed: bool,
}

/// The job, once [`init`] has succeeded.
#[inline]
pub fn job() -> Option<&'static Job> {
    JOB.get()
}

/// The choices that parameters make.
pub(crate) struct Choices {
    pml: String,
    budget: u64,
    patience: Duration,
    explain: bool,
    yield_when_idle: bool,
    spin_time: Duration,
}

/// Reads the parameters and opens the selected transports.
pub(crate) fn configure(options: &Options) -> Result<(Choices, Framework), Error> {
    let prefix = machine::prefix();
    let registry = Registry::load(prefix.as_deref(), options.parameters.iter().cloned())?;
    with_parameters(|current| *current = registry);
    let loader = Loader::new(
        Arc::new(ProcessServices),
        prefix.as_deref(),
        &options.linked,
    )?;
    let flag = |name, help| with_parameters(|registry| registry.boolean(name, "false", help));
    let choices = Choices {
        pml: choose_pml()?,
        budget: parameters::at_least(
            "pml_ob1_unexpected_budget",
            64 << 20,
            64 << 10,
            "Bytes of messages without a receive above which their senders wait",
        )?,
        patience: Duration::from_secs(parameters::at_least(
            "bml_base_reconnect_timeout",
            30,
            0,
            "Seconds that a peer may be without any working rail before it is given up",
        )?),
        explain: flag(
            "bml_base_explain",
            "Print the transports chosen for each peer, and why",
        )?,
        yield_when_idle: flag(
            "mpi_yield_when_idle",
            "Yield at once in a wait, as if ranks outnumbered processors",
        )?,
        spin_time: Duration::from_micros(parameters::at_least(
            "mpi_spin_time",
            5000,
            0,
            "Microseconds that an idle wait polls before it sleeps",
        )?),
    };
    Ok((choices, Framework::open(&loader, "btl")?))
}

fn choose_pml() -> Result<String, Error> {
    const PMLS: [&str; 3] = ["ob1", "csum", "cm"];
    with_parameters(|registry| {
        let selection = registry.selection("pml", PML_HELP)?;
        let unknown = selection
            .included()
            .iter()
            .any(|name| !PMLS.contains(&name.as_str()));
        let chosen = PMLS
            .into_iter()
            .find(|name| selection.allows(name))
            .filter(|_| !unknown);
        let chosen = chosen
            .ok_or_else(|| registry.invalid("pml", format!("choose from {}", PMLS.join(", "))))?;
        Ok(chosen.to_owned())
    })
}

/// A process that belongs to no job, and so must let nobody in.
pub(crate) fn lone_process() -> Process {
    let secret =
        trunkline_bootstrap::Identity::random().map_or([0; 32], |identity| identity.secret);
    let host = machine::host_id(&trunkline_bootstrap::host_name());
    Process {
        id: std::process::id().into(),
        host,
        secret,
        flags: abi::PROCESS_SINGLE_HOST,
        local_size: 1,
    }
}

/// Joins the job: loads the transports and exchanges their addresses. After [`stop`] or
/// [`finalize`], all ranks may call it again.
pub fn init(options: Options) -> Result<&'static Job, Error> {
    if components().is_some() {
        return Err(Error::new("the runtime is running already"));
    }
    let again = JOB.get().is_some();
    if again {
        launcher::with(|launcher| launcher.rejoin())?;
    }
    lock::set_threaded(options.threads);
    // Connected first, so that a notice about a plugin is printed once for the whole job.
    let overseen = launcher::with(|launcher| Ok(launcher.is_under_mpirun()))?;
    let (choices, mut btl) = configure(&options)?;
    let host_name = trunkline_bootstrap::host_name();
    let (job, process) = find_place(machine::host_id(&host_name))?;
    if !again {
        traffic::open(job.oversubscribed)?;
    }
    let allows_cm = with_parameters(|registry| registry.selection("pml", PML_HELP))?.allows("cm");
    let mtl = btl.choose_mtl(&process, choices.pml == "cm", allows_cm)?;
    // Other launchers would print every rank's copy.
    if job.rank == 0 {
        for (key, text) in with_parameters(|registry| registry.notices(mtl.is_some())) {
            launcher::notice(&key, &text);
        }
    }
    let modules = match mtl {
        Some(module) => vec![module],
        None => btl.query(&process)?,
    };

    // The senders' windows together add at most a quarter to the budget, down to a useful minimum.
    let window = (choices.budget / 4 / u64::from(job.size)).clamp(64 << 10, 4 << 20) as u32;
    let addresses = modules
        .iter()
        .map(|module| (module.component.clone(), module.address()));
    let card = Card {
        host: job.host,
        host_name,
        pml: mtl.map_or(choices.pml.clone(), |_| "cm".to_owned()),
        window,
        modules: addresses.collect(),
    };
    launcher::with(|launcher| launcher.publish(&card.encode()))?;

    let world: &World = Box::leak(Box::new(World {
        process,
        pml: card.pml.clone(),
        started: Instant::now(),
    }));
    // If any two ranks disagree on the PML, one of them disagrees with rank 0.
    world.look_up(0)?;
    let settings = Settings {
        checked: card.pml == "csum",
        budget: choices.budget as usize,
        window,
        patience: choices.patience,
    };
    let transports = Transports {
        modules,
        absent: btl.absent.clone(),
    };
    let mut pml = Ob1::new(process.id, job.size, transports, settings, world);
    if mtl.is_some() {
        pml.use_cm(job.size)?;
    }
    let place = machine::local_rank().or(job.single_host.then_some(job.rank as usize));
    if let Some(place) = place.filter(|_| job.oversubscribed) {
        settle_at(place);
    }
    if again {
        with_engine(|engine| pml.take_over(&mut engine.pml));
    }
    let started = Engine::new(pml, patience(&job, &choices), overseen);
    with_engine(|engine| *engine = started);
    *components() = Some(btl);
    if choices.explain && !again {
        explain(job.size)?;
    }
    Ok(JOB.get_or_init(|| job))
}

fn find_place(host: u64) -> Result<(Job, Process), Error> {
    let (job, job_id, secret) = launcher::with(|launcher| {
        launcher.agree_on_identity()?;
        let local_size = launcher.local_size();
        let job = Job {
            rank: launcher.rank(),
            size: launcher.size(),
            appnum: launcher.appnum() as i32,
            universe_size: launcher.universe_size(),
            local_size,
            host,
            single_host: launcher.single_host(),
            oversubscribed: machine::is_oversubscribed(launcher)?,
        };
        Ok((job, launcher.job_id(), launcher.secret()))
    })?;
    if job.size > 1 << RANK_BITS {
        return Err(Error::new(format!(
            "the job has {} ranks, and the limit is {}",
            job.size,
            1 << RANK_BITS
        )));
    }
    let flags = (u32::from(job.single_host) * abi::PROCESS_SINGLE_HOST)
        | (u32::from(job.oversubscribed) * abi::PROCESS_OVERSUBSCRIBED);
    let id = job_id << RANK_BITS | u64::from(job.rank);
    let process = Process {
        id,
        host,
        secret,
        flags,
        local_size: job.local_size,
    };
    Ok((job, process))
}

/// Spinning is free only on a processor of one's own, and even yielding uses up a quota.
fn patience(job: &Job, choices: &Choices) -> Patience {
    if machine::processor_quota().is_some_and(|quota| quota < f64::from(job.local_size)) {
        Patience::NONE
    } else if job.oversubscribed || choices.yield_when_idle {
        Patience {
            spins: 0,
            yielding: choices.spin_time / 5,
        }
    } else {
        Patience {
            spins: 2000,
            yielding: choices.spin_time,
        }
    }
}

/// Tells the launcher how each peer is reached, with equal routes grouped.
fn explain(size: u32) -> Result<(), Error> {
    let mut groups: BTreeMap<String, Vec<Range<u32>>> = BTreeMap::new();
    for rank in 0..size {
        let ranks = groups.entry(Peer(rank).route()?.to_string()).or_default();
        match ranks.last_mut() {
            Some(last) if last.end == rank => last.end += 1,
            _ => ranks.push(rank..rank + 1),
        }
    }
    let groups: Vec<_> = groups
        .into_iter()
        .map(|(text, ranks)| (ranks, text))
        .collect();
    launcher::with(|launcher| {
        launcher.explain(&groups);
        Ok(())
    })
}

/// Leaves the job: [`stop`], then [`leave`].
pub fn finalize() -> Result<(), Error> {
    stop().and_then(|()| leave())
}

/// After [`stop`], lets go of a launcher that would not take this process back.
pub fn leave() -> Result<(), Error> {
    launcher::with(|launcher| launcher.finalize())
}

/// Delivers what is under way, waits for every rank, and closes the transports.
pub fn stop() -> Result<(), Error> {
    let components = components().take();
    let components = components.ok_or_else(|| Error::new("the runtime is not running"))?;
    crate::dpm::leave();
    crate::barrier::before_last_fence()?;
    with_engine(Engine::hurry);
    wait_for(|| with_engine(|engine| engine.pml.drain()).then_some(()));
    with_engine(|engine| engine.pml.begin_closing());
    launcher::with(|launcher| launcher.begin_fence())?;
    // Others may still need our answers, so the wait for them makes progress.
    wait_as(
        || WaitReason(Topic::Finalize),
        || {
            launcher::with(|launcher| launcher.poll_fence())
                .map(|over| over.then_some(()))
                .transpose()
        },
    )?;
    with_engine(Engine::close);
    components.close();
    traffic::close();
    launcher::with(|launcher| launcher.suspend())
}

/// What this process offers its plugins.
pub(crate) struct ProcessServices;

impl Services for ProcessServices {
    fn log(&self, line: &str) {
        let process = match job() {
            Some(job) => format!("rank {}", job.rank),
            None => format!("pid {}", std::process::id()),
        };
        launcher::print(&format!("[{process}] {line}"));
    }

    fn notice(&self, key: &str, text: &str) {
        launcher::notice(key, text);
    }

    fn parameters(&self) -> MutexGuard<'_, Registry> {
        parameters::lock()
    }

    fn exhausted_limit(&self) -> Option<String> {
        limits::remedy(&limits::check_address_space().err()?)
    }
}

/// The launcher and the clock, as the protocol sees them.
struct World {
    process: Process,
    pml: String,
    started: Instant,
}

impl Surroundings for World {
    fn look_up(&self, rank: u32) -> Result<(Process, Card), Error> {
        let card = launcher::with(|launcher| launcher.modex_entry(rank))
            .and_then(|card| Card::decode(&card));
        let card =
            card.map_err(|cause| Error::new(format!("cannot reach rank {rank}: {cause}")))?;
        if card.pml != self.pml {
            return Err(Error::new(format!(
                "this rank uses the PML {} and rank {rank} uses the PML {}; set the parameter pml \
                 alike on all ranks",
                self.pml, card.pml
            )));
        }
        let id = self.process.id >> RANK_BITS << RANK_BITS | u64::from(rank);
        Ok((
            Process {
                id,
                host: card.host,
                secret: self.process.secret,
                flags: 0,
                local_size: 0,
            },
            card,
        ))
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn notice(&self, key: &str, text: &str) {
        traffic::note_event(key, text);
        launcher::notice(key, text);
    }

    fn note_path(&self, peer: u32, path: &Path) {
        traffic::note_route(peer, || path.route());
    }
}
