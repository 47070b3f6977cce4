//! What a rank tells our own `mpirun` about itself: that it is stalled, why, and what it has sent.

use std::os::fd::AsFd;

use crate::ledger::Ledger;
use crate::snapshot::Snapshot;
use crate::wire::Message;
use crate::{Bootstrap, Result};

impl Bootstrap {
    /// Whether the launcher may ask for snapshots.
    pub fn is_overseen(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.is_ours())
    }

    /// Whether [`poll`](Self::poll) or [`take_inquiry`](Self::take_inquiry) has something to do, although
    /// [`fd`](Self::fd) is not readable.
    pub fn has_mail(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.has_mail())
    }

    /// Whether the launcher has asked for a snapshot since the last call.
    pub fn take_inquiry(&mut self) -> bool {
        (self.server.as_mut()).is_some_and(|server| server.take_inquiry())
    }

    /// Answers an inquiry.
    pub fn answer(&self, snapshot: &Snapshot) {
        self.tell(&Message::new("snapshot").with_bytes("data", &snapshot.encode()));
    }

    /// Says that this rank has waited for a while in which nothing happened. That stands until the
    /// next snapshot.
    pub fn tell_stalled(&self) {
        self.tell(&Message::new("stalled"));
    }

    /// Makes a ledger and shares it with the launcher, if that is to write a report.
    pub fn open_ledger(&self) -> Result<Option<Ledger>> {
        let Some(server) = self.server.as_ref().filter(|_| self.place.wants_ledger) else {
            return Ok(None);
        };
        let ledger = Ledger::create(self.size())?;
        server.hand_over(&Message::new("ledger"), ledger.file().as_fd())?;
        Ok(Some(ledger))
    }
}
