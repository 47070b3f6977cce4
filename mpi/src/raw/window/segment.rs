//! The ranks' parts of a window, and what a rank knows of those that it reaches by messages.

use bytemuck::{bytes_of, pod_read_unaligned, try_pod_read_unaligned};
use trunkline_datatype::Op;
use trunkline_framework::{block_on, has_progress_thread};

use super::rdma::exposure::Offer;
use super::rdma::policy::Wishes;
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
    /// For one-sided operations.
    pub offer: Option<Box<Offer>>,
}

impl Description {
    const HEAD_LEN: usize = size_of::<[usize; 5]>();
    /// The most bytes of a message beside the keys.
    pub const FIXED_LEN: usize = Self::HEAD_LEN + size_of::<Offer>();

    /// The message for an origin that gets this `offer`.
    pub fn encode(&self, offer: Option<&Offer>) -> Vec<u8> {
        let Segment { base, len, unit } = self.segment;
        let head = [base, len, unit, self.address, self.keys.len()];
        [bytes_of(&head), &self.keys, offer.map_or(&[], bytes_of)].concat()
    }

    pub fn decode(message: &[u8]) -> Option<Self> {
        let (head, rest) = message.split_at_checked(Self::HEAD_LEN)?;
        let [base, len, unit, address, keys]: [usize; 5] = pod_read_unaligned(head);
        let (keys, offer) = rest.split_at_checked(keys)?;
        Some(Self {
            segment: Segment { base, len, unit },
            address,
            keys: keys.to_vec(),
            offer: try_pod_read_unaligned(offer).ok().map(Box::new),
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
    /// See [`is_listed`]. Small windows with one-sided operations have it too.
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
/// ranks nothing more. Joined jobs are all connected anyway, and the first release expects it. And the
/// dead answer no questions.
pub(super) fn is_listed(comm: &Comm) -> bool {
    comm.size() <= 2 || comm.may_lose_ranks()
}

/// What else the ranks agree on.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub max_batch: usize,
    /// Whether any of them may use one-sided operations.
    pub has_rdma: bool,
}

impl Directory {
    /// Also gives `own` the base that operations will name. Collective.
    pub fn exchange(comm: &Comm, own: &mut Description, wishes: Wishes) -> Result<(Self, Terms)> {
        let max_batch = match has_progress_thread() {
            true => LONG_BATCH,
            false => SHORT_BATCH,
        };
        let terms = Terms {
            max_batch,
            has_rdma: wishes.is_enabled,
        };
        if is_listed(comm) {
            return Self::list(comm, own, terms);
        }
        let Segment { len, unit, .. } = own.segment;
        // The greatest complement is that of the least value.
        let unless_empty = |value| if len > 0 { value } else { 0 };
        let [most, least, rank] = [unit, !unit, !(comm.rank() as usize)].map(unless_empty);
        let rdma = usize::from(wishes.is_enabled) + usize::from(wishes.connects);
        let own_words = [
            len,
            !len,
            most,
            least,
            rank,
            own.keys.len(),
            !max_batch,
            rdma,
        ];
        let [
            longest,
            shortest,
            most,
            least,
            rank,
            longest_keys,
            batch,
            rdma,
        ] = reduce(comm, Collective::Allreduce, &Op::MAX, own_words)?;
        if rdma > 1 {
            return Self::list(comm, own, terms);
        }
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
        Ok((
            Self::Summary(summary),
            Terms {
                max_batch: !batch,
                has_rdma: rdma > 0,
            },
        ))
    }

    fn list(comm: &Comm, own: &Description, mut terms: Terms) -> Result<(Self, Terms)> {
        let (Segment { base, len, unit }, keys) = (own.segment, own.keys.len());
        let all = if comm.joins_jobs() {
            terms.max_batch = SHORT_BATCH;
            comm.allgather_value([base, len, unit, keys])?
        } else {
            let own = [
                base,
                len,
                unit,
                keys,
                terms.max_batch,
                terms.has_rdma.into(),
            ];
            let agree = |[words @ .., max_batch, has_rdma]: [usize; 6]| {
                terms.max_batch = terms.max_batch.min(max_batch);
                terms.has_rdma |= has_rdma != 0;
                words
            };
            comm.allgather_value(own)?.into_iter().map(agree).collect()
        };
        let describe = |[base, len, unit, keys]: [usize; 4]| Description {
            segment: Segment { base, len, unit },
            address: base,
            keys: vec![0; keys],
            offer: None,
        };
        let mut all: Vec<_> = all.into_iter().map(describe).collect();
        all[comm.rank() as usize].keys.copy_from_slice(&own.keys);
        let keys = all.iter_mut().map(|it| Buffer::of_mut(&mut it.keys));
        let gather = Collective::Allgather(None, Blocks::Listed(keys.collect()));
        // SAFETY: the blocks are the keys in `all`, which outlive the call.
        unsafe { block_on(comm.coll.call().run(&gather)) }?;
        Ok((Self::Listed(all), terms))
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
