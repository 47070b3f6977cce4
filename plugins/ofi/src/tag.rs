//! How a label fits a provider's tag.
//!
//! From the top, a tag has two flags, the context, the source and MPI's tag. A provider that has
//! completion data and directed receives carries the source there instead.

use std::fmt;
use trunkline_plugin_sdk::abi::Label;
use trunkline_plugin_sdk::{Error, Result};

const FLAG_BITS: u32 = 2;
const MOST_TAG_BITS: u32 = 31;
const MOST_CONTEXT_BITS: u32 = 24;
/// Tags give way to contexts, down to these numbers of bits for the two together and for contexts.
const LEAST_LABEL_BITS: u32 = 32;
const LEAST_CONTEXT_BITS: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub context_bits: u32,
    /// None if the source travels as completion data.
    pub source_bits: Option<u32>,
    pub tag_bits: u32,
}

/// The bits of a tag that a provider matches. Zero means that it states no limit.
pub fn width_of(mem_tag_format: u64) -> u32 {
    u64::BITS - mem_tag_format.leading_zeros() % u64::BITS
}

fn mask(bits: u32) -> u64 {
    (1 << bits) - 1
}

impl Layout {
    /// Shares out `width` bits in a job of so many `ranks`.
    pub fn fit(width: u32, is_directed: bool, ranks: u32) -> Result<Self> {
        let source_bits = (!is_directed).then(|| ranks.max(2).next_power_of_two().ilog2());
        let Some(most_source_bits) = width.checked_sub(FLAG_BITS + LEAST_LABEL_BITS) else {
            return Err(Error::declined(format!(
                "its tags have {width} bits, and MPI needs {}; use another provider, or the PML ob1",
                FLAG_BITS + LEAST_LABEL_BITS
            )));
        };
        if source_bits > Some(most_source_bits) {
            return Err(Error::declined(format!(
                "the job has {ranks} ranks, and tags of {width} bits that hold the source serve {}; \
                 use a provider with completion data and leave mtl_ofi_tag_mode unset, or use the \
                 PML ob1",
                1 << most_source_bits
            )));
        }
        let rest = width - FLAG_BITS - source_bits.unwrap_or(0);
        let context_bits = (rest - MOST_TAG_BITS).clamp(LEAST_CONTEXT_BITS, MOST_CONTEXT_BITS);
        Ok(Self {
            context_bits,
            source_bits,
            tag_bits: MOST_TAG_BITS.min(rest - context_bits),
        })
    }

    pub fn max_tag(self) -> i32 {
        mask(self.tag_bits) as i32
    }

    fn source_field(self) -> u64 {
        mask(self.source_bits.unwrap_or(0)) << self.tag_bits
    }

    fn context_shift(self) -> u32 {
        self.tag_bits + self.source_bits.unwrap_or(0)
    }

    /// The flag of an acknowledgement, which no receive of the program matches.
    fn acknowledges(self) -> u64 {
        1 << (self.context_shift() + self.context_bits)
    }

    /// The flag of a message that its receiver must acknowledge. Receives ignore it.
    pub fn synchronous(self) -> u64 {
        self.acknowledges() << 1
    }

    /// Every bit that is in use.
    pub fn all(self) -> u64 {
        self.synchronous() | (self.synchronous() - 1)
    }

    /// The tag, and the bits of it that a receive ignores.
    #[inline]
    pub fn encode(self, label: Label) -> Result<(u64, u64)> {
        let has_source = (self.source_bits).is_none_or(|bits| label.source >> bits <= 0);
        if label.context >> self.context_bits != 0 || label.tag > self.max_tag() || !has_source {
            return Err(self.refusal(label));
        }
        let field = |value: i32, shift: u32, field: u64| match value {
            ..0 => (0, field),
            _ => ((value as u64) << shift & field, 0),
        };
        let (source, any_source) = field(label.source, self.tag_bits, self.source_field());
        let (tag, any_tag) = field(label.tag, 0, mask(self.tag_bits));
        Ok((
            u64::from(label.context) << self.context_shift() | source | tag,
            self.synchronous() | any_source | any_tag,
        ))
    }

