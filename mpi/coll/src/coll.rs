//! The collectives of one communicator: it numbers the calls and hands them to its modules.
//!
//! A new communicator has only the module that serves every call, so it costs no message. One
//! call, the same on every rank, has `select` add the modules that need setting up.

use std::sync::{Arc, OnceLock};
use std::task::Poll;

use trunkline_framework::{Guarded, PmlComm, may_have_faults};

use crate::base::TAGS_PER_CALL;
use crate::component::Component;
use crate::select::{self, Kind, Module, run_module};
use crate::turns::{Turn, Turns};
use crate::{Collective, Result};

/// Each kind of call cycles through this many tags.
const TAG_RANGE: u64 = 1 << 29;

/// The collective state of one communicator. Making it communicates nothing.
pub struct Coll {
    local: Arc<PmlComm>,
    remote: Option<Arc<PmlComm>>,
    /// The kind of the calls that take turns.
    kind: Kind,
    /// Counts each kind of call. MPI forbids concurrent collective calls on a communicator, but
    /// safe Rust can make them, and they must not share a turn.
    calls: Guarded<[u64; 4]>,
    turns: Turns,
    /// The modules that are asked first, by the call whose turn it is.
    modules: OnceLock<Vec<Module>>,
    /// The module that serves all the rest.
    fallback: Module,
    nonblocking: OnceLock<Box<Coll>>,
}

/// The place of one call in the order of its communicator's collectives.
#[derive(Clone, Copy, Debug)]
pub struct CallId {
    tag: i32,
    turn: Option<u64>,
}

/// A call that has its place in the order, and is yet to run.
#[must_use = "later collectives wait for this one"]
pub struct Call<'a> {
    coll: &'a Coll,
    id: CallId,
}

impl Coll {
    /// For an intracommunicator.
    pub fn new(comm: Arc<PmlComm>) -> Self {
        Self::of_kind(Kind::Blocking, comm, None)
    }

    /// For an intercommunicator. `local` addresses this rank's own group, and its collective
    /// subcontext must serve nothing else.
    pub fn inter(local: Arc<PmlComm>, remote: Arc<PmlComm>) -> Self {
        Self::of_kind(Kind::Blocking, local, Some(remote))
    }

    fn of_kind(kind: Kind, local: Arc<PmlComm>, remote: Option<Arc<PmlComm>>) -> Self {
        let (fallback, setup_call) = select::at_creation(&local, remote.as_ref(), kind);
        Self {
            local,
            remote,
            kind,
            calls: Guarded::default(),
            turns: Turns::starting_at(setup_call),
            modules: OnceLock::new(),
            fallback,
            nonblocking: OnceLock::new(),
        }
    }

    /// The state for the non-blocking calls. The standard asks for one order of all calls, but
    /// other libraries let ranks interleave the two kinds differently, and programs rely on that.
    #[inline]
    pub fn nonblocking(&self) -> &Self {
        let make = || Self::of_kind(Kind::Nonblocking, self.local.clone(), self.remote.clone());
        self.nonblocking.get_or_init(|| Box::new(make()))
    }

    /// The state for one persistent collective. Ranks may start these in different orders, so each
    /// has its own turns and modules.
    pub fn for_persistent(&self) -> Self {
        Self::of_kind(Kind::Persistent, self.local.clone(), self.remote.clone())
    }

    /// The id for the next start of the collective that has this state and that [`persistent_id`](Self::persistent_id).
    #[inline]
    pub fn next_start(&self, CallId { tag, .. }: CallId) -> CallId {
        CallId {
            tag,
            ..self.next_id()
        }
    }

    /// Takes the next place in the order, to pass to [`resume`](Self::resume) once.
    #[inline]
    pub fn next_id(&self) -> CallId {
        self.count(self.kind, true)
    }

    /// The id for a neighbourhood collective, which must not wait for ranks that are no neighbours.
    #[inline]
    pub fn neighbor_id(&self) -> CallId {
        self.count(Kind::Neighbor, false)
    }

    /// The id of a persistent collective. A start that runs under it takes no turn, and uses only messages.
    pub fn persistent_id(&self) -> CallId {
        self.count(Kind::Persistent, false)
    }

    #[inline]
    fn count(&self, kind: Kind, takes_turn: bool) -> CallId {
        let number = self.calls.with(|calls| {
            let next = &mut calls[kind as usize];
            std::mem::replace(next, *next + 1)
        });
        CallId {
            tag: (kind as u64 * TAG_RANGE + number * TAGS_PER_CALL % TAG_RANGE) as i32,
            turn: takes_turn.then_some(number),
        }
    }

    /// Takes the next place in the order, to run a collective at once.
    #[inline]
    pub fn call(&self) -> Call<'_> {
        self.resume(self.next_id())
    }

    /// The call that has taken `id`.
    #[inline]
    pub fn resume(&self, id: CallId) -> Call<'_> {
        Call { coll: self, id }
    }

    #[cold]
    #[inline(never)]
    fn check(&self) -> Result {
        let fault = (self.local.fault()).or_else(|| self.remote.as_ref()?.fault());
        fault.map_or(Ok(()), Err)
    }

    #[cold]
    async fn set_up(&self, tag: i32, turn: &mut Turn<'_>) -> Result<&[Module]> {
        let modules = select::choose(&self.local, None, self.kind, Some(tag)).await;
        let mut modules = modules.inspect_err(|_| turn.make_last())?;
        // The last serves every call, and `fallback` does that without a turn.
        modules.pop();
        if modules.is_empty() {
            turn.make_last();
        }
        Ok(self.modules.get_or_init(|| modules))
    }
}

impl Call<'_> {
    pub(crate) fn local_size(&self) -> usize {
        self.coll.local.size() as usize
    }

    /// Has the best module that serves `collective` run it.
    ///
    /// # Safety
    /// See the [crate's contract](crate#safety).
    #[inline(always)]
    pub unsafe fn run(self, collective: &Collective) -> impl Future<Output = Result> {
        let Self { coll, id } = self;
        // Outside the future, the compiler still knows which collective this is.
        let is_empty = collective.is_empty();
        async move {
            let mut turn = match id.turn.map(|number| (number, coll.turns.try_take(number))) {
                Some((_, Poll::Ready(turn))) => turn,
                Some((number, Poll::Pending)) => coll.turns.take(number).await,
                None => None,
            };
            // A call that failed has left the ranks out of step, so no later one may begin.
            if may_have_faults() {
                coll.check()?;
            }
            let mut modules = match (&mut turn, coll.modules.get()) {
                (None, _) => [].iter(),
                (Some(_), Some(modules)) => modules.iter(),
                (Some(turn), None) => Box::pin(coll.set_up(id.tag, turn)).await?.iter(),
            };
            if is_empty {
                return Ok(());
            }
            loop {
                let module = modules.next().unwrap_or_else(|| {
                    turn = None;
                    &coll.fallback
                });
                if let Some(outcome) = run_module!(module, id.tag, collective, &mut turn) {
                    return outcome;
                }
            }
        }
    }
}
