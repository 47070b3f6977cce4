//! What all threads share: the numbers of sites and communicators, the free rows, and the timeline.

use crate::lock::lock;
use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use trunkline_bootstrap::profile::{Communicator, Note, ProfileCounters, ROWS, SERIES, Site};
use trunkline_bootstrap::traffic::{TrafficCounters, clock};

/// The rest of the rows is for calls whose site and communicator there is no room to tell.
const DETAILED_ROWS: usize = ROWS - 1024;
const MOST_COMMUNICATORS: usize = 1024;
/// A program may open a file of another name at every step. Later ones go by the site that made them.
const MOST_NAMES: usize = 256;

pub(super) static REGISTRY: OnceLock<Registry> = OnceLock::new();

pub(super) struct Registry {
    file: &'static TrafficCounters,
    pub counters: &'static ProfileCounters,
    pub is_moving_data: fn() -> bool,
    /// The nanoseconds that a reading of the clock takes.
    pub clock_cost: u64,
    tables: Mutex<Tables>,
    timeline: Mutex<()>,
}

#[derive(Default)]
struct Tables {
    sites: HashMap<Site, u32>,
    communicators: HashMap<Communicator, u32>,
    names: usize,
    /// The number of the site of each row that is in use.
    rows: Vec<u32>,
    by_number: Vec<Site>,
}

impl Registry {
    pub fn new(
        file: &'static TrafficCounters,
        counters: &'static ProfileCounters,
        is_moving_data: fn() -> bool,
    ) -> Self {
        const READINGS: u64 = 16;
        let time_readings = |_| {
            let start = clock();
            ((0..READINGS).fold(start, |_, _| clock()) - start) / READINGS
        };
        Self {
            file,
            counters,
            is_moving_data,
            clock_cost: (0..8).map(time_readings).min().unwrap_or(0).max(1),
            tables: Mutex::default(),
            timeline: Mutex::default(),
        }
    }

    /// Whether a new row can still have a site and a communicator.
    pub fn has_room(&self) -> bool {
        lock(&self.tables).rows.len() < DETAILED_ROWS
    }

    /// The number of a new row, from 1.
    pub fn new_row(&self, site: Site, communicator: u32) -> Option<u32> {
        let tables = &mut *lock(&self.tables);
        let row = self.counters.rows.get(tables.rows.len())?;
        let number = *tables.sites.entry(site).or_insert_with_key(|site| {
            tables.by_number.push(site.clone());
            let number = tables.by_number.len() as u32;
            self.file.write_note(&Note::Site(number, site.clone()));
            number
        });
        (row.subject).set(u64::from(communicator) << 32 | u64::from(number));
        tables.rows.push(number);
        Some(tables.rows.len() as u32)
    }

    fn number_of(&self, name: String, size: u32, origin_row: u32) -> u32 {
        let tables = &mut *lock(&self.tables);
        let mut communicator = Communicator {
            name,
            size,
            origin: None,
        };
        let has_room =
            tables.names < MOST_NAMES || tables.communicators.contains_key(&communicator);
        if communicator.name.is_empty() || !has_room {
            let site = tables.rows.get((origin_row as usize).wrapping_sub(1));
            communicator.name.clear();
            communicator.origin = site.map(|&site| tables.by_number[site as usize - 1].clone());
        }
        let next = tables.communicators.len() as u32 + 1;
        match tables.communicators.get(&communicator) {
            Some(&number) => number,
            None if next as usize > MOST_COMMUNICATORS => 0,
            None => {
                (self.file).write_note(&Note::Communicator(next, communicator.clone()));
                tables.names += usize::from(!communicator.name.is_empty());
                tables.communicators.insert(communicator, next);
                next
            }
        }
    }

    pub fn add_to_timeline(&self, end: u64, times: [u64; SERIES]) {
        let _turn = lock(&self.timeline);
        self.counters.add_to_timeline(end, times);
        self.counters.seen.set(end);
    }
}

/// What the profile knows a communicator by. Those that have the same size, and the same name or
/// else the same origin, count as one.
#[derive(Default)]
pub struct Label {
    /// One more than its number, or 0 until that is needed.
    pub(super) number: AtomicU32,
    /// The row of the call that made it.
    pub(super) origin: u32,
}

impl Label {
    /// Call it when the communicator has got another name.
    pub fn reset(&self) {
        self.number.store(0, Relaxed);
    }

    /// Its number, for which the communicator may have to `describe` its name and size.
    #[inline(always)]
    pub fn number(&self, describe: impl FnOnce() -> (String, usize)) -> u32 {
        match self.number.load(Relaxed) {
            0 => self.find_number(describe),
            known => known - 1,
        }
    }

    #[cold]
    #[inline(never)]
    fn find_number(&self, describe: impl FnOnce() -> (String, usize)) -> u32 {
        let (name, size) = describe();
        let number = (REGISTRY.get()).map_or(0, |it| it.number_of(name, size as u32, self.origin));
        self.number.store(number + 1, Relaxed);
        number
    }
}
