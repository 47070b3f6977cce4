//! The part of a rank's [traffic file](crate::traffic) that says where its time went.
//!
//! The rank adds to [`ProfileCounters`], whose size is fixed, and explains their numbers with
//! [`Note`]s in the journal. Its launcher reads both into [`ProfileTotals`].

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use trunkline_symbols::{CodeAddress, Frame};

/// How many rows a rank has.
pub const ROWS: usize = 5120;
/// How many threads can have their unfinished calls counted.
pub const THREADS: usize = 64;
/// How many buckets the timeline has.
pub const BUCKETS: usize = 128;
/// A bucket holds the time that was spent waiting for partners, then the rest for each [`Kind`].
pub const SERIES: usize = 1 + Kind::ALL.len();
/// The first buckets are 2 to the power of this many nanoseconds long.
const FIRST_SHIFT: u32 = 17;

/// What a call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are chapters of the standard")]
pub enum Kind {
    PointToPoint,
    Collective,
    OneSided,
    File,
    Other,
}

impl Kind {
    /// Every kind, in the order of their numbers.
    pub const ALL: [Self; 5] = [
        Self::PointToPoint,
        Self::Collective,
        Self::OneSided,
        Self::File,
        Self::Other,
    ];
}

/// A number in the file. Only one thread at a time changes it.
#[derive(Default)]
#[repr(transparent)]
pub struct Word(AtomicU64);

#[expect(missing_docs, reason = "they are those of a cell")]
impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// One thread's calls from one site, on one communicator. Times are in nanoseconds.
#[derive(Default)]
#[repr(C)]
pub struct Row {
    /// The number of its [`Note::Site`], and above 32 bits that of its [`Note::Communicator`].
    pub subject: Word,
    /// The calls that have begun.
    pub calls: Word,
    /// The data of those that have succeeded.
    pub bytes: Word,
    /// The time in those that have ended.
    pub time: Word,
    /// The part of that which was spent waiting for a partner.
    pub late: Word,
    /// The count of calls at the latest one that was timed.
    pub last_timed: Word,
    /// The count at which to time the next.
    pub next_timed: Word,
    /// A moving average of the time in which a call is not idle.
    pub busy: Word,
}

/// The call that a thread is in.
#[derive(Default)]
#[repr(C)]
pub struct OpenCall {
    /// Its row, from 1, or 0 between calls.
    pub row: Word,
    /// When it began, or if it is not being timed, when it first was idle. Until then it is 0.
    pub since: Word,
    /// Keeps threads out of each other's cache lines.
    _padding: [Word; 6],
}

/// Times are those of [`clock`](crate::traffic::clock), and durations are in nanoseconds.
#[repr(C)]
pub struct ProfileCounters {
    /// [`Self::MAGIC`].
    pub(crate) magic: Word,
    /// When MPI had started.
    pub started: Word,
    /// When it had stopped, or 0.
    pub ended: Word,
    /// The latest time at which the rank is known to have lived.
    pub seen: Word,
    /// The most threads that were alive at once and had called MPI.
    pub threads: Word,
    /// The processor time of all threads.
    pub processor_time: Word,
    /// How long the most delayed thread was ready to run, and had no processor.
    pub delay: Word,
    /// How long several threads were ready to run.
    pub parallel_time: Word,
    /// That time, multiplied by their number.
    pub parallel_demand: Word,
    /// How often the buckets have doubled.
    doublings: Word,
    timeline: [[Word; SERIES]; BUCKETS],
    /// One for each thread.
    pub open: [OpenCall; THREADS],
    /// Those in use come first.
    pub rows: [Row; ROWS],
}

impl ProfileCounters {
    /// Older ranks have their journal here, which never begins like this.
    pub(crate) const MAGIC: u64 = u64::from_ne_bytes(*b"\xfeprofile");

    /// Adds `times` to the timeline, as the series' shares of a stretch that ends at `end`.
    pub fn add_to_timeline(&self, end: u64, times: [u64; SERIES]) {
        let end = end.saturating_sub(self.started.get()).max(1);
        let shift = || FIRST_SHIFT + (self.doublings.get() as u32).min(u64::BITS - FIRST_SHIFT - 1);
        while (end - 1) >> shift() >= BUCKETS as u64 {
            self.double_buckets();
        }
        let length = (times.iter().fold(0, |sum, &time| time.saturating_add(sum))).clamp(1, end);
        let (start, shift) = (end - length, shift());
        for bucket in start >> shift..=(end - 1) >> shift {
            let first = start.max(bucket << shift);
            let last = (end - 1).min(bucket << shift | ((1 << shift) - 1));
            let share = (last - first + 1) as f64 / length as f64;
            for (word, time) in self.timeline[bucket as usize].iter().zip(times) {
                word.add((time as f64 * share) as u64);
            }
        }
    }

