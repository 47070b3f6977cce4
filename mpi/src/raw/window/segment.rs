//! The ranks' parts of a window, and what a rank knows of those that it reaches by messages.

use bytemuck::{bytes_of, pod_read_unaligned};
use trunkline_datatype::Op;
use trunkline_framework::{block_on, has_progress_thread};

use super::reduce::reduce;
use super::wire::{LONG_BATCH, SHORT_BATCH};
use crate::raw::{Blocks, Buffer, Collective, Comm, Result};

/// Where origins take every segment to begin if they have not gathered the addresses. Accesses on
/// either side of it stay within a `usize`.
const COMMON_BASE: usize = 1 << (usize::BITS - 2);

/// One rank's part of a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    /// Its address: in this process if the window is mapped here, and otherwise in its owner.
    pub base: usize,
    /// Its length in bytes.
    pub len: usize,
    /// The bytes that one step of a displacement stands for.
    pub unit: usize,
}

/// All that an origin may want to know of a target.
#[derive(Clone)]
pub(super) struct Description {
    /// With the base that operations name.
    pub segment: Segment,
    /// Where it begins in the target.
    pub address: usize,
    /// For RDMA.
    pub keys: Vec<u8>,
}

impl Description {
    /// The bytes that precede the keys in a message.
    pub const HEAD_LEN: usize = size_of::<[usize; 4]>();

    pub fn encode(&self) -> Vec<u8> {
        let Segment { base, len, unit } = self.segment;
        [bytes_of(&[base, len, unit, self.address]), &self.keys].concat()
    }

    pub fn decode(message: &[u8]) -> Option<Self> {
        let (head, keys) = message.split_at_checked(Self::HEAD_LEN)?;
        let [base, len, unit, address]: [usize; 4] = pod_read_unaligned(head);
        Some(Self {
            segment: Segment { base, len, unit },
            address,
            keys: keys.to_vec(),
        })
    }

    /// The target's own address of the `len` bytes that an operation names, if they lie inside.
    pub fn resolve(&self, named: usize, len: usize) -> Option<usize> {
        let offset = named.checked_sub(self.segment.base)?;
        (offset.checked_add(len)? <= self.segment.len).then(|| self.address + offset)
    }
}

/// What the ranks tell each other when they make a window.
pub(super) enum Directory {
    /// See [`is_listed`].
    Listed(Vec<Description>),
    /// An origin asks a target for the rest when it needs that.
    Summary(Summary),
}

/// The same on all ranks.
pub(super) struct Summary {
    /// It is as long as the longest. Its unit is the largest of the segments that are not empty.
    pub common: Segment,
    pub has_one_len: bool,
    pub has_one_unit: bool,
    pub longest_keys: usize,
    first_not_empty: Option<usize>,
}

/// Whether each rank of a window deals with each other when they make and free it. That costs two
/// ranks nothing more. Joined jobs are all connected anyway, and the first release expects it.
pub(super) fn is_listed(comm: &Comm) -> bool {
    comm.size() <= 2 || comm.joins_jobs()
}

impl Directory {
    /// Also agrees on the longest batch, and gives `own` the base that operations will name.
    /// Collective.
    pub fn exchange(comm: &Comm, own: &mut Description) -> Result<(Self, usize)> {
        let max_batch = match has_progress_thread() {
            true => LONG_BATCH,
            false => SHORT_BATCH,
        };
        if is_listed(comm) {
            return Self::list(comm, own, max_batch);
        }
        let Segment { len, unit, .. } = own.segment;
        // The greatest complement is that of the least value.
        let unless_empty = |value| if len > 0 { value } else { 0 };
        let [most, least, rank] = [unit, !unit, !(comm.rank() as usize)].map(unless_empty);
        let own_words = [len, !len, most, least, rank, own.keys.len(), !max_batch];
        let [longest, shortest, most, least, rank, longest_keys, batch] =
            reduce(comm, Collective::Allreduce, &Op::MAX, own_words)?;
        let is_empty = longest == 0;
        // The displacements of a dynamic window, which is empty, are addresses.
        if !is_empty {
            own.segment.base = COMMON_BASE;
        }
        let summary = Summary {
            common: Segment {
                base: if is_empty { 0 } else { COMMON_BASE },
                len: longest,
                unit: most.max(1),
            },
            has_one_len: longest == !shortest,
            has_one_unit: is_empty || most == !least,
            longest_keys,
            first_not_empty: (!is_empty).then_some(!rank),
        };
        Ok((Self::Summary(summary), !batch))
    }

    fn list(comm: &Comm, own: &Description, max_batch: usize) -> Result<(Self, usize)> {
        let (Segment { base, len, unit }, keys) = (own.segment, own.keys.len());
        let (all, max_batch) = if comm.joins_jobs() {
            (comm.allgather_value([base, len, unit, keys])?, SHORT_BATCH)
        } else {
            let all = comm.allgather_value([base, len, unit, keys, max_batch])?;
            let max_batch = all.iter().map(|&[.., it]| it).fold(max_batch, usize::min);
            let all = all.into_iter().map(|[words @ .., _]| words).collect();
            (all, max_batch)
        };
        let describe = |[base, len, unit, keys]: [usize; 4]| Description {
            segment: Segment { base, len, unit },
            address: base,
            keys: vec![0; keys],
        };
        let mut all: Vec<_> = all.into_iter().map(describe).collect();
        all[comm.rank() as usize].keys.copy_from_slice(&own.keys);
        let keys = all.iter_mut().map(|it| Buffer::of_mut(&mut it.keys));
        let gather = Collective::Allgather(None, Blocks::Listed(keys.collect()));
        // SAFETY: the blocks are the keys in `all`, which outlive the call.
        unsafe { block_on(comm.coll.call().run(&gather)) }?;
        Ok((Self::Listed(all), max_batch))
    }

    /// `rank`'s segment, or one that stands for all.
    #[inline(always)]
    pub fn estimate(&self, rank: usize) -> Segment {
        match self {
            Self::Listed(all) => all[rank].segment,
            Self::Summary(summary) => summary.common,
        }
    }

    pub fn first_not_empty(&self) -> Option<usize> {
        match self {
            Self::Listed(all) => all.iter().position(|it| it.segment.len > 0),
            Self::Summary(summary) => summary.first_not_empty,
        }
    }
}
