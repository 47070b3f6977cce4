//! The tables of all caches, and the monitor that they share.

use crate::maps::page_size;
use crate::monitor::{self, Change, Monitor};
use crate::table::{Limits, Table};
use crate::unavailable::Unavailable;
use crate::userfaultfd::Probe;
use crate::watched::Watched;
use slab::Slab;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, mem, thread};

/// The bit of `access` that makes a registration pin its pages for writing. It is the value of
/// `IBV_ACCESS_LOCAL_WRITE`, and the cache adds it to whatever it keeps.
pub const LOCAL_WRITE: u32 = 1;

/// How often a lookup yields to a change that is under way, before it does without the cache.
const MOST_YIELDS: u32 = 32;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    tables: Slab::new(),
    monitor: None,
    clock: 0,
});

pub struct Registry {
    tables: Slab<Table>,
    monitor: Option<(Monitor, Watched)>,
    /// Counts lookups, to order the entries of all tables by age.
    clock: u64,
}

impl Registry {
    /// A forked child has none: the lock may be held by a thread that it lacks.
    pub fn lock() -> Option<MutexGuard<'static, Self>> {
        (!monitor::is_forked()).then(|| REGISTRY.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn add_table(&mut self, limits: Limits) -> Result<usize, Unavailable> {
        if self.monitor.is_none() {
            self.monitor = Some((Monitor::start()?, Watched::default()));
        }
        Ok(self.tables.insert(Table::new(limits)))
    }

    pub fn remove_table(&mut self, table: usize) {
        self.tables.remove(table);
        if self.tables.is_empty() {
            (self.monitor, self.tables) = (None, Slab::new());
        }
    }

    pub fn enforce_limits(&mut self, table: usize) {
        self.tables[table].make_room(0, 0);
    }

    /// Returns `None` if the memory cannot be cached.
    pub fn find_or_add<R: Send + Sync + 'static>(
        &mut self,
        table: usize,
        bytes: &Range<usize>,
        access: u32,
        mut register: impl FnMut(&Range<usize>, u32) -> io::Result<Arc<R>>,
    ) -> Option<Arc<R>> {
        let page = page_size();
        let pages = bytes.start & !(page - 1)..bytes.end.checked_add(page - 1)? & !(page - 1);
        if bytes.is_empty() || !self.tables[table].can_hold(pages.len()) || !self.watch(&pages) {
            return None;
        }
        self.clock += 1;
        if let Some(found) = self.tables[table].find(&pages, access, self.clock) {
            return found.downcast().ok();
        }
        // A probe does not say whose userfaultfd watches the memory, but this does.
        (self.monitor.as_ref()?.0.userfaultfd().register(&pages)).ok()?;
        let (range, access) = self.tables[table].absorb(&pages, access | LOCAL_WRITE, page);
        self.tables[table].make_room(range.len(), 1);
        let registration = (self.evicting(range.len(), || register(&range, access))).ok()?;
        self.tables[table].insert(range, access, registration.clone(), self.clock);
        Some(registration)
    }

    /// Returns true once the pages are watched, and the tables reflect all earlier changes.
    fn watch(&mut self, pages: &Range<usize>) -> bool {
        let mut has_added = false;
        for _ in 0..MOST_YIELDS {
            let Some((monitor, watched)) = &mut self.monitor else {
                break;
            };
            match watched.probe(monitor.userfaultfd(), pages) {
                Probe::Watched if monitor.has_published() => {
                    self.apply_changes();
                    return true;
                }
                Probe::Watched | Probe::Changing => thread::yield_now(),
                Probe::Unwatched => {
                    if mem::replace(&mut has_added, true) || !self.add_watch(pages) {
                        break;
                    }
                }
            }
        }
        false
    }

    fn add_watch(&mut self, pages: &Range<usize>) -> bool {
        // Applied later, the unmapping of what was here before would undo the new watch.
        self.apply_changes();
        self.monitor.as_mut().is_some_and(|(monitor, watched)| {
            watched.add(monitor.userfaultfd(), pages, |range| {
                invalidate(&mut self.tables, range);
            })
        })
    }

    pub fn apply_changes(&mut self) {
        let Some((monitor, watched)) = &mut self.monitor else {
            return;
        };
        while let Some(change) = monitor.next_change() {
            match change {
                Change::Discarded(range) => invalidate(&mut self.tables, &range),
                Change::Unmapped(range) => {
                    invalidate(&mut self.tables, &range);
                    watched.forget(range);
                }
                Change::Unknown => {
                    invalidate(&mut self.tables, &(0..usize::MAX));
                    watched.forget_unwatched(monitor.userfaultfd());
                }
            }
        }
    }

    /// Repeats `pin` while it lacks memory, and evicts the oldest entries of all tables in between.
    pub fn evicting<T>(
        &mut self,
        len: usize,
        mut pin: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        let mut wanted = len.max(1);
        loop {
            match pin() {
                Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory && self.evict(wanted) => {
                    wanted = wanted.saturating_mul(2);
                }
                outcome => return outcome,
            }
        }
    }

    /// Returns whether there was anything to evict.
    fn evict(&mut self, wanted: usize) -> bool {
        let mut freed = 0;
        while freed < wanted
            && let Some((_, table)) = (self.tables.iter_mut())
                .filter_map(|(_, table)| Some((table.oldest_unused()?, table)))
                .min_by_key(|&(age, _)| age)
            && let Some(len) = table.evict()
        {
            freed += len;
        }
        freed > 0
    }
}

fn invalidate(tables: &mut Slab<Table>, range: &Range<usize>) {
    (tables.iter_mut()).for_each(|(_, table)| table.invalidate(range));
}
