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

            fn defaults() -> Self {
                Self::read(&mut Registry::isolated([("", ""); 0])).expect("they are valid")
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
    xhc_fan_in = "16", 2..=1 << 16,
        "Most ranks of a host that wait for each other in one group; more ranks form a tree of groups";
    han_sends_per_latency = "6", 2..=1 << 10,
        "How many short messages a rank can send to other hosts before the first of them arrives";
    han_radix = "0", 0..=1 << 10,
        "Hosts that meet in each round, rounded down to a power of two; 0 lets the cost model choose";
    han_leaders = "0", ANY,
        "Ranks of each host that carry a reduction or an all-to-all to the others; 0 lets the cost model choose";
}

impl Tuning {
    /// The parameters that pick an algorithm, and so must be the same on all ranks.
    pub fn limits(&self) -> [(&'static str, usize); 11] {
        [
            ("max_requests", self.max_requests),
            ("many_ranks", self.many_ranks),
            ("relay_limit", self.relay_limit),
            ("bcast_tree_limit", self.bcast_tree_limit),
            ("reduce_whole_limit", self.reduce_whole_limit),
            ("segment_size", self.segment_size),
            ("sm_alltoall_limit", self.sm_alltoall_limit),
            ("xhc_fan_in", self.xhc_fan_in),
            ("han_sends_per_latency", self.han_sends_per_latency),
            ("han_radix", self.han_radix),
            ("han_leaders", self.han_leaders),
        ]
    }

    /// The limits that differ from their defaults.
    pub fn overrides(&self) -> Overrides {
        let defaults = Self::defaults();
        let changed =
            |limit: fn(&Self) -> usize| Some(limit(self)).filter(|&it| it != limit(&defaults));
        Overrides {
            bcast_tree_limit: changed(|it| it.bcast_tree_limit),
            reduce_whole_limit: changed(|it| it.reduce_whole_limit),
            relay_limit: changed(|it| it.relay_limit),
            radix: changed(|it| it.han_radix).map(|radix| 1 << radix.max(2).ilog2()),
            leaders: changed(|it| it.han_leaders),
            fan_in: changed(|it| it.xhc_fan_in),
        }
    }
}

/// What the user has set, and so beats the cost model.
#[derive(Clone, Copy)]
pub(crate) struct Overrides {
    pub bcast_tree_limit: Option<usize>,
    pub reduce_whole_limit: Option<usize>,
    pub relay_limit: Option<usize>,
    pub radix: Option<usize>,
    pub leaders: Option<usize>,
    pub fan_in: Option<usize>,
}

impl Overrides {
    pub const NONE: Self = Self {
        bcast_tree_limit: None,
        reduce_whole_limit: None,
        relay_limit: None,
        radix: None,
        leaders: None,
        fan_in: None,
    };
}

fn bounded(registry: &Registry, name: &str, value: usize, range: Range) -> Result<usize, Error> {
    let reason = match range.into_inner() {
        (least, _) if value < least => format!("expected at least {least}"),
        (_, most) if value > most => format!("expected at most {most}"),
        _ => return Ok(value),
    };
    Err(registry.invalid(name, reason))
}
