//! Collective access that merges the small, interleaved pieces of many processes.
//!
//! The file is covered in rounds. In each, every *aggregator* takes one *domain* of it: the others
//! send it their pieces of that domain, or ask for them, and it makes one large access.

use std::io;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use trunkline_datatype::Buffer;

use super::file_comm::FileComm;
use super::hints::Hints;
use super::pattern::{DomainBuffer, Pattern};
use super::staging::StagingBuffer;
use super::storage::{SMALL_PIECE, Storage};
use super::tiling::{Extent, Tiling};
use crate::raw::Result;

/// How many of an access's first pieces show whether its pieces are small.
const SAMPLE: usize = 32;
const PAGE: u64 = 4096;
/// Larger stripes would make domains too large.
const LARGEST_STRIPE: u64 = 64 << 20;

/// What a process tells the others about its access.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Outline {
    start: u64,
    end: u64,
    small_pieces: u32,
    ascends: u32,
}

/// What a process announces to each other process in a round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Announcement {
    patterns: u64,
    bytes: u64,
    /// The sender's first offset after this round, so that empty stretches are skipped.
    resume: u64,
}

/// One process's part in a collective access.
pub(super) struct Access<'a> {
    pub comm: &'a FileComm,
    pub storage: &'a Storage,
    pub tiling: &'a Tiling,
    /// Where `data` lies in the stream.
    pub position: usize,
    pub data: &'a Buffer,
}

/// The stretch of the file to cover, and its division. It is the same on every process.
pub(super) struct Plan {
    start: u64,
    end: u64,
    aggregators: usize,
    domain: u64,
    /// Domains hold whole pages or stripes, so that aggregators do not contend for their locks.
    alignment: u64,
}

/// The pieces that one process has in one aggregator's domain.
struct Share {
    rank: usize,
    patterns: Vec<Pattern>,
    bytes: StagingBuffer,
}

/// The traffic of one round.
#[derive(Default)]
struct Round {
    /// This process's shares of other domains, and where each lies in its data.
    mine: Vec<Share>,
    places: Vec<Range<usize>>,
    /// The shares of this process's domain, which begins at `origin`.
    served: Vec<Share>,
    origin: u64,
    resume: u64,
}

impl Round {
    /// The part of the domain that the served shares touch.
    fn hull(&self) -> Option<Range<usize>> {
        let patterns = self.served.iter().flat_map(|share| &share.patterns);
        let hulls = patterns.map(|pattern| pattern.hull());
        hulls.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }
}

