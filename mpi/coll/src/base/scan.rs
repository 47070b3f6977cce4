//! Prefix reductions, in log(ranks) rounds that each double the ranks covered.

use trunkline_framework::Request;

use super::binomial::distances;
use super::comm::CollComm;
use crate::scratch::Scratch;
use crate::{Reduction, Result};

impl CollComm<'_> {
    pub async fn scan(&self, all: &Reduction<'_>) -> Result {
        let mut scratch = Scratch::default();
        let incoming = all.room(&mut scratch);
        let mut covered = all.input;
        for distance in distances(self.size) {
            if self.shift(all, covered, incoming, distance).await? {
                all.combine(incoming, covered, all.output);
                covered = all.output;
            }
        }
        all.copy(covered, all.output);
        Ok(())
    }

    pub async fn exscan(&self, all: &Reduction<'_>) -> Result {
        let (mut scratch, mut inclusive) = (Scratch::default(), Scratch::default());
        let (incoming, inclusive) = (all.room(&mut scratch), all.room(&mut inclusive));
        let mut covered = all.input;
        for distance in distances(self.size) {
            if !self.shift(all, covered, incoming, distance).await? {
                continue;
            }
            if self.rank + 2 * distance < self.size {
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

    /// Moves operands `distance` ranks up, without wrapping. Returns whether one arrived.
    async fn shift(
        &self,
        all: &Reduction<'_>,
        outgoing: *const u8,
        incoming: *mut u8,
        distance: usize,
    ) -> Result<bool> {
        let sent = match self.rank + distance {
            to if to < self.size => self.start_send(to, &all.buffer(outgoing)),
            _ => Request::DONE,
        };
        let received = match self.rank.checked_sub(distance) {
            Some(from) => self.receive(from, &all.buffer(incoming)).await,
            None => Ok(()),
        };
        self.finish(sent).await.and(received)?;
        Ok(self.rank >= distance)
    }
}
