//! Which memory the kernel watches.
//!
//! Mappings are watched whole. Watching a part would split one, after which the program's `mremap`
//! fails, and every buffer would count towards `vm.max_map_count`. The kernel takes only addresses,
//! so a mapping is still split if another thread makes it across a boundary that has just been read.

use crate::maps::{Mapping, mappings};
use crate::userfaultfd::{Probe, Userfaultfd};
use rangemap::RangeMap;
use std::ops::Range;

/// A watched mapping does not merge with new neighbours. This many is an eighth of the kernel's
/// default limit, and memory beyond them is not cached.
const MOST_MAPPINGS: usize = 8192;
/// Listing the mappings is slow, so memory that was refused is refused this often unseen.
const REFUSALS: u32 = 64;
const MOST_REFUSED: usize = 32;

/// What is known of the mappings. It only saves work, since the kernel is asked before each use.
#[derive(Default)]
pub struct Watched {
    /// Each range has its start as its value, which keeps neighbours apart.
    mappings: RangeMap<usize, usize>,
    /// Each with the number of refusals that it has left.
    refused: Vec<(Range<usize>, u32)>,
}

impl Watched {
    /// Asks the kernel about each mapping that the pages were last seen in.
    pub fn probe(&self, userfaultfd: &Userfaultfd, pages: &Range<usize>) -> Probe {
        let mut start = pages.start;
        while start < pages.end {
            let Some((mapping, _)) = self.mappings.get_key_value(&start) else {
                return Probe::Unwatched;
            };
            match userfaultfd.probe(&(start..mapping.end.min(pages.end))) {
                Probe::Watched => start = mapping.end,
                other => return other,
            }
        }
        Probe::Watched
    }

    /// Watches the mappings that hold the pages, and returns false if one cannot be watched. It
    /// first calls `invalidate` with each whose changes may have been missed.
    pub fn add(
        &mut self,
        userfaultfd: &Userfaultfd,
        pages: &Range<usize>,
        mut invalidate: impl FnMut(&Range<usize>),
    ) -> bool {
        if self.refuses(pages) {
            return false;
        }
        let found: Vec<_> = (mappings().into_iter().flatten())
            .skip_while(|it| it.range.end <= pages.start)
            .take_while(|it| it.range.start < pages.end)
            .collect();
        if let Some(unfit) = (found.iter()).find(|it| !(it.is_anonymous && it.is_writable)) {
            return self.refuse(unfit.range.clone());
        }
        for Mapping { range, .. } in found {
            if userfaultfd.probe(&range) != Probe::Watched {
                invalidate(&range);
                if self.mappings.len() >= MOST_MAPPINGS || userfaultfd.register(&range).is_err() {
                    return self.refuse(range);
                }
            }
            self.mappings.insert(range.clone(), range.start);
        }
        true
    }

    pub fn forget(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.mappings.remove(range);
        }
    }

    /// Forgets the mappings that are gone, when their events have been lost.
    pub fn forget_unwatched(&mut self, userfaultfd: &Userfaultfd) {
        self.mappings = (std::mem::take(&mut self.mappings).into_iter())
            .filter(|(range, _)| userfaultfd.probe(range) != Probe::Unwatched)
            .collect();
    }

    fn refuse(&mut self, range: Range<usize>) -> bool {
        if self.refused.len() == MOST_REFUSED {
            self.refused.remove(0);
        }
        self.refused.push((range, REFUSALS));
        false
    }

    fn refuses(&mut self, pages: &Range<usize>) -> bool {
        self.refused.retain(|&(_, left)| left > 0);
        let mut refused = self.refused.iter_mut();
        let found = refused.find(|(range, _)| range.start < pages.end && pages.start < range.end);
        found.map(|(_, left)| *left -= 1).is_some()
    }
}