impl Access<'_> {
    /// Agrees on a plan, or that each process does better on its own.
    pub fn plan(&self, hints: &Hints) -> Result<Option<Plan>> {
        let len = self.data.len();
        let mut outline = Outline {
            ascends: self.tiling.ascends(self.position, len).into(),
            ..Outline::zeroed()
        };
        if len > 0 && outline.ascends != 0 {
            let sample = self.tiling.extents(self.position, len).take(SAMPLE);
            let (pieces, bytes) = sample.fold((0, 0), |(pieces, bytes), piece| {
                (pieces + 1, bytes + piece.len)
            });
            let hull = self.tiling.hull(self.position, len);
            (outline.start, outline.end) = (hull.start, hull.end());
            outline.small_pieces = (pieces > 1 && bytes / pieces <= SMALL_PIECE).into();
        }
        let mut outlines = self.comm.allgather(outline)?;
        if outlines.iter().any(|outline| outline.ascends == 0) {
            return Ok(None);
        }
        outlines.retain(|outline| outline.start < outline.end);
        outlines.sort_unstable_by_key(|outline| outline.start);
        let interleaved = outlines.windows(2).any(|pair| pair[1].start < pair[0].end);
        if !interleaved || outlines.iter().all(|outline| outline.small_pieces == 0) {
            return Ok(None);
        }
        let start = outlines[0].start;
        let end = outlines.iter().fold(start, |end, it| end.max(it.end));
        let aggregators = hints.aggregators.min(self.comm.size());
        let alignment = match hints.striping.unit as u64 {
            stripe @ PAGE..=LARGEST_STRIPE => stripe,
            _ => PAGE,
        };
        let even = (end - start + start % alignment).div_ceil(aggregators as u64);
        let domain = even.min(hints.domain as u64).next_multiple_of(alignment);
        Ok(Some(Plan {
            start,
            end,
            aggregators,
            domain,
            alignment,
        }))
    }

    /// Writes the data. The inner result is this process's own, as an aggregator.
    ///
    /// # Safety
    /// The data must be readable.
    pub unsafe fn write(&self, plan: &Plan) -> Result<io::Result<()>> {
        let mut domain = DomainBuffer::default();
        self.each_round(plan, self.data.len(), |round| {
            for (share, place) in round.mine.iter_mut().zip(&round.places) {
                // SAFETY: the caller's promise; a place lies within the data.
                unsafe { self.data.pack(place.start, &mut share.bytes) };
            }
            self.move_bytes(&round.mine, &mut round.served)?;
            let Some(hull) = round.hull() else {
                return Ok(Ok(()));
            };
            domain.reset(hull.end);
            for share in &round.served {
                domain.store(&share.patterns, &share.bytes);
            }
            let (extents, bytes) = domain.compact(round.origin);
            let merged = Buffer::of_mut(bytes);
            let span = Extent::new(round.origin + hull.start as u64, hull.len());
            Ok(self.storage.lock_for_writing(span).and_then(|_lock| {
                // SAFETY: `merged` is the domain's memory, and holds exactly the extents.
                unsafe { self.storage.write(extents.iter().copied(), &merged) }
            }))
        })
    }

    /// Reads the data as far as the file has it, and returns its size. The inner result is this
    /// process's own, as an aggregator.
    ///
    /// # Safety
    /// The data must be writable.
    pub unsafe fn read(&self, plan: &Plan) -> Result<io::Result<usize>> {
        let (size, mut domain) = (self.storage.size(), Vec::new());
        let end = *size.as_ref().unwrap_or(&0);
        let len = self
            .tiling
            .count_before(self.position, self.data.len(), end);
        let outcome = self.each_round(plan, len, |round| {
            let mut outcome = Ok(());
            if let Some(hull) = round.hull() {
                domain.resize(hull.end, 0);
                let span = Extent::new(round.origin + hull.start as u64, hull.len());
                let _lock = self.storage.lock_for_reading(span);
                outcome = self
                    .storage
                    .read_at(&mut domain[hull], span.start)
                    .map(drop);
            }
            for share in &mut round.served {
                let mut filled = 0;
                Pattern::pieces(&share.patterns).for_each(|piece| {
                    let place = &mut share.bytes[filled..][..piece.len()];
                    filled += piece.len();
                    place.copy_from_slice(&domain[piece]);
                });
            }
            self.move_bytes(&round.served, &mut round.mine)?;
            for (share, place) in round.mine.iter().zip(&round.places) {
                // SAFETY: the caller's promise; a place lies within the data.
                unsafe { self.data.unpack(place.start, &share.bytes) };
            }
            Ok(outcome)
        })?;
        Ok(size.and(outcome).map(|()| len))
    }

    /// Moves the first `len` bytes of the data. It runs every round even after the file fails,
    /// since the other processes go on.
    fn each_round(
        &self,
        plan: &Plan,
        len: usize,
        mut step: impl FnMut(&mut Round) -> Result<io::Result<()>>,
    ) -> Result<io::Result<()>> {
        let (mut start, mut done, mut outcome) = (plan.start, 0, Ok(()));
        while start < plan.end {
            let mut round = self.arrange(plan, start - start % plan.alignment, len, &mut done)?;
            outcome = outcome.and(step(&mut round)?);
            start = round.resume;
        }
        Ok(outcome)
    }

    /// Tells each aggregator which pieces of its domain this process has after the `done` bytes
    /// of earlier rounds, and learns the same from the others.
    fn arrange(&self, plan: &Plan, start: u64, len: usize, done: &mut usize) -> Result<Round> {
        let size = self.comm.size();
        let mut round = Round::default();
        for aggregator in 0..plan.aggregators {
            // Spread over the ranks, and so over the hosts.
            let rank = aggregator * size / plan.aggregators;
            let origin = start + aggregator as u64 * plan.domain;
            if rank == self.comm.rank() {
                round.origin = origin;
            }
            let (position, end) = (self.position + *done, origin + plan.domain);
            let bytes = self.tiling.count_before(position, len - *done, end);
            if bytes > 0 {
                let patterns = Pattern::describe(self.tiling.extents(position, bytes), origin);
                round.mine.push(Share {
                    rank,
                    patterns,
                    bytes: StagingBuffer::new(bytes),
                });
                round.places.push(*done..*done + bytes);
                *done += bytes;
            }
        }

        round.resume = match *done < len {
            true => self.tiling.locate(self.position + *done),
            false => u64::MAX,
        };
        let nothing = Announcement {
            resume: round.resume,
            ..Announcement::zeroed()
        };
        let mut announcements = vec![nothing; size];
        for share in &round.mine {
            announcements[share.rank].patterns = share.patterns.len() as u64;
            announcements[share.rank].bytes = share.bytes.len() as u64;
        }
        for (rank, heard) in self.comm.alltoall(&announcements)?.into_iter().enumerate() {
            round.resume = round.resume.min(heard.resume);
            if heard.bytes > 0 {
                let patterns = vec![Pattern::zeroed(); heard.patterns as usize];
                round.served.push(Share {
                    rank,
                    patterns,
                    bytes: StagingBuffer::new(heard.bytes as usize),
                });
            }
        }
        let (mine, served) = (round.mine.iter(), round.served.iter_mut());
        self.comm.exchange(
            mine.map(|share| (share.rank, cast_slice(&share.patterns))),
            served.map(|share| (share.rank, cast_slice_mut(&mut share.patterns))),
        )?;
        Ok(round)
    }

    fn move_bytes(&self, from: &[Share], to: &mut [Share]) -> Result<()> {
        self.comm.exchange(
            from.iter().map(|share| (share.rank, &share.bytes[..])),
            to.iter_mut()
                .map(|share| (share.rank, &mut share.bytes[..])),
        )
    }
}
