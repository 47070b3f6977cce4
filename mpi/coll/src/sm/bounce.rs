//! The two bounce buffers that the two ranks of a pair hand back and forth with their posts.
//!
//! A rank's own buffer crosses between the cores twice per use, since the writer must first take
//! its lines back from the reader. One that the rank has just read crosses once.

/// Who holds each buffer. Both ranks see every post that moves one, so they agree on that.
#[derive(Clone, Copy)]
pub(super) struct BounceBuffers {
    holders: [u8; 2],
    /// The one that moved last, which is the likelier to be in its holder's cache.
    latest: u8,
}

impl BounceBuffers {
    pub const ONE_EACH: Self = Self {
        holders: [0, 1],
        latest: 0,
    };

    /// The buffer that each of the `writers` fills in a step, if it holds one. The other rank then
    /// holds it.
    #[inline]
    pub fn hand_over(&mut self, writers: [bool; 2]) -> [Option<u8>; 2] {
        let chosen = [0, 1].map(|rank| {
            let is_held = |&index: &u8| self.holders[usize::from(index)] == rank;
            let held = [self.latest, 1 - self.latest].into_iter().find(is_held);
            held.filter(|_| writers[usize::from(rank)])
        });
        for index in chosen.into_iter().flatten() {
            self.holders[usize::from(index)] ^= 1;
            self.latest = index;
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::BounceBuffers;

    #[test]
    fn a_rank_writes_only_what_it_was_last_to_read() {
        let mut buffers = BounceBuffers::ONE_EACH;
        let steps = [
            ([true, true], [Some(0), Some(1)]),
            ([true, true], [Some(1), Some(0)]),
            ([true, false], [Some(0), None]),
            ([true, false], [None, None]),
            ([true, true], [None, Some(0)]),
            ([true, false], [Some(0), None]),
            ([false, true], [None, Some(0)]),
        ];
        for (writers, expected) in steps {
            assert_eq!(buffers.hand_over(writers), expected);
        }
    }
}
