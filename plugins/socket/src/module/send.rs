//! Hands frames to a connection's outbox, and sees to what stays there.

use super::Module;
use super::peer::Remote;
use crate::Protocol;
use crate::stream::{Backlog, MAX_PAYLOAD, Outbox};
use socket2::Socket;
use trunkline_plugin_sdk::{Error, Result, Scope, Sent, Sink};

impl<P: Protocol> Module<P> {
    /// Lets `put` add a frame with `len` bytes of payload, if the connection is open and has room.
    #[inline]
    pub(super) fn submit(
        &mut self,
        slot: usize,
        len: usize,
        put: impl FnOnce(&mut Outbox, &Socket),
    ) -> Result<Sent> {
        if len > MAX_PAYLOAD {
            return Err(self.too_long(len));
        }
        let Some(connection) = self.peers[slot].connection() else {
            return self.dial(slot).map(|()| Sent::Again);
        };
        let channel = &connection.channel;
        let mut outbox = channel.outbox();
        if !outbox.has_room() {
            return Ok(Sent::Again);
        }
        put(&mut outbox, &channel.socket);
        if outbox.backlog != Backlog::Empty && !outbox.watched {
            outbox.watched = self.flusher.watch(channel);
            if !outbox.watched && outbox.backlog == Backlog::Held {
                outbox.flush(&channel.socket);
            }
        }
        let backlog = outbox.backlog;
        drop(outbox);
        match backlog {
            Backlog::Held if !connection.holding => {
                connection.holding = true;
                self.holding.push(slot);
            }
            Backlog::Blocked => self.set_blocked(slot, true),
            _ => {}
        }
        Ok(Sent::Done)
    }

    #[cold]
    fn too_long(&self, len: usize) -> Error {
        let prefix = &self.station.settings.prefix;
        let text = format!(
            "a frame of {len} bytes exceeds the limit of {MAX_PAYLOAD}; lower {prefix}max_send_size"
        );
        Error::new(Scope::Settings, text)
    }

    /// Writes what a connection has left, and collects the loans that are done.
    pub(super) fn drain(&mut self, slot: usize) {
        let Some(connection) = self.peers.get_mut(slot).and_then(Remote::connection) else {
            return;
        };
        connection.holding = false;
        let mut outbox = connection.channel.outbox();
        outbox.flush(&connection.channel.socket);
        let repaid = outbox.repaid.drain(..).map(|loan| (loan, true));
        self.ended_loans.extend(repaid);
        let blocked = outbox.backlog == Backlog::Blocked;
        drop(outbox);
        self.set_blocked(slot, blocked);
    }

    fn set_blocked(&mut self, slot: usize, blocked: bool) {
        if let Some(connection) = self.peers[slot].connection()
            && connection.blocked != blocked
        {
            connection.blocked = blocked;
            connection.update_interest(&self.station.poller, slot);
            self.heat.expect_events();
        }
    }

    #[inline]
    pub(super) fn complete_loans(&mut self, sink: &mut Sink<'_>) -> u32 {
        let count = self.ended_loans.len() as u32;
        if count != 0 {
            for (loan, sent) in self.ended_loans.drain(..) {
                loan.complete(sink, sent);
            }
        }
        count
    }
}
