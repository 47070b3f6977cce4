//! Starts a runtime in its job, and stops it: what `MPI_Init` and `MPI_Finalize` do in the framework.

use crate::api::{Mode, PmlComm, Subcontext};
use crate::bml::{Bml, Settings, Transports};
use crate::crash;
use crate::env::Host;
use crate::error::Error;
use crate::group::RankList;
use crate::loader::{Framework, Loader, Module};
use crate::lock::{self, lock};
use crate::modex::ModexEntry;
use crate::parameters::Parameters;
use crate::pml::{Awaited, Choice, WaitReason};
use crate::proc::{Peer, Proc, ProcTable};
use crate::profile;
use crate::progress::{thread, wait_as, wait_for};
use crate::runtime::{Job, Runtime};
use crate::traffic::Traffic;
use crate::worker::{IdlePolicy, Worker};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use trunkline_bootstrap::Bootstrap;
use trunkline_bootstrap::snapshot::RANK_BITS;
use trunkline_datatype::Buffer;
use trunkline_plugin_host::Services;
use trunkline_plugin_sdk::Process;
use trunkline_plugin_sdk::abi::{self, Entry, TaggedLimits};

/// How to start.
#[derive(Clone, Default)]
pub struct Options {
    /// Whether several threads may call in at once.
    pub threads: bool,
    /// Parameters that beat every other source but the installation's override file.
    pub parameters: Vec<(String, String)>,
    /// The entry points of transports that are linked in.
    pub linked: Vec<Entry>,
}

/// Reads the parameters and opens the selected transports.
pub(crate) fn configure(
    runtime: &Runtime,
    host: &Host,
    options: &Options,
) -> Result<(Parameters, Framework), Error> {
    *runtime.services.parameters() = runtime.env.parameters(&options.parameters)?;
    let linked = [options.linked.clone(), runtime.env.transports()].concat();
    let loader = Loader::new(runtime.services.clone(), host.prefix.as_deref(), &linked)?;
    let parameters = Parameters::declare(&mut runtime.services.parameters())?;
    Ok((parameters, Framework::open(&loader, "btl")?))
}

/// Joins the job: loads the transports and exchanges their addresses. After [`stop`] or
/// [`finalize`], all ranks may call it again.
pub fn init(options: Options) -> Result<&'static Job, Error> {
    let runtime = Runtime::current();
    let job = start(runtime, &options);
    runtime.deliver_notices();
    let job = job.map(|job| runtime.job.get_or_init(|| job))?;
    if *lock(&runtime.has_meters) {
        runtime.start_counting()?;
    }
    Ok(job)
}

