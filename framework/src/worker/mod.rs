//! The [`Worker`]: the part of a runtime that its one lock guards, and the rounds that drive it.
//!
//! Nothing here blocks. What might, such as fetching a modex entry, is noted in the PML's
//! `after_unlock`, and done by the runtime once it has released the lock.

mod idle;
mod pacing;
mod poller;
mod presence;

pub(crate) use idle::{IdlePolicy, Pause};
pub(crate) use poller::WakeSources;
pub(crate) use presence::Presence;

use crate::bml::{Bml, Settings, Transports};
use crate::env::{Environment, Notices};
use crate::lock::is_progress_thread;
use crate::pml::{Choice, Pml};
use crate::proc::ProcTable;
use crate::remote_jobs::RemoteJobs;
use crate::watchdog::{CommRecords, Watchdog, take_snapshot};
use idle::Yields;
use pacing::Pacing;
use poller::Poller;
use std::sync::Arc;
use std::time::Duration;
use trunkline_bootstrap::snapshot::Snapshot;
use trunkline_bootstrap::{Liveness, Verdict};

/// Whether a thread has armed the modules.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sleeper {
    None,
    Armed,
    /// The worker has changed since, and the sleep has been ended.
    Woken,
}

pub(crate) struct Worker {
    pub pml: Pml,
    pub remote_jobs: RemoteJobs,
    pub watchdog: Watchdog,
    pub pacing: Pacing,
    pub idle: IdlePolicy,
    pub yields: Yields,
    pub presence: Arc<Presence>,
    poller: Poller,
    sleeper: Sleeper,
    /// When timers need to run again.
    timer_at: Option<Duration>,
    env: Arc<dyn Environment>,
}

// SAFETY: the pointers in it lead to modules, which may change threads, and to buffers that their
// owners have lent for as long as they are used.
unsafe impl Send for Worker {}

impl Worker {
    /// A worker without modules, on which every operation fails.
    pub fn new(env: Arc<dyn Environment>, notices: Arc<Notices>) -> Self {
        let pml = Pml::new(Bml::new(
            env.clone(),
            notices,
            0,
            Transports::default(),
            Settings::default(),
        ));
        Self {
            poller: Poller::new(&pml),
            pml,
            remote_jobs: RemoteJobs::default(),
            watchdog: Watchdog::default(),
            pacing: Pacing::default(),
            idle: IdlePolicy::default(),
            yields: Yields::default(),
            presence: Arc::default(),
            sleeper: Sleeper::None,
            timer_at: None,
            env,
        }
    }

    /// `is_watched` says whether the launcher may ask for snapshots.
    pub fn start(&mut self, procs: ProcTable, bml: Bml, choice: Choice, is_watched: bool) {
        self.pml.start(procs, bml, choice);
        self.remote_jobs = RemoteJobs::default();
        self.watchdog = Watchdog::new(is_watched, self.survives_deaths(), self.now());
        self.poller = Poller::new(&self.pml);
    }

    /// Closes the modules, and fails whatever is left.
    pub fn stop(&mut self) {
        self.poller = Poller::new(&self.pml);
        self.pml.base.bml.close_modules();
        (self.pml).stop("MPI has been finalised in this process".to_owned());
    }

    pub fn survives_deaths(&self) -> bool {
        self.pml.base.bml.settings().survives_deaths
    }

    /// Acts on what the launcher says of other processes.
    pub fn take_verdict(&mut self, verdict: &Verdict) {
        /// Enough to empty the rings and sockets, unless others keep filling them.
        const MOST_ROUNDS: usize = 4096;
        if verdict.liveness == Liveness::Dead {
            // What they sent before their deaths can still be received.
            (0..MOST_ROUNDS).find(|_| !self.poll_all(true));
        }
        for id in verdict.ids() {
            match (verdict.liveness, self.pml.base.procs.number_of(id)) {
                (Liveness::Unknown, _) if !self.survives_deaths() => {}
                // Its transports have found it gone, and nobody knows better.
                (Liveness::Dead | Liveness::Unknown, _) => self.pml.declare_dead(id),
                (Liveness::Stopped, Some(peer)) => self.pml.base.bml.pipe(peer).excuse(),
                (Liveness::Running, Some(peer)) => self.pml.base.bml.pipe(peer).blame_network(),
                (_, None) => {}
            }
        }
        self.pml.work();
        self.note_event();
        // A module may have to clear up after them.
        self.hurry();
    }

    pub fn now(&self) -> Duration {
        self.env.now()
    }

    /// Notes something that may end a wait.
    #[inline(always)]
    pub fn note_event(&mut self) {
        self.watchdog.note_event();
        self.pml.base.bml.mark_changed();
    }

    /// Ends a burst of sends, and counts a call that may end without a wait. Returns whether that
    /// call must see if a round is overdue.
    #[inline(always)]
    pub fn flush_and_count(&mut self) -> bool {
        self.pml.base.bml.flush();
        self.pacing.count_call()
    }

    /// Tells the progress thread that the program makes progress itself.
    pub fn note_presence(&mut self, now: Duration) {
        if !is_progress_thread() {
            self.presence.note_seen(now);
            if self.is_armed() && self.presence.is_replaced() {
                self.pml.base.bml.mark_changed();
            }
        }
    }

    /// Reads the clock for a counted call. If a round is due, about how many calls have gone
    /// without one.
    #[inline(never)]
    pub fn overdue_calls(&mut self) -> Option<u32> {
        let now = self.now();
        self.note_presence(now);
        self.pacing.overdue_calls(now)
    }

