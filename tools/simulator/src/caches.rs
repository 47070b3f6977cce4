//! The cache lines of shared regions: who holds each, and what it costs to fetch one.
//!
//! A core keeps a line until another writes it. Flags and short data are followed line by line. Each
//! line of longer data counts as a transfer whenever it is read or written.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::machine::{LINE, Machine};
use crate::schedule::{Chain, Clock};

/// The longest data that is followed line by line.
const SHORT: usize = 2 * LINE;

#[derive(Default)]
struct Line {
    writer: Option<usize>,
    written_at: f64,
    chain: Chain,
    holders: FixedBitSet,
    /// How many last-level caches have fetched it since. The writer's serves one at a time.
    fetches: u32,
    /// The ranks that wait for it to change.
    watchers: Vec<usize>,
    /// Those that waited for the last write, and so began to fetch it at once.
    woken: Vec<usize>,
}

/// A core that uses shared memory.
pub(crate) struct Core<'a> {
    pub machine: &'a Machine,
    pub number: usize,
    pub rank: usize,
    pub clock: &'a mut Clock,
    /// The time of a handoff to the farthest core that the job uses.
    pub farthest: f64,
}

#[derive(Default)]
pub(crate) struct Caches {
    lines: FxHashMap<usize, Line>,
    pub transfers: u64,
}

fn lines_of(address: usize, len: usize) -> std::ops::Range<usize> {
    address / LINE..(address + len).div_ceil(LINE)
}

impl Line {
    /// Returns whether that takes a transfer.
    fn fetch(&mut self, core: &Core) -> bool {
        let per_cache = core.machine.cores[0];
        self.holders.grow(core.machine.cores[3]);
        let first = core.number / per_cache * per_cache;
        self.fetches += u32::from(!self.holders.contains_any_in_range(first..first + per_cache));
        !self.holders.put(core.number)
    }
}

impl Caches {
    /// A look that finds a word unchanged. The rank is named by the next [`write`](Self::write).
    pub fn watch(&mut self, core: &Core, address: usize) {
        let line = self.lines.entry(address / LINE).or_default();
        self.transfers += u64::from(line.fetch(core));
        if !line.watchers.contains(&core.rank) {
            line.watchers.push(core.rank);
        }
    }

    /// Waits until the first of `len` bytes is there. The caller adds the time of moving them.
    pub fn read(&mut self, core: &mut Core, address: usize, len: usize) {
        let (lines, gap) = (lines_of(address, len), core.machine.line_gap());
        if len > SHORT || !self.lines.contains_key(&lines.start) {
            self.transfers += lines.len() as u64;
            core.clock.now = (core.clock.now + gap).max(core.clock.stalled_at + core.farthest);
            return;
        }
        for number in lines {
            let line = self.lines.entry(number).or_default();
            let is_missed = line.fetch(core);
            self.transfers += u64::from(is_missed);
            let Some(writer) = line.writer.filter(|&it| is_missed && it != core.number) else {
                continue;
            };
            let queued = f64::from(line.fetches.saturating_sub(1)) * gap;
            let delay = core.machine.handoff_between(writer, core.number) + queued;
            let clock = &mut *core.clock;
            clock.chain = clock.chain.max(Chain(line.chain.0, line.chain.1 + 1));
            let asked_at = if line.woken.contains(&core.rank) {
                0.0
            } else {
                clock.stalled_at
            };
            clock.now = (clock.now + gap).max(line.written_at.max(asked_at) + delay);
            if line.written_at + delay > clock.now - gap {
                clock.stalled_at = clock.now;
            }
        }
    }

    /// Returns the ranks that wait for one of the lines.
    pub fn write(&mut self, core: &mut Core, address: usize, len: usize) -> Vec<usize> {
        let (lines, mut watchers) = (lines_of(address, len), Vec::new());
        if len > SHORT {
            self.transfers += lines.len() as u64;
            return watchers;
        }
        for number in lines {
            let line = self.lines.entry(number).or_default();
            line.holders.grow(core.machine.cores[3]);
            let is_rewritten = line.holders.ones().all(|it| it == core.number);
            self.transfers += u64::from(!is_rewritten);
            // The time of a handoff covers taking a line from its readers, but not from another writer.
            if let Some(writer) = line.writer.filter(|&it| it != core.number) {
                let handoff = core.machine.handoff_between(writer, core.number);
                core.clock
                    .stall_until(core.clock.now.max(line.written_at) + handoff);
            }
            line.holders.clear();
            line.holders.insert(core.number);
            (line.writer, line.fetches) = (Some(core.number), 0);
            (line.written_at, line.chain) = (core.clock.now, core.clock.chain);
            if !line.watchers.is_empty() || !is_rewritten {
                line.woken = std::mem::take(&mut line.watchers);
                watchers.extend(&line.woken);
            }
        }
        watchers
    }
}
