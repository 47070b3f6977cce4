//! Keeps `mpirun` informed: it answers inquiries with a snapshot, and says when this rank stalls.

use super::{Engine, with_engine};
use crate::lock::is_shared;
use crate::pml::{Activity, Ob1, Pending};
use crate::watchdog::{self, Topic, WaitReason, threads};
use crate::{is_threaded, launcher};
use slab::Slab;
use std::ops::Range;
use std::time::Duration;
use trunkline_bootstrap::snapshot::{Cause, Collective, Direction, Evidence, Snapshot, Wait};

/// How often a rank that is busy in MPI looks for an inquiry.
const ATTENTION: Duration = Duration::from_millis(100);
/// A rank that has waited this long, with nothing happening, is stalled.
const STALL: Duration = Duration::from_millis(500);
/// How many pending transfers a snapshot lists.
const LISTED: usize = 4;

pub(super) struct Vigil {
    /// When to look at the launcher again; `Duration::MAX` if it never asks.
    pub attend_at: Duration,
    long_waits: Slab<LongWait>,
    /// How many long waits have begun.
    begun: u32,
    /// The latest mark, and when it was first seen.
    still: (u64, Duration),
    /// The launcher has heard of a stall since its last inquiry.
    told: bool,
    /// The mark at that inquiry.
    answered: Option<u64>,
}

struct LongWait {
    topic: Topic,
    call: Option<&'static str>,
    since: Duration,
    thread: i32,
    /// How often it has begun to look for its event since the last snapshot.
    looks: u32,
}

impl Vigil {
    pub const fn new(overseen: bool) -> Self {
        Self {
            attend_at: if overseen { ATTENTION } else { Duration::MAX },
            long_waits: Slab::new(),
            begun: 0,
            still: (0, Duration::ZERO),
            told: !overseen,
            answered: None,
        }
    }

    /// How long a sleep may last, if a stall is to be noticed.
    pub fn longest_sleep(&self) -> Option<Duration> {
        (!self.told).then_some(STALL)
    }

    pub fn is_overseen(&self) -> bool {
        self.attend_at != Duration::MAX
    }

    pub fn activity(&self) -> Activity {
        match self.long_waits.iter().next() {
            Some((_, wait)) if !is_shared() => Activity::Blocked(wait.topic),
            _ => Activity::Unknown,
        }
    }

    pub fn note_look(&mut self, wait: &Enlisted) {
        let looks = &mut self.long_waits[wait.0].looks;
        *looks = looks.saturating_add(1);
    }
}

/// A wait that snapshots show, until this is dropped.
pub(super) struct Enlisted(usize);

impl Enlisted {
    pub fn new(WaitReason(topic): WaitReason) -> Self {
        let thread = nix::unistd::gettid().as_raw();
        with_engine(|Engine { pml, vigil, .. }| {
            vigil.begun = vigil.begun.wrapping_add(1);
            Self(vigil.long_waits.insert(LongWait {
                topic,
                call: watchdog::own_call(),
                since: pml.now(),
                thread,
                looks: 0,
            }))
        })
    }
}

impl Drop for Enlisted {
    #[inline(never)]
    fn drop(&mut self) {
        with_engine(|engine| engine.vigil.long_waits.remove(self.0));
    }
}

impl Engine {
    /// Takes in what the launcher has sent, and tells it what it must know.
    #[cold]
    pub(super) fn attend(&mut self, now: Duration) {
        self.vigil.attend_at = now + ATTENTION;
        let mark = self.mark();
        if self.vigil.still.0 != mark {
            self.vigil.still = (mark, now);
        }
        let stalled = !self.vigil.long_waits.is_empty() && now >= self.vigil.still.1 + STALL;
        // Another thread may be waiting for the launcher, as in a spawn.
        let asked = launcher::unless_busy(|launcher| {
            launcher.poll()?;
            let asked = launcher.take_snapshot_request();
            if stalled && !asked && !std::mem::replace(&mut self.vigil.told, true) {
                launcher.report_stall();
            }
            Ok(asked)
        });
        match asked {
            Some(Ok(true)) => self.answer(now),
            Some(Err(cause)) => launcher::abort(1, &cause.to_string()),
            Some(Ok(false)) | None => {}
        }
    }