fn start(runtime: &'static Runtime, options: &Options) -> Result<Job, Error> {
    if lock(&runtime.components).is_some() {
        return Err(Error::new("the runtime is running already"));
    }
    lock::set_threaded(options.threads);
    // Connected first, so that a notice about a plugin is printed once for the whole job.
    let is_watched = runtime.launcher.lock()?.is_under_mpirun();
    let is_first = runtime.job.get().is_none();
    if !is_first {
        runtime.launcher.lock()?.rejoin()?;
    }
    let host = runtime.env.host();
    let (parameters, mut btl) = configure(runtime, &host, options)?;
    runtime.deliver_notices();
    let (job, process) = find_place(&mut *runtime.launcher.lock()?, &host)?;
    if parameters.prints_stacks && runtime.is_of_process() {
        crash::prepare(&*runtime.launcher.lock()?, host.prefix.as_deref());
    }
    let reports = &parameters.reports;
    if is_first
        && let Some(traffic) =
            Traffic::open(&*runtime.launcher.lock()?, reports, job.oversubscribed)?
    {
        runtime.traffic.get_or_init(|| traffic);
    }
    if is_first
        && !job.single_host
        && let Some(mapping) = runtime.launcher.lock()?.process_mapping()
    {
        runtime.mapping.get_or_init(|| mapping);
    }
    let survives_deaths = process.flags & abi::PROCESS_SURVIVES_DEATHS != 0;
    runtime.survives_deaths.store(survives_deaths, Relaxed);
    check_fault_tolerance(runtime, survives_deaths, &parameters)?;
    let allows_cm = parameters.allows_cm && !survives_deaths;
    let mtl = btl.choose_mtl(&process, parameters.pml == "cm", allows_cm)?;
    // Other launchers would print every rank's copy.
    if job.rank == 0 {
        let notices = runtime.services.parameters().notices(mtl.is_some());
        (notices.iter()).for_each(|(key, text)| runtime.launcher.notice(key, text));
    }
    let (pml, choice, modules) = match mtl {
        Some(module) => ("cm", Choice::Cm(fit(module, &job)?), vec![module]),
        None => (
            parameters.pml,
            Choice::Ob1(parameters.budget as usize),
            btl.query(&process)?,
        ),
    };
    runtime.deliver_notices();

    // The senders' windows together add at most a quarter to the budget, down to a useful minimum.
    let window = (parameters.budget / 4 / u64::from(job.size)).clamp(64 << 10, 4 << 20) as u32;
    let address = |module: &&Module| (module.component.clone(), module.address());
    let modex = ModexEntry {
        host: host.id,
        host_name: host.name.clone(),
        pml: pml.to_owned(),
        window,
        modules: modules.iter().map(address).collect(),
    };
    runtime.launcher.lock()?.publish(&modex.encode())?;

    let Process { id, secret, .. } = process;
    let procs = ProcTable::new(Proc { id, secret, modex }, job.size);
    let transports = Transports {
        modules,
        absent: btl.absent.clone(),
    };
    let ranks_per_processor = match host.processors {
        Some(processors) => job.local_size.div_ceil(processors.max(1) as u32),
        None => 1 + u32::from(job.oversubscribed),
    };
    let settings = Settings {
        ranks_per_processor,
        checked: pml == "csum",
        // Chunks would wait for a sender that computes.
        compares_rdma: parameters.compares_rdma && parameters.async_progress,
        window,
        reconnect_timeout: parameters.reconnect_timeout,
        survives_deaths,
    };
    let (env, notices) = (runtime.env.clone(), runtime.services.notices.clone());
    let bml = Bml::new(env, notices, job.rank, transports, settings);
    runtime.with_worker(|worker| {
        worker.start(procs, bml, choice, is_watched);
        worker.idle = idle_policy(&job, &host, &parameters);
    });
    runtime.services.rank.get_or_init(|| job.rank);

    compare_pmls(runtime, &job)?;
    if let Choice::Cm(limits) = choice {
        add_procs(runtime, &job, limits.adds_on_demand)?;
    }
    *lock(&runtime.components) = Some(btl);
    if parameters.explain && is_first {
        explain(runtime)?;
    }
    if parameters.async_progress && runtime.is_of_process() {
        start_progress_thread(runtime, ranks_per_processor);
    }
    if let Some(traffic) = runtime.traffic.get().filter(|_| runtime.is_of_process()) {
        profile::start(&traffic.counters, || Runtime::current().is_moving_data());
    }
    Ok(job)
}

fn fit(mtl: &Module, job: &Job) -> Result<TaggedLimits, Error> {
    let refusal = |cause| Error::new(format!("{} cannot serve this job: {cause}", mtl.label()));
    mtl.fit_tagged(job.size).map_err(refusal)
}

/// Tells a fabric of the processes from which it takes no message otherwise, and of rank 0, so that
/// a rank with another provider fails here.
fn add_procs(runtime: &Runtime, job: &Job, on_demand: bool) -> Result<(), Error> {
    let mapping = runtime.mapping.get().filter(|_| on_demand);
    let host_of = |rank| mapping.map(|mapping| mapping.locate(rank).0);
    let own = host_of(job.rank);
    for rank in (0..job.size).filter(|&rank| rank == 0 || host_of(rank) == own) {
        let refusal = runtime.with_pipe(rank, |it| it.links().is_none().then(|| it.no_route()))?;
        refusal.map_or(Ok(()), |cause| Err(Error::new(cause)))?;
    }
    Ok(())
}

