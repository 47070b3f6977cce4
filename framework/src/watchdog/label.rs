//! What a context is to the program: a communicator with a name, members and collectives.

use super::{Entry, Kind, Topic, WaitReason};
use crate::Peer;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use trunkline_bootstrap::snapshot::{Communicator, History};

/// A snapshot has the collectives of this many communicators at most.
const MAX_HISTORIES: usize = 256;

/// No other lock is taken under this one or under a name's, so the engine may take them.
static BY_CONTEXT: Mutex<BTreeMap<u32, Arc<Facts>>> = Mutex::new(BTreeMap::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Describes a context for as long as it lives.
pub struct CommRecord {
    context: u32,
    facts: Arc<Facts>,
}

pub(crate) struct Facts {
    identity: u64,
    /// The groups of the communicator.
    pub groups: Vec<Arc<[Peer]>>,
    name: Mutex<String>,
    internal: AtomicBool,
    /// The non-blocking collectives, and the blocking ones.
    logs: [Log; 2],
}

/// MPI forbids concurrent collective calls on a communicator, so this has one writer.
#[derive(Default)]
struct Log {
    count: AtomicU64,
    kinds: AtomicU64,
}

impl CommRecord {
    /// `identity` is the same in every member of the `groups`, and in no other communicator.
    pub fn new(context: u32, identity: u64, groups: Vec<Arc<[Peer]>>) -> Self {
        let facts = Arc::new(Facts {
            identity,
            groups,
            name: Mutex::default(),
            internal: AtomicBool::new(false),
            logs: Default::default(),
        });
        lock(&BY_CONTEXT).insert(context, facts.clone());
        Self { context, facts }
    }

    /// The communicator's name, which is empty at first.
    pub fn name(&self) -> String {
        lock(&self.facts.name).clone()
    }

    /// Sets the [`name`](Self::name).
    pub fn set_name(&self, name: &str) {
        name.clone_into(&mut lock(&self.facts.name));
    }

    /// Says that its messages are the library's own.
    pub fn set_internal(&self) {
        self.facts.internal.store(true, Relaxed);
    }

    /// Logs a collective that all members enter in one order, and returns its [`Entry::number`].
    #[inline]
    pub fn log(&self, kind: Kind, blocking: bool) -> u64 {
        let Log { count, kinds } = &self.facts.logs[usize::from(blocking)];
        let number = count.load(Relaxed) + 1;
        kinds.store(kinds.load(Relaxed) << Kind::BITS | kind as u64, Relaxed);
        count.store(number, Relaxed);
        number
    }

    /// The subject of a wait for one of its collectives.
    pub fn collective(&self, entry: Entry) -> WaitReason {
        WaitReason(Topic::Collective(self.context, entry))
    }
}

impl Drop for CommRecord {
    fn drop(&mut self) {
        let mut labels = lock(&BY_CONTEXT);
        // The context may have been freed first, and have a new label by now.
        if (labels.get(&self.context)).is_some_and(|facts| Arc::ptr_eq(facts, &self.facts)) {
            labels.remove(&self.context);
        }
    }
}

impl Facts {
    pub fn communicator(&self) -> Communicator {
        Communicator {
            identity: self.identity,
            name: lock(&self.name).clone(),
            size: self.groups.iter().map(|group| group.len()).sum(),
        }
    }

    pub fn is_internal(&self) -> bool {
        self.internal.load(Relaxed)
    }
}

pub(crate) fn label_of(context: u32) -> Option<Arc<Facts>> {
    lock(&BY_CONTEXT).get(&context).cloned()
}

/// The latest collectives of the oldest communicators that have had any.
pub(crate) fn histories() -> Vec<History> {
    let of = |facts: &Arc<Facts>| {
        [false, true].map(|blocking| History {
            identity: facts.identity,
            blocking,
            count: facts.logs[usize::from(blocking)].count.load(Relaxed),
            kinds: facts.logs[usize::from(blocking)].kinds.load(Relaxed),
        })
    };
    (lock(&BY_CONTEXT).values().flat_map(of))
        .filter(|history| history.count > 0)
        .take(MAX_HISTORIES)
        .collect()
}