    fn answer(&mut self, now: Duration) {
        let snapshot = self.snapshot(now);
        let _connected = launcher::with(|launcher| {
            launcher.send_snapshot(&snapshot);
            Ok(())
        });
        (self.vigil.told, self.vigil.still.1) = (false, now);
        // The launcher asks twice in a row only if every rank was waiting the first time.
        if self.vigil.answered.replace(self.mark()) == Some(self.mark()) {
            self.pml.end_standstill();
        }
        // Every waiter must look again before the next snapshot.
        self.pml.stir();
    }

    /// Makes the next thorough round look at the launcher.
    pub(super) fn attend_soon(&mut self) {
        if self.vigil.is_overseen() {
            self.vigil.attend_at = Duration::ZERO;
        }
    }

    fn mark(&self) -> u64 {
        // Grows by one when a wait begins, and when one ends.
        let waits =
            (self.vigil.begun.wrapping_mul(2)).wrapping_sub(self.vigil.long_waits.len() as u32);
        u64::from(self.pml.events()) << 32 | u64::from(waits)
    }

    fn snapshot(&mut self, now: Duration) -> Snapshot {
        let evidence = self.evidence();
        let Self { pml, vigil, .. } = self;
        let mut awaited: Vec<_> = pml.pending().take(LISTED).collect();
        let pending = awaited.iter().map(|&it| pml.describe(it)).collect();
        let mut waits = Vec::new();
        for (_, wait) in &mut vigil.long_waits {
            wait.looks = 0;
            let transfer = transfer_of(pml, wait.topic);
            awaited.extend(transfer);
            waits.push(Wait {
                call: wait.call.map(str::to_owned),
                seconds: now.saturating_sub(wait.since).as_secs_f64(),
                cause: match transfer {
                    Some(transfer) => Cause::Transfer(pml.describe(transfer)),
                    None => other_cause(pml, wait.topic),
                },
            });
        }
        Snapshot {
            waits,
            latest_call: watchdog::latest_call().map(str::to_owned),
            pending,
            pending_count: pml.pending().count(),
            near_misses: pml.near_misses(&awaited),
            histories: watchdog::histories(),
            evidence,
        }
    }

    fn evidence(&mut self) -> Evidence {
        let waits = || self.vigil.long_waits.iter().map(|(_, wait)| wait);
        let (threads, switches) = match is_threaded() || is_shared() {
            true => threads::census(&waits().map(|wait| wait.thread).collect::<Vec<_>>()),
            false => Default::default(),
        };
        Evidence {
            mark: self.mark().wrapping_add(switches),
            // A look follows each count, so the second count shows that the first look is over.
            looked: waits().all(|wait| wait.looks >= 2),
            moving: self.pml.is_moving(),
            accounts: self.pml.accounts(),
            threads,
        }
    }
}

fn transfer_of(pml: &Ob1, topic: Topic) -> Option<Pending> {
    match topic {
        Topic::Request(id) => pml.request(id),
        Topic::DirectReceive => pml.direct_receive(),
        Topic::Probe(pattern) => {
            let mut probe = pml.awaiting(pattern);
            probe.direction = Direction::Probe;
            Some(probe)
        }
        _ => None,
    }
}

fn other_cause(pml: &Ob1, topic: Topic) -> Cause {
    match topic {
        Topic::Outside => Cause::Outside,
        Topic::Finalize => Cause::Finalize,
        Topic::Collective(context, entry) => {
            let Some(label) = watchdog::label_of(context) else {
                return Cause::Anything;
            };
            let members = label.groups.iter().flat_map(|group| group.iter());
            Cause::Collective(Collective {
                communicator: label.communicator(),
                members: runs(members.map(|peer| pml.id_of(peer.0)).collect()),
                entry,
            })
        }
        _ => Cause::Anything,
    }
}

fn runs(mut ids: Vec<u64>) -> Vec<Range<u64>> {
    ids.sort_unstable();
    let runs = ids.chunk_by(|one, next| one + 1 == *next);
    runs.map(|run| run[0]..run[0] + run.len() as u64).collect()
}