fn check_fault_tolerance(
    runtime: &Runtime,
    is_on: bool,
    parameters: &Parameters,
) -> Result<(), Error> {
    if is_on && parameters.pml == "cm" {
        return Err(Error::new(
            "the PML cm cannot outlive a rank's death; use the PML ob1, or leave out --with-ft",
        ));
    }
    if parameters.wants_fault_tolerance && !is_on {
        let text = "mpi_ft_enable has no effect, and a rank's death ends the job; start it with \
                    Trunkline's `mpirun --with-ft ulfm`";
        runtime.launcher.notice("fault-tolerance", text);
    }
    Ok(())
}

/// If any two ranks disagree on the PML, one of them disagrees with the first that lives.
fn compare_pmls(runtime: &Runtime, job: &Job) -> Result<(), Error> {
    let is_dead = |rank| runtime.with_worker(|it| it.pml.base.procs.is_declared_dead(rank));
    for rank in 0..job.size {
        let fetched = runtime.fetch_modex(&mut *runtime.launcher.lock()?, rank);
        runtime.take_verdicts(&mut *runtime.launcher.lock()?);
        if !is_dead(rank) {
            return fetched;
        }
    }
    Ok(())
}

fn start_progress_thread(runtime: &'static Runtime, ranks_per_processor: u32) {
    if let Err(cause) = thread::start(runtime, ranks_per_processor) {
        let text = format!(
            "cannot start the progress thread ({cause}), so transfers advance only during MPI \
             calls; raise ulimit -u, ulimit -v or the cgroup's pids.max, or set \
             mpi_async_progress to 0"
        );
        runtime.launcher.notice("progress-thread", &text);
    }
}

fn find_place(launcher: &mut Bootstrap, host: &Host) -> Result<(Job, Process), Error> {
    launcher.agree_on_identity()?;
    let job = Job {
        rank: launcher.rank(),
        size: launcher.size(),
        appnum: launcher.appnum() as i32,
        universe_size: launcher.universe_size(),
        local_size: launcher.local_size(),
        host: host.id,
        single_host: launcher.single_host(),
        oversubscribed: match host.processors {
            Some(processors) => launcher.local_size() as usize > processors,
            None => launcher.is_oversubscribed()?,
        },
    };
    if job.size > 1 << RANK_BITS {
        let limit = 1 << RANK_BITS;
        return Err(Error::new(format!(
            "the job has {} ranks, and the limit is {limit}",
            job.size
        )));
    }
    let process = Process {
        id: launcher.job_id() << RANK_BITS | u64::from(job.rank),
        host: host.id,
        secret: launcher.secret(),
        flags: (u32::from(job.single_host) * abi::PROCESS_SINGLE_HOST)
            | (u32::from(job.oversubscribed) * abi::PROCESS_OVERSUBSCRIBED)
            | (u32::from(launcher.survives_deaths()) * abi::PROCESS_SURVIVES_DEATHS),
        local_size: job.local_size,
    };
    Ok((job, process))
}

/// Spinning is free only on a processor of one's own, and even yielding uses up a quota.
fn idle_policy(job: &Job, host: &Host, parameters: &Parameters) -> IdlePolicy {
    let (spins, yielding) = if (host.quota).is_some_and(|quota| quota < f64::from(job.local_size)) {
        (0, Duration::ZERO)
    } else if job.oversubscribed || parameters.yield_when_idle {
        (0, parameters.spin_time / 5)
    } else {
        (2000, parameters.spin_time)
    };
    let place = (host.local_rank).or(job.single_host.then_some(job.rank as usize));
    IdlePolicy {
        spins,
        yielding,
        place: place.zip(job.oversubscribed.then_some(job.local_size as usize)),
    }
}