    /// How to give way after a round that stood for so many `calls`, and was `busy` or followed
    /// activity. It was `in_vain` if it was made for a test or a probe, and found nothing.
    #[inline(always)]
    pub fn pause_after(&mut self, calls: u32, busy: bool, in_vain: bool) -> Pause {
        let busy = busy | std::mem::take(&mut self.pacing.has_worked);
        let is_crowded = self.idle.spins == 0 && self.yields.is_due_in_loop(busy);
        match self.pacing.is_spinning(calls, busy) {
            true if self.yields.are_allowed(self.pacing.polled_at) => Pause::TimedYield,
            true => Pause::Sleep,
            false if is_crowded && in_vain => Pause::Yield,
            false => Pause::None,
        }
    }

    /// One round over the hot modules, and now and then over all. `cost` is how long the caller has
    /// been away, in idle polls. Returns whether anything happened.
    #[inline(always)]
    pub fn poll(&mut self, cost: i32) -> bool {
        let busy = self.poller.poll_hot(&mut self.pml);
        if busy {
            self.note_event();
            self.pacing.has_worked = true;
        }
        self.pml.work();
        busy | (self.poller.pay(busy, cost) && self.poll_all(false))
    }

    /// One round over every module. It is thorough if that is `forced` or due.
    #[inline(never)]
    pub fn poll_all(&mut self, forced: bool) -> bool {
        let now = self.now();
        self.pacing.polled_at = now;
        self.note_presence(now);
        let thorough = forced || self.poller.is_thorough_due(now);
        let busy = self.poller.poll_rest(&mut self.pml, thorough);
        if busy {
            self.note_event();
        }
        self.pml.work();
        if thorough {
            self.run_timers(now);
        }
        busy
    }

    fn run_timers(&mut self, now: Duration) {
        let departures = self.remote_jobs.advance(&mut self.pml);
        self.timer_at = departures.into_iter().chain(self.pml.tick(now)).min();
        // Only the program can be stuck, and only it answers the launcher.
        let is_program = !is_progress_thread();
        if is_program
            && let Some((ob1, base)) = self.pml.ob1()
            && ob1.credits.is_stalled()
        {
            let (awaited, is_watched) = (self.watchdog.awaited(), self.watchdog.is_watched());
            (ob1.credits).relieve_stall(base, &mut ob1.receiver, awaited, is_watched);
            self.pml.work();
        }
        self.poller.end_thorough(now);
        if (is_program || self.survives_deaths()) && self.watchdog.observe(now) {
            self.pml.after_unlock().checks_launcher = true;
        }
        self.pml.needs_care_at_unlock |= self.pml.base.bml.notices().has_any();
    }

    /// Answers the launcher.
    pub fn snapshot(&mut self, comms: &CommRecords) -> Snapshot {
        let mut snapshot = take_snapshot(&mut self.pml, &self.remote_jobs, &self.watchdog, comms);
        // It may be halfway through a task that will send something.
        snapshot.evidence.moving |= self.presence.is_replaced();
        // The launcher asks twice in a row only if every rank was waiting the first time.
        if self.watchdog.note_snapshot(self.now())
            && let Some((ob1, base)) = self.pml.ob1()
        {
            ob1.credits.end_standstill(base, &ob1.receiver);
            self.pml.work();
        }
        // Every waiter must look again before the next snapshot.
        self.pml.base.bml.mark_changed();
        snapshot
    }

    /// Whether anything happened since the last call. If so, a sleeper's view is stale: it is woken.
    #[inline(always)]
    pub fn take_activity(&mut self) -> bool {
        let has_changed = self.pml.base.bml.take_changed();
        if has_changed && self.sleeper == Sleeper::Armed {
            self.sleeper = Sleeper::Woken;
            self.env.end_sleep();
        }
        has_changed
    }

    /// Call it before releasing the lock. Returns whether the runtime has something to do then.
    #[inline(always)]
    pub fn before_unlock(&mut self) -> bool {
        self.pml.needs_care_at_unlock && self.before_unlock_slowly()
    }

    #[cold]
    fn before_unlock_slowly(&mut self) -> bool {
        self.pml.needs_care_at_unlock = self.is_armed();
        if self.is_armed() {
            self.take_activity();
        }
        self.pml.after_unlock.is_some() || self.pml.base.bml.notices().has_any()
    }

    /// Makes the next idle round a thorough one over every module.
    pub fn hurry(&mut self) {
        self.poller.hurry();
    }

    pub fn is_armed(&self) -> bool {
        self.sleeper != Sleeper::None
    }

    /// Arms every module for a sleep, unless there is work after all.
    pub fn arm(&mut self) -> Option<WakeSources> {
        self.pml.base.bml.flush();
        self.pml.base.bml.take_changed();
        if self.poll_all(true) || self.pml.base.bml.take_changed() {
            return None;
        }
        let mut sources = self.poller.arm(self.pml.base.bml.modules())?;
        sources.limit(self.timer_at.map(|at| at.saturating_sub(self.now())));
        sources.limit((self.watchdog.longest_sleep()).filter(|_| !is_progress_thread()));
        (self.sleeper, self.pml.needs_care_at_unlock) = (Sleeper::Armed, true);
        Some(sources)
    }

    pub fn disarm(&mut self) {
        self.poller.disarm();
        self.sleeper = Sleeper::None;
    }
}
