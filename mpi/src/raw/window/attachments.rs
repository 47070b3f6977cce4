//! The address ranges that a window exposes. A target checks every operation against them before it
//! touches memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use trunkline_datatype::{Datatype, Run};

/// Ranges of addresses that do not overlap.
#[derive(Default)]
pub(super) struct Attachments {
    /// Each range's end, by its start.
    ends: BTreeMap<usize, usize>,
    /// How many empty ranges lie at an address, which may be inside another range.
    empty: BTreeMap<usize, usize>,
}

impl Attachments {
    /// Adds `area`, unless it overlaps another.
    pub fn insert(&mut self, area: Range<usize>) -> bool {
        if area.is_empty() {
            *self.empty.entry(area.start).or_default() += 1;
            return true;
        }
        let last = self.ends.range(..area.end).next_back();
        let is_free = last.is_none_or(|(_, &end)| end <= area.start);
        is_free && self.ends.insert(area.start, area.end).is_none()
    }

    /// Removes a range that begins at `start`, if there is one.
    pub fn remove(&mut self, start: usize) -> bool {
        match self.empty.entry(start) {
            Entry::Occupied(count) if *count.get() == 1 => _ = count.remove(),
            Entry::Occupied(count) => *count.into_mut() -= 1,
            Entry::Vacant(_) => return self.ends.remove(&start).is_some(),
        }
        true
    }

    /// Whether every byte of `count` elements at `address` is attached. Their gaps need not be.
    pub fn cover(&self, address: usize, count: usize, datatype: &Datatype) -> bool {
        let Some(span) = span(address, count, datatype) else {
            return false;
        };
        if span.is_empty() || self.end_of(span.start).is_some_and(|end| span.end <= end) {
            return true;
        }
        let bytes = datatype.size().saturating_mul(count);
        datatype.layout().runs(0, bytes).all(|Run { offset, len }| {
            let start = address.wrapping_add_signed(offset);
            let mut ends = std::iter::successors(self.end_of(start), |&end| self.end_of(end));
            ends.any(|end| end - start >= len)
        })
    }

    /// The end of the range that holds `address`.
    fn end_of(&self, address: usize) -> Option<usize> {
        let (_, &end) = self.ends.range(..=address).next_back()?;
        (address < end).then_some(end)
    }
}

/// The addresses from the first to the last that `count` elements at `address` touch.
#[inline(always)]
pub(super) fn span(address: usize, count: usize, datatype: &Datatype) -> Option<Range<usize>> {
    let (start, len) = datatype.span(count);
    let start = address.checked_add_signed(start)?;
    Some(start..start.checked_add(len)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ranges_that_share_a_byte_overlap() {
        let mut attached = Attachments::default();
        assert!(attached.insert(10..20));
        for overlapping in [10..20, 5..11, 19..30, 12..13, 0..100] {
            assert!(!attached.insert(overlapping));
        }
        for apart in [5..10, 20..21, 15..15, 15..15, 10..10] {
            assert!(attached.insert(apart));
        }
        let removed = [15, 15, 15, 10, 10, 10].map(|start| attached.remove(start));
        assert_eq!(removed, [true, true, false, true, true, false]);
    }

    #[test]
    fn an_access_may_cross_ranges_and_skip_gaps() {
        let mut attached = Attachments::default();
        for area in [100..102, 102..108, 112..116] {
            assert!(attached.insert(area));
        }
        let pair = |stride| Datatype::vector(2, 4, stride, &Datatype::BYTE).unwrap();
        assert!(attached.cover(100, 8, &Datatype::BYTE));
        assert!(attached.cover(100, 1, &pair(12)));
        assert!(attached.cover(112, 1, &pair(-12)));
        assert!(!attached.cover(100, 9, &Datatype::BYTE));
        assert!(!attached.cover(99, 2, &Datatype::BYTE));
        assert!(!attached.cover(100, 1, &pair(11)));
        assert!(!attached.cover(100, 2, &pair(12)));
    }
}
