//! Prefix reductions, in log(ranks) rounds that each multiply the ranks covered.

use super::comm::{CollComm, RequestSet};
use crate::model::digits;
use crate::scratch::Scratch;
use crate::{Reduction, Result};

impl CollComm<'_> {
    pub async fn scan(&self, all: &Reduction<'_>) -> Result {
        let mut scratch = Scratch::default();
        let radix = self.radix_for_scan(all);
        let incoming = all.rooms(radix - 1, &mut scratch);
        let mut covered = all.input;
        for round in digits(self.size, radix) {
            if self.shift(all, covered, incoming, round).await? {
                all.combine(incoming, covered, all.output);
                covered = all.output;
            }
        }
        all.copy(covered, all.output);
        Ok(())
    }

    pub async fn exscan(&self, all: &Reduction<'_>) -> Result {
        let (mut scratch, mut inclusive) = (Scratch::default(), Scratch::default());
        let radix = self.radix_for_scan(all);
        let (incoming, inclusive) = (all.rooms(radix - 1, &mut scratch), all.room(&mut inclusive));
        let mut covered = all.input;
        for (distance, ranks) in digits(self.size, radix) {
            if !self
                .shift(all, covered, incoming, (distance, ranks))
                .await?
            {
                continue;
            }
            if self.rank + ranks * distance < self.size {
                all.combine(incoming, covered, inclusive);
                covered = inclusive;
            }
            match distance {
                1 => all.copy(incoming, all.output),
                _ => all.combine(incoming, all.output, all.output),
            }
        }
        Ok(())
    }

    fn radix_for_scan(&self, all: &Reduction) -> usize {
        (self.model).map_or(2, |model| model.radix_for_whole(self.size, all.len()))
    }

    /// Moves operands up by multiples of `distance`, without wrapping, and combines those that arrive
    /// in the first of the `incoming` rooms. Returns whether any did.
    async fn shift(
        &self,
        all: &Reduction<'_>,
        outgoing: *const u8,
        incoming: *mut u8,
        (distance, ranks): (usize, usize),
    ) -> Result<bool> {
        let mut requests = RequestSet::new(self);
        for to in (self.rank..self.size).step_by(distance).take(ranks).skip(1) {
            requests.add(self.start_send(to, &all.buffer(outgoing)));
        }
        let senders = (ranks - 1).min(self.rank / distance);
        for index in 0..senders {
            let room = all.buffer(all.nth(incoming, index));
            requests.add(self.start_receive(self.rank - (index + 1) * distance, &room));
        }
        requests.wait_all().await?;
        (1..senders).for_each(|index| all.combine(all.nth(incoming, index), incoming, incoming));
        Ok(senders > 0)
    }
}
