//! The [`Runtime`], which owns all the state of one rank.
//!
//! Calls find it with [`Runtime::current`] and use its worker inside [`Runtime::with_worker`]. What
//! the worker may not do under its lock, because it can block, is done here right after.

mod local;
mod sleepers;
mod tasks;

pub(crate) use sleepers::Watch;

use crate::bml::Pipe;
use crate::env::{Environment, Launcher, PluginServices, ProcessEnvironment};
use crate::error::Error;
use crate::loader::Framework;
use crate::lock::{Guarded, is_progress_thread, lock};
use crate::modex::ModexEntry;
use crate::traffic::Traffic;
use crate::watchdog::{CommRecords, transfers_of, waiting_threads, with_own_stack};
use crate::worker::{Presence, Worker};
use local::Locals;
use sleepers::Sleepers;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use tasks::Tasks;
use trunkline_bootstrap::traffic::TrafficCounters;
use trunkline_bootstrap::{Bootstrap, ProcessMapping};

/// The runtime of a real process. It is made at the first call, and starts with `init`.
static PROCESS: LazyLock<Runtime> =
    LazyLock::new(|| Runtime::new(Arc::new(ProcessEnvironment::new())));
/// The runtime that calls act on; null before the first.
static CURRENT: AtomicPtr<Runtime> = AtomicPtr::new(ptr::null_mut());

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

/// All the state of one rank.
///
/// A process has one, on which every call of this crate acts. A test or a simulator makes as many
/// more as it likes, each in its own [`Environment`], and runs code in one with [`enter`](Self::enter).
pub struct Runtime {
    worker: Guarded<Worker>,
    pub(crate) tasks: Tasks,
    pub(crate) sleepers: Sleepers,
    pub(crate) presence: Arc<Presence>,
    pub(crate) env: Arc<dyn Environment>,
    pub(crate) launcher: Launcher,
    pub(crate) services: Arc<PluginServices>,
    pub(crate) comms: Arc<CommRecords>,
    pub(crate) traffic: OnceLock<Traffic>,
    /// Whether a tool has asked for `traffic`, perhaps before the start.
    pub(crate) has_meters: Mutex<bool>,
    pub(crate) locals: Locals,
    /// Set by the first start.
    pub(crate) job: OnceLock<Job>,
    /// Which ranks share a host, if the job has several and its launcher says.
    pub(crate) mapping: OnceLock<ProcessMapping>,
    /// The open components, while it runs.
    pub(crate) components: Mutex<Option<Framework>>,
    /// How often it has stopped.
    pub(crate) generation: AtomicU32,
    /// Whether its job goes on when a rank dies. The start sets it, before other threads call.
    pub(crate) survives_deaths: AtomicBool,
    was_entered: AtomicBool,
}

impl Runtime {
    /// A runtime that has not started.
    pub fn new(env: Arc<dyn Environment>) -> Self {
        let services = Arc::<PluginServices>::default();
        let worker = Worker::new(env.clone(), services.notices.clone());
        Self {
            presence: worker.presence.clone(),
            worker: Guarded::new(worker),
            tasks: Tasks::default(),
            sleepers: Sleepers::default(),
            launcher: Launcher::new(env.clone()),
            env,
            services,
            comms: Arc::default(),
            traffic: OnceLock::new(),
            has_meters: Mutex::default(),
            locals: Locals::default(),
            job: OnceLock::new(),
            mapping: OnceLock::new(),
            components: Mutex::default(),
            generation: AtomicU32::new(0),
            survives_deaths: AtomicBool::new(false),
            was_entered: AtomicBool::new(false),
        }
    }