    fn double_buckets(&self) {
        for (bucket, words) in self.timeline.iter().enumerate() {
            for (series, word) in words.iter().enumerate() {
                let halves = self.timeline.iter().skip(2 * bucket).take(2);
                word.set(halves.fold(0, |sum, half| half[series].get().saturating_add(sum)));
            }
        }
        self.doublings.add(1);
    }
}

/// A place from which the program calls a function.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Site {
    /// The MPI function.
    pub call: String,
    /// What it is for. A wait is for whatever its request is for.
    pub kind: Kind,
    /// The calls that led to it, innermost first, as far as they are needed to find the program's.
    pub stack: Vec<CodeAddress>,
    /// The place in the source, if the language has told it.
    pub source: Option<Box<Frame>>,
}

/// The communicators, windows or files that have all this in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Communicator {
    /// The name that the program gave them, or nothing.
    pub name: String,
    /// The number of their ranks.
    pub size: u32,
    /// If they have no name, the site that made them.
    pub origin: Option<Site>,
}

/// What a launcher knows of a rank that it has started itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    /// The name of its host.
    pub host: String,
    /// Its program and arguments.
    pub command: Vec<String>,
    /// When it started MPI, in seconds since 1970.
    pub started: u64,
    /// The reports to write, with whole paths.
    pub reports: Vec<String>,
}

/// An entry of the journal. Sites and communicators are numbered from 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Note {
    /// Explains a number in [`Row::subject`].
    Site(u32, Site),
    /// Explains the other.
    Communicator(u32, Communicator),
    /// The processors on which its threads have been allowed to run, as in `0-3,8`.
    Processors(String),
    /// The name of an RDMA adapter of its host that has an active port.
    Adapter(String),
    /// Only under another launcher.
    Process(Process),
    /// The exit status and the cause with which it has ended the job, under another launcher.
    Aborted(u8, String),
}

/// What was counted for one site and communicator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowTotals {
    /// Where the calls were made.
    pub site: Site,
    /// An index into [`ProfileTotals::communicators`].
    pub communicator: Option<u32>,
    /// The calls, their bytes, their nanoseconds, and those of them that partners were late.
    pub counts: [u64; 4],
}

/// The launcher's side. Durations are in nanoseconds, and most fields are the counters'.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the counters and the notes explain them")]
pub struct ProfileTotals {
    pub duration: u64,
    pub has_ended: bool,
    pub threads: u64,
    pub processor_time: u64,
    pub delay: u64,
    pub parallel_time: u64,
    pub parallel_demand: u64,
    /// The time in the calls in which the rank died.
    pub unfinished: u64,
    pub processors: String,
    pub adapter: Option<String>,
    pub process: Option<Process>,
    pub aborted: Option<(u8, String)>,
    pub timeline: Timeline,
    pub communicators: Vec<Communicator>,
    pub rows: Vec<RowTotals>,
}

/// Nanoseconds in MPI, for each stretch of time since the start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// A bucket is 2 to the power of this many nanoseconds long.
    pub shift: u32,
    /// At most [`BUCKETS`].
    pub buckets: Vec<[u64; SERIES]>,
}

/// Adds each of `more` to its like.
pub fn add_each<const N: usize>(sums: &mut [u64; N], more: &[u64; N]) {
    (sums.iter_mut().zip(more)).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
}

impl Timeline {
    /// Doubles the length of the buckets.
    pub fn double(&mut self) {
        let join = |halves: &[[u64; SERIES]]| {
            let mut sum = [0; SERIES];
            halves.iter().for_each(|half| add_each(&mut sum, half));
            sum
        };
        self.buckets = self.buckets.chunks(2).map(join).collect();
        self.shift += 1;
    }

    /// Doubles the buckets until they have this `shift`.
    pub fn coarsen_to(&mut self, shift: u32) {
        (self.shift..shift.min(u64::BITS)).for_each(|_| self.double());
    }
}

