//! The parameters that say where one algorithm takes over from another.
//!
//! Each line of `tuning!` declares `coll_<field>`, which algorithms read as `tuning().<field>`.
//! The ranks of a job compare their [`Tuning::limits`] when they set up a communicator.

use mca_params::{Error, Registry};

macro_rules! tuning {
    ($($field:ident = $default:literal, $range:expr, $help:literal;)*) => {
        pub(crate) struct Tuning {
            $(#[doc = $help] pub $field: usize,)*
        }

        impl Tuning {
            pub fn read(registry: &mut Registry) -> Result<Self, Error> {
                $(let name = concat!("coll_", stringify!($field));
                let value = registry.size(name, $default, $help)? as usize;
                let $field = bounded(registry, name, value, $range)?;)*
                Ok(Self { $($field),* })
            }
        }
    };
}

type Range = std::ops::RangeInclusive<usize>;
const ANY: Range = 0..=usize::MAX;
const POSITIVE: Range = 1..=usize::MAX;

tuning! {
    base_verbose = "0", ANY,
        "From 10 up, print which coll components serve each communicator, and why";
    max_requests = "16", POSITIVE,
        "Most peers that a collective exchanges messages with at once";
    many_ranks = "12", ANY,
        "Fewest ranks for which gather, scatter and all-to-all relay small blocks";
    relay_limit = "1k", ANY,
        "Largest block that gather, scatter, allgather and all-to-all relay in log(ranks) steps";
    bcast_tree_limit = "512k", ANY,
        "Largest broadcast sent whole down a tree; larger ones are scattered and gathered";
    reduce_whole_limit = "16k", ANY,
        "Largest reduction that every rank computes whole; larger ones are divided";
    segment_size = "512k", POSITIVE,
        "Bytes per rank in each pipelined segment of a reduction by messages";
    sm_max_regions = "64", ANY,
        "Most communicators of a process that use shared memory; 0 leaves only messages";
    sm_setup_after = "4", ANY,
        "Collectives that a communicator runs by messages before it sets up shared memory";
    sm_setup_factor = "32", POSITIVE,
        "How many times as many that is for a communicator that the program has made, or for a persistent request";
    sm_buffer_size = "128k", 256..=1 << 26,
        "Size of each of a rank's eight shared buffers";
    sm_piece_size = "8k", POSITIVE,
        "Bytes that the root of a shared-memory broadcast copies before it tells the others";
    sm_alltoall_limit = "64k", ANY,
        "Largest block that an all-to-all copies through shared buffers";
    sm_spins = "32", ANY,
        "Looks at a shared flag before transports are polled too, if each rank has a core";
}

impl Tuning {
    /// The parameters that pick an algorithm, and so must be the same on all ranks.
    pub fn limits(&self) -> [(&'static str, usize); 7] {
        [
            ("max_requests", self.max_requests),
            ("many_ranks", self.many_ranks),
            ("relay_limit", self.relay_limit),
            ("bcast_tree_limit", self.bcast_tree_limit),
            ("reduce_whole_limit", self.reduce_whole_limit),
            ("segment_size", self.segment_size),
            ("sm_alltoall_limit", self.sm_alltoall_limit),
        ]
    }
}

fn bounded(registry: &Registry, name: &str, value: usize, range: Range) -> Result<usize, Error> {
    let reason = match range.into_inner() {
        (least, _) if value < least => format!("expected at least {least}"),
        (_, most) if value > most => format!("expected at most {most}"),
        _ => return Ok(value),
    };
    Err(registry.invalid(name, reason))
}