    #[cold]
    fn refusal(self, label: Label) -> Error {
        Error::declined(format!("{label:?} does not fit in {self}; use the PML ob1"))
    }

    /// The label of a message with this tag and this completion data.
    #[inline]
    pub fn decode(self, tag: u64, data: u64) -> Label {
        Label {
            context: (tag >> self.context_shift() & mask(self.context_bits)) as u32,
            source: match self.source_bits {
                Some(bits) => (tag >> self.tag_bits & mask(bits)) as i32,
                None => data as i32,
            },
            tag: (tag & mask(self.tag_bits)) as i32,
        }
    }

    /// The tag with which `receiver` acknowledges a message. Messages with equal tags match in order,
    /// so their acknowledgements need not be told apart.
    pub fn acknowledgement(self, tag: u64, receiver: u32) -> u64 {
        let source = u64::from(receiver) << self.tag_bits & self.source_field();
        self.acknowledges() | tag & (self.acknowledges() - 1) & !self.source_field() | source
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tag, context) = (self.tag_bits, self.context_bits);
        write!(formatter, "{tag} bits of tag, {context} of context and ")?;
        match self.source_bits {
            Some(bits) => write!(formatter, "{bits} of source"),
            None => write!(formatter, "the source in completion data"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_formats_of_providers_have_their_widths() {
        let generic = 0xaaaa_aaaa_aaaa_aaaa;
        let widths = [generic, generic >> 4, generic >> 16, u64::MAX, 0].map(width_of);
        assert_eq!(widths, [64, 60, 48, 64, 64]);
    }

    #[test]
    fn a_job_that_does_not_fit_is_refused() {
        assert_eq!(Layout::fit(48, false, 1 << 14).unwrap().tag_bits, 20);
        let refusal = Layout::fit(48, false, (1 << 14) + 1).unwrap_err();
        assert!(refusal.to_string().contains("16385 ranks"));
        assert!(refusal.to_string().contains("serve 16384"));
        assert!(Layout::fit(33, true, 1).is_err());
    }

    #[test]
    fn every_layout_keeps_its_fields_apart_and_within_its_width() {
        let jobs = [1, 2, 3, 1000, 1 << 18, 1 << 24];
        let cases = (34..=64).flat_map(|width| jobs.map(|ranks| (width, ranks)));
        for ((width, ranks), is_directed) in cases.flat_map(|it| [(it, true), (it, false)]) {
            let Ok(layout) = Layout::fit(width, is_directed, ranks) else {
                continue;
            };
            assert!(width_of(layout.all()) <= width);
            let (context, source) = ((1 << layout.context_bits) - 1, ranks as i32 - 1);
            let label = |context, source, tag| Label {
                context,
                source,
                tag,
            };
            let most = layout.max_tag();
            for sent in [label(context, 0, 0), label(0, source, 0), label(0, 0, most)] {
                let (tag, ignore) = layout.encode(sent).unwrap();
                let got = layout.decode(tag | layout.synchronous(), sent.source as u64);
                assert_eq!(format!("{got:?}"), format!("{sent:?}"));
                let acknowledgement = layout.acknowledgement(tag, source as u32);
                let (any, wild) = layout.encode(label(sent.context, -1, -1)).unwrap();
                assert_eq!((tag | ignore) & !wild, any);
                assert_ne!(acknowledgement & !wild, any);
            }
            assert!(layout.encode(label(context + 1, 0, 0)).is_err());
            assert!(most == i32::MAX || layout.encode(label(0, 0, most + 1)).is_err());
            let stranger = label(0, ranks.max(2).next_power_of_two() as i32, 0);
            assert_eq!(layout.encode(stranger).is_ok(), is_directed);
        }
    }
}