impl ProfileTotals {
    /// `counters` is a copy, to which the calls are added that were still open at the time `until`.
    pub(crate) fn new(counters: &ProfileCounters, notes: Vec<Note>, until: u64) -> Self {
        let mut totals = Self {
            duration: until.saturating_sub(counters.started.get()),
            has_ended: counters.ended.get() != 0,
            threads: counters.threads.get(),
            processor_time: counters.processor_time.get(),
            delay: counters.delay.get(),
            parallel_time: counters.parallel_time.get(),
            parallel_demand: counters.parallel_demand.get(),
            ..Self::default()
        };
        let (mut sites, mut communicators) = (HashMap::new(), HashMap::new());
        for note in notes {
            match note {
                Note::Site(number, site) => _ = sites.insert(number, site),
                Note::Communicator(number, communicator) => {
                    communicators.insert(number, totals.communicators.len() as u32);
                    totals.communicators.push(communicator);
                }
                Note::Processors(list) => totals.processors = list,
                Note::Adapter(name) => totals.adapter = Some(name),
                Note::Process(process) => totals.process = Some(process),
                Note::Aborted(status, cause) => totals.aborted = Some((status, cause)),
            }
        }
        let site_of = |row: &Row| sites.get(&(row.subject.get() as u32));
        for open in counters.open.iter().filter(|open| open.since.get() != 0) {
            let row = counters.rows.get((open.row.get() as usize).wrapping_sub(1));
            let Some((row, site)) = row.zip(row.and_then(site_of)) else {
                continue;
            };
            let (time, mut times) = (until.saturating_sub(open.since.get()), [0; SERIES]);
            let is_late = site.kind != Kind::File;
            times[if is_late { 0 } else { 1 + site.kind as usize }] = time;
            row.time.add(time);
            row.late.add(times[0]);
            counters.add_to_timeline(until, times);
            if !totals.has_ended {
                totals.unfinished = totals.unfinished.saturating_add(time);
            }
        }
        counters.add_to_timeline(until, [0; SERIES]);
        let shift = FIRST_SHIFT + counters.doublings.get().min(46) as u32;
        let used = totals.duration.div_ceil(1 << shift) as usize;
        let read = |words: &[Word; SERIES]| words.each_ref().map(Word::get);
        let buckets = counters.timeline.iter().take(used).map(read).collect();
        totals.timeline = Timeline { shift, buckets };
        let row_totals = |row: &Row| {
            Some(RowTotals {
                site: site_of(row)?.clone(),
                communicator: (communicators.get(&((row.subject.get() >> 32) as u32))).copied(),
                counts: [&row.calls, &row.bytes, &row.time, &row.late].map(Word::get),
            })
        };
        totals.rows = joined(counters.rows.iter().filter_map(row_totals));
        totals
    }

    /// Keeps the `most` rows with the most time, and sums up the rest by function.
    pub fn keep_heaviest(&mut self, most: usize) {
        (self.rows).sort_by_key(|row| std::cmp::Reverse(row.counts[2]));
        for row in self.rows.iter_mut().skip(most) {
            (row.site.stack, row.site.source, row.communicator) = (Vec::new(), None, None);
        }
        let mut kept = BTreeMap::new();
        for number in self.rows.iter_mut().flat_map(|row| &mut row.communicator) {
            let next = kept.len() as u32;
            *number = *kept.entry(*number).or_insert(next);
        }
        let mut kept = Vec::from_iter(kept);
        kept.sort_by_key(|&(_, new)| new);
        let communicator = |(old, _)| self.communicators[old as usize].clone();
        self.communicators = kept.into_iter().map(communicator).collect();
        self.rows = joined(std::mem::take(&mut self.rows).into_iter());
    }
}

/// Adds up the rows of one site and communicator.
fn joined(rows: impl Iterator<Item = RowTotals>) -> Vec<RowTotals> {
    let mut sums = BTreeMap::<_, [u64; 4]>::new();
    for row in rows {
        let sum = sums.entry((row.site, row.communicator)).or_default();
        add_each(sum, &row.counts);
    }
    let row = |((site, communicator), counts)| RowTotals {
        site,
        communicator,
        counts,
    };
    sums.into_iter().map(row).collect()
}
