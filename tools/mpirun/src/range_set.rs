//! A set of ranks or ids that takes room for its runs, whatever the order in which it is filled.

use std::ops::Range;

use trunkline_bootstrap::ranges;

#[derive(Clone, Default)]
pub struct RangeSet<T>(Vec<Range<T>>);

impl<T: Copy + Ord> RangeSet<T> {
    pub fn insert(&mut self, range: Range<T>) {
        if self.0.len() == self.0.capacity() {
            ranges::merge(&mut self.0);
            // So that merging takes constant time on average.
            self.0.reserve_exact(self.0.len() + 1);
        }
        self.0.push(range);
    }

    /// The runs, in ascending order.
    pub fn runs(&self) -> Vec<Range<T>> {
        let mut runs = self.0.clone();
        ranges::merge(&mut runs);
        runs
    }
}

impl RangeSet<u32> {
    pub fn add(&mut self, rank: u32) {
        self.insert(rank..rank + 1);
    }

    /// For example "ranks 0-3,8". A list of more than `longest` characters is cut short.
    pub fn label(&self, longest: usize) -> String {
        let runs = self.runs();
        let count: usize = runs.iter().map(ExactSizeIterator::len).sum();
        let mut list = ranges::format(runs.into_iter().take(longest));
        if let Some(cut) = list.get(..longest).and_then(|start| start.rfind(',')) {
            list = format!("{},... ({count} in all)", &list[..cut]);
        }
        ranges::label(&list)
    }
}

impl<T: Copy + Ord> FromIterator<Range<T>> for RangeSet<T> {
    fn from_iter<I: IntoIterator<Item = Range<T>>>(ranges: I) -> Self {
        let mut set = Self(Vec::new());
        ranges.into_iter().for_each(|range| set.insert(range));
        set
    }
}
