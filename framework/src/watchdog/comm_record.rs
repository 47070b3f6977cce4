//! What snapshots say about a communicator: its name, its members and its latest collectives.
//!
//! Each communicator keeps a [`CommRecord`], which is listed in its runtime's [`CommRecords`].

use crate::group::Members;
use crate::lock::lock;
use crate::pml::{Awaited, WaitReason};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use trunkline_bootstrap::snapshot::{Communicator, Entry, History, Kind};

/// A snapshot has the collectives of this many communicators at most.
const MAX_HISTORIES: usize = 256;

/// The records by context id. No other lock is taken under this one or under a name's.
#[derive(Default)]
pub(crate) struct CommRecords(Mutex<BTreeMap<u32, Arc<Facts>>>);

/// Describes a context for as long as it lives.
pub struct CommRecord {
    context: u32,
    facts: Arc<Facts>,
    list: Arc<CommRecords>,
}

pub(crate) struct Facts {
    identity: u64,
    /// The groups of the communicator.
    pub groups: Vec<Members>,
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
    pub(crate) fn listed_in(
        list: Arc<CommRecords>,
        context: u32,
        identity: u64,
        groups: Vec<Members>,
    ) -> Self {
        let facts = Arc::new(Facts {
            identity,
            groups,
            name: Mutex::default(),
            internal: AtomicBool::new(false),
            logs: Default::default(),
        });
        lock(&list.0).insert(context, facts.clone());
        Self {
            context,
            facts,
            list,
        }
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

    /// The reason of a wait for one of its collectives.
    pub fn collective(&self, entry: Entry) -> WaitReason {
        WaitReason(Awaited::Collective(self.context, entry))
    }
}

impl Drop for CommRecord {
    fn drop(&mut self) {
        let mut records = lock(&self.list.0);
        // The context may have been freed first, and have a new record by now.
        if (records.get(&self.context)).is_some_and(|facts| Arc::ptr_eq(facts, &self.facts)) {
            records.remove(&self.context);
        }
    }
}

impl Facts {
    pub fn communicator(&self) -> Communicator {
        Communicator {
            identity: self.identity,
            name: lock(&self.name).clone(),
            size: self.groups.iter().map(|group| group.list().len()).sum(),
        }
    }

    pub fn is_internal(&self) -> bool {
        self.internal.load(Relaxed)
    }
}

impl CommRecords {
    pub fn get(&self, context: u32) -> Option<Arc<Facts>> {
        lock(&self.0).get(&context).cloned()
    }

    /// The latest collectives of the oldest communicators that have had any.
    pub fn histories(&self) -> Vec<History> {
        let of = |facts: &Arc<Facts>| {
            [false, true].map(|blocking| History {
                identity: facts.identity,
                blocking,
                count: facts.logs[usize::from(blocking)].count.load(Relaxed),
                kinds: facts.logs[usize::from(blocking)].kinds.load(Relaxed),
            })
        };
        (lock(&self.0).values().flat_map(of))
            .filter(|history| history.count > 0)
            .take(MAX_HISTORIES)
            .collect()
    }
}