/// Tells the launcher how each peer is reached, with equal routes grouped.
fn explain(runtime: &Runtime) -> Result<(), Error> {
    let mut groups: BTreeMap<String, Vec<Range<u32>>> = BTreeMap::new();
    let peers = runtime.launcher.lock()?.peers_to_explain();
    for rank in peers {
        let text = match Peer(rank).explain() {
            Err(_) if Peer(rank).fault().is_some() => continue,
            text => text?,
        };
        let ranks = groups.entry(text).or_default();
        match ranks.last_mut() {
            Some(last) if last.end == rank => last.end += 1,
            _ => ranks.push(rank..rank + 1),
        }
    }
    let groups: Vec<_> = groups
        .into_iter()
        .map(|(text, ranks)| (ranks, text))
        .collect();
    runtime.launcher.lock()?.explain(&groups);
    Ok(())
}

/// Leaves the job: [`stop`], then [`leave`].
pub fn finalize() -> Result<(), Error> {
    stop().and_then(|()| leave())
}

/// After [`stop`], lets go of a launcher that would not take this process back.
pub fn leave() -> Result<(), Error> {
    Ok(Runtime::current().launcher.lock()?.finalize()?)
}

/// Delivers what is under way, waits for every rank, and closes the transports.
pub fn stop() -> Result<(), Error> {
    let runtime = Runtime::current();
    let components = lock(&runtime.components).take();
    let components = components.ok_or_else(|| Error::new("the runtime is not running"))?;
    thread::stop(runtime);
    crate::dpm::leave();
    let fence_times_out = runtime.launcher.lock()?.fence_times_out();
    if let Some(job) = runtime.job.get().filter(|_| fence_times_out) {
        barrier(job);
    }
    runtime.with_worker(Worker::hurry);
    let is_drained = || runtime.with_worker(|worker| worker.pml.base.bml.drain());
    wait_for(|| is_drained().then_some(()));
    runtime.with_worker(|worker| worker.pml.base.bml.begin_closing());
    runtime.deliver_notices();
    runtime.launcher.lock()?.begin_fence()?;
    // Others may still need our answers, so the wait for them makes progress.
    let poll_fence = || Ok::<_, Error>(runtime.launcher.lock()?.poll_fence()?.then_some(()));
    wait_as(
        || WaitReason(Awaited::Finalize),
        || poll_fence().transpose(),
    )?;
    runtime.with_worker(Worker::stop);
    runtime.generation.fetch_add(1, Relaxed);
    components.close();
    runtime.deliver_notices();
    if let Some(traffic) = runtime.traffic.get() {
        traffic.close();
        profile::stop();
        (traffic.finish()).inspect(|text| runtime.launcher.notice("report", text));
    }
    Ok(runtime.launcher.lock()?.suspend()?)
}

/// A barrier by messages, which keeps ranks out of a launcher's fence until all are ready for it.
fn barrier(job: &Job) {
    // Ranks that never talk need no route. The fence that follows is the barrier that counts, so a
    // peer that is out of reach or lost is passed over.
    let is_reachable = |&rank: &u32| Peer(rank).route().is_ok_and(|it| !it.chosen.is_empty());
    let parent = (job.rank.checked_sub(1).map(|rank| rank / 2)).filter(is_reachable);
    let children = (2 * job.rank + 1..job.size).take(2).filter(is_reachable);

    // No other message has this tag in this subcontext of the well-known context.
    let comm = PmlComm::well_known_among(job.rank, RankList::from(0..job.size).into());
    let nothing = Buffer::empty();
    // SAFETY: an empty buffer is not read.
    let tell = |to| _ = unsafe { comm.send(Subcontext::User, to, 0, &nothing, Mode::Standard) };
    // SAFETY: an empty buffer is not written.
    let hear = |from| _ = unsafe { comm.recv(Subcontext::User, from as i32, 0, &nothing) };
    children.clone().for_each(hear);
    if let Some(parent) = parent {
        tell(parent);
        hear(parent);
    }
    children.for_each(tell);
}