    /// Runs `body` with this runtime in place of the process's own.
    ///
    /// # Safety
    /// No other thread may use Trunkline meanwhile, nor while this runtime is dropped. Whatever is
    /// got from Trunkline inside, even by a `'static` reference, may be used and dropped only inside
    /// this runtime.
    pub unsafe fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        struct Restore<'a>(&'a Runtime);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.make_current();
            }
        }
        let _restore = Restore(Self::current());
        self.was_entered.store(true, Release);
        self.make_current();
        body()
    }

    fn make_current(&self) {
        Self::current().locals.set_current(false);
        CURRENT.store(ptr::from_ref(self).cast_mut(), Release);
        self.locals.set_current(true);
    }

    #[inline(always)]
    pub(crate) fn current() -> &'static Self {
        // SAFETY: it is the process's runtime, or one that `enter` keeps alive for as long as its
        // caller allows references to be used. The load pairs with the stores to `CURRENT`.
        unsafe { CURRENT.load(Acquire).as_ref() }.unwrap_or_else(Self::first_use)
    }

    #[cold]
    #[inline(never)]
    fn first_use() -> &'static Self {
        CURRENT.store(ptr::from_ref(&*PROCESS).cast_mut(), Release);
        &PROCESS
    }

    /// Counts traffic from now on, or from the start.
    pub(crate) fn start_counting(&self) -> Result<(), Error> {
        let mut has_meters = lock(&self.has_meters);
        *has_meters = true;
        if let Some(job) = self.job.get().filter(|_| self.traffic.get().is_none()) {
            let counters = TrafficCounters::create(job.size)
                .map_err(|cause| Error::new(format!("cannot make traffic counters: {cause}")))?;
            (self.traffic).get_or_init(|| Traffic::new(counters, job.oversubscribed));
        }
        Ok(())
    }

    pub(crate) fn is_of_process(&self) -> bool {
        ptr::eq(self, &*PROCESS)
    }

    /// Whether some thread holds its lock. An [`Environment`] can check with this that nothing
    /// blocks under it.
    pub fn is_locked(&self) -> bool {
        self.worker.try_with(|_| ()).is_none()
    }

    /// Whether a message that has met its receive is on its way. False while the lock is held.
    pub(crate) fn is_moving_data(&self) -> bool {
        self.worker.try_with(|it| it.pml.is_moving_data()) == Some(true)
    }

    /// Runs `body` under the lock, and then does what the worker has left for afterwards.
    ///
    /// That may need the launcher, so whoever holds the launcher uses `self.worker` directly, and
    /// calls this once it has let go.
    #[inline(always)]
    pub(crate) fn with_worker<R>(&self, body: impl FnOnce(&mut Worker) -> R) -> R {
        let (result, has_more) = self.worker.with(
            #[inline(always)]
            |worker| (body(worker), worker.before_unlock()),
        );
        if has_more {
            self.after_unlock();
        }
        result
    }

    #[cold]
    #[inline(never)]
    fn after_unlock(&self) {
        let work = self.worker.with(|worker| worker.pml.after_unlock.take());
        let work = work.unwrap_or_default();
        for peer in work.unresolved {
            if let Err(cause) = self.resolve(peer) {
                // The entry is missing if the peer has died early, or with its host.
                self.launcher
                    .lock()
                    .iter_mut()
                    .for_each(|it| self.take_verdicts(it));
                self.with_worker(|worker| worker.pml.give_up(peer, cause.to_string()));
            }
        }
        if work.has_failure {
            self.tasks.wake_all();
            self.end_sleep_if_imminent();
        }
        if let Some(traffic) = self.traffic.get() {
            for peer in work.rerouted {
                let route =
                    self.with_worker(|it| Some(it.pml.base.bml.pipe(peer).links()?.route()));
                traffic.note_route(peer, route.unwrap_or_default());
            }
        }
        if !work.suspected.is_empty() {
            self.request_verdicts(&work.suspected);
        }
        if work.checks_launcher {
            // Another thread may be waiting for the launcher, as in a spawn.
            let launcher = self.launcher.try_lock();
            let checked = launcher.map(|mut it| self.check_launcher(&mut it));
            if let Some(Err(cause)) = checked {
                self.abort(1, &cause.to_string());
            }
            // A sleeper must hear of what that has changed.
            self.with_worker(|_| ());
        }
        self.deliver_notices();
    }

    /// To a transport, a peer that is stopped or dead can look just like a dead path.
    fn request_verdicts(&self, suspected: &[u32]) {
        if let Some(mut launcher) = self.launcher.try_lock() {
            for &peer in suspected {
                launcher.request_verdict(self.worker.with(|it| it.pml.base.procs.id_of(peer)));
            }
            // The next regular look reports a launcher that is gone.
            let _gone = launcher.poll();
            self.take_verdicts(&mut launcher);
        }
        self.with_worker(|_| ());
    }

    /// Acts on what the launcher has said of other processes. Once the caller has let go of the
    /// launcher, it must call [`Self::with_worker`].
    pub(crate) fn take_verdicts(&self, launcher: &mut Bootstrap) {
        for verdict in launcher.take_verdicts() {
            self.worker.with(|worker| worker.take_verdict(&verdict));
        }
    }

    /// Lets other ranks have the processor.
    pub(crate) fn yield_now(&self) {
        self.presence.set_yielding(true);
        self.env.yield_now();
        self.presence.set_yielding(false);
    }

    /// Keeps threads from sleeping on a view that a change outside the worker has made stale. A lock
    /// that their last look takes must have been released since that change.
    #[inline]
    pub(crate) fn end_sleep_if_imminent(&self) {
        if self.sleepers.is_anyone_about_to_sleep() {
            self.env.end_sleep();
        }
    }

    /// Opens a peer's pipe, after fetching its modex entry if need be.
    fn resolve(&self, peer: u32) -> Result<(), Error> {
        if !self.with_worker(|worker| worker.pml.rank_modules(peer))? {
            self.fetch_modex(&mut *self.launcher.lock()?, peer)?;
            self.with_worker(|worker| worker.pml.rank_modules(peer))?;
        }
        Ok(())
    }

    /// Runs `body` under the lock on a peer's pipe, whose links have been ranked.
    pub(crate) fn with_pipe<R>(
        &self,
        peer: u32,
        body: impl FnOnce(Pipe<'_>) -> R,
    ) -> Result<R, Error> {
        self.resolve(peer)?;
        Ok(self.with_worker(|worker| body(worker.pml.base.bml.pipe(peer))))
    }

    pub(crate) fn fetch_modex(&self, launcher: &mut Bootstrap, rank: u32) -> Result<(), Error> {
        let entry = (launcher.modex_entry(rank).map_err(Error::from))
            .and_then(|bytes| ModexEntry::decode(&bytes))
            .map_err(|cause| Error::new(format!("cannot reach rank {rank}: {cause}")))?;
        (self.worker).with(|worker| worker.pml.base.procs.add_rank(rank, entry))
    }

    /// Takes in what the launcher has sent, and tells it what the watchdog has seen.
    fn check_launcher(&self, launcher: &mut Bootstrap) -> Result<(), Error> {
        launcher.poll()?;
        self.take_verdicts(launcher);
        if is_progress_thread() {
            // The rest is for the program, which may have begun to sleep on the emptied socket.
            if launcher.has_buffered_input() {
                self.worker
                    .with(|worker| worker.pml.base.bml.mark_changed());
            }
        } else if launcher.take_snapshot_request() {
            let (mut snapshot, threads) =
                (self.worker).with(|it| (it.snapshot(&self.comms), waiting_threads(&it.watchdog)));
            for transfer in transfers_of(&mut snapshot) {
                let transport = transfer.peer.and_then(|id| self.transport_to(launcher, id));
                transfer.transport = transport.unwrap_or_default();
            }
            launcher.send_snapshot_with(&snapshot, &with_own_stack(threads));
        } else if (self.worker).with(|worker| worker.watchdog.take_stall(self.env.now())) {
            launcher.report_stall();
        }
        Ok(())
    }

    /// Like `resolve`, for a caller that holds the launcher. Returns the label of the primary link.
    fn transport_to(&self, launcher: &mut Bootstrap, id: u64) -> Option<String> {
        let peer = self.worker.with(|it| it.pml.base.procs.number_of(id))?;
        let is_known = self.worker.with(|worker| worker.pml.rank_modules(peer));
        if !is_known.ok()? {
            self.fetch_modex(launcher, peer).ok()?;
        }
        self.worker.with(|Worker { pml, .. }| {
            pml.rank_modules(peer).ok()?;
            Some(pml.base.bml.pipe(peer).links()?.primary().module.label())
        })
    }

    /// Shows the user the notices of plugins and of the protocols.
    pub(crate) fn deliver_notices(&self) {
        for (key, text) in self.services.notices.take() {
            (self.traffic.get()).inspect(|traffic| traffic.note_event(&key, &text));
            self.launcher.notice(&key, &text);
        }
    }

    pub(crate) fn abort(&self, code: i32, message: &str) -> ! {
        self.deliver_notices();
        if let Some(text) = self.traffic.get().and_then(|it| it.abort(code, message)) {
            self.launcher.notice("report", &text);
        }
        self.launcher.abort(code, message)
    }
}

/// [`Runtime::with_worker`] on the current runtime.
#[inline(always)]
pub(crate) fn with_worker<R>(body: impl FnOnce(&mut Worker) -> R) -> R {
    Runtime::current().with_worker(body)
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let drop_inside = || {
            // With the modules closed, no request that is dropped below waits for a peer.
            let components = lock(&self.components).take();
            self.with_worker(Worker::stop);
            self.tasks.clear();
            self.locals.clear();
            components.into_iter().for_each(Framework::close);
        };
        if self.was_entered.load(Acquire) {
            // SAFETY: the caller of `enter` has promised that no other thread uses Trunkline now.
            unsafe { self.enter(drop_inside) };
        }
    }
}
