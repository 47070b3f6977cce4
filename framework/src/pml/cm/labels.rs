//! Turns contexts and tags into the labels that a fabric matches, whose tags may be short.
//!
//! A program keeps to `MPI_TAG_UB`, but the library's own tags have 31 bits. Those of a
//! communicator's collectives are a kind above a counter, which may wrap sooner. Those of the
//! well-known context are hashes, whose high bits select among contexts set aside for them.

use crate::pml::base::Contexts;
use trunkline_plugin_sdk::abi::{Label, TaggedLimits};

const TAG_BITS: u32 = 31;
const KIND_BITS: u32 = 2;
const WELL_KNOWN_COLLECTIVE: u32 = 2 * Contexts::WELL_KNOWN + 1;

#[derive(Clone, Copy)]
pub(super) struct Labels {
    pub max_tag: i32,
    /// How many contexts are left for communicators.
    pub contexts: u32,
}

impl Labels {
    pub fn new(
        TaggedLimits {
            contexts, max_tag, ..
        }: TaggedLimits,
    ) -> Self {
        // The first of the well-known context's parts is that context itself.
        let set_aside = (i32::MAX >> max_tag.count_ones()) as u32;
        Self {
            max_tag,
            contexts: contexts - set_aside,
        }
    }

    /// `source` is a peer, and like `tag` it may be -1 for any.
    #[inline]
    pub fn label(self, context: u32, source: i32, tag: i32) -> Label {
        let bits = self.max_tag.count_ones();
        let (context, tag) = if tag <= self.max_tag >> KIND_BITS || context.is_multiple_of(2) {
            (context, tag)
        } else if context != WELL_KNOWN_COLLECTIVE {
            let kind = tag >> (TAG_BITS - KIND_BITS);
            let counter = tag & self.max_tag >> KIND_BITS;
            (context, kind << (bits - KIND_BITS) | counter)
        } else if tag > self.max_tag {
            (self.contexts + (tag >> bits) as u32 - 1, tag & self.max_tag)
        } else {
            (context, tag)
        };
        Label {
            context,
            source,
            tag,
        }
    }
}

#[test]
fn short_tags_keep_hashes_and_kinds_of_collectives_apart() {
    let limits = TaggedLimits {
        contexts: 1 << 12,
        max_tag: (1 << 20) - 1,
        adds_on_demand: false,
    };
    let labels = Labels::new(limits);
    let mut seen = std::collections::HashSet::new();
    let hashes = (0..1 << 11).map(|high| (WELL_KNOWN_COLLECTIVE, high << 20 | 7));
    let last = labels.contexts / 2 * 2 - 1;
    let kinds = (0..4).flat_map(|kind| [7, (1 << 18) - 1].map(|call| (last, kind << 29 | call)));
    for (context, tag) in hashes.chain(kinds).chain([(last - 1, limits.max_tag)]) {
        let label = labels.label(context, 0, tag);
        assert!(label.context < limits.contexts && label.tag <= limits.max_tag);
        assert!(seen.insert((label.context, label.tag)));
    }
}
