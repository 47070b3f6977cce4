//! Gives a busy session a connection and a ring, and closes an idle connection when room is short.
//!
//! The two modules agree on all this through [`Control`] records, which the session's stream
//! delivers once and in order. So each side sends one `Connect` and later one `Disconnect`, and it
//! does not matter who begins.

use super::Module;
use crate::connection::{Connection, Joint, Stage, Totals};
use crate::connector::{Connector, PAUSE};
use crate::ring::{Place, Reader, Writer};
use crate::stream::kind;
use crate::verbs::explain_lock_limit;
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::Once;
use std::time::Instant;
use trunkline_plugin_sdk::{Error, Result};

/// How many connections one search for an idle one examines.
const SEARCH_LEN: usize = 16;
/// A ring is asked for after so many small frames, and again each time that so many more have gone.
const RING_AFTER: u32 = 16;
const RING_RETRY: u32 = 1024;
/// The inline size below which a ring would hold next to nothing.
const LEAST_RING_INLINE: usize = 32;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Control {
    Connect(Joint),
    /// The answer to `Connect` of a module that has no room.
    Decline,
    /// This much has gone over the connection, and no more will.
    Disconnect(Totals),
    /// With the writer's counters. It gets no answer if no ring is free.
    WantRing(Place),
    Ring(Place),
}

impl Module {
    fn send_control(&mut self, index: usize, control: Control) {
        let mut buffer = [0; 32];
        let record = postcard::to_slice(&control, &mut buffer).expect("the longest has 16 bytes");
        self.push_record(index, kind::CONTROL, record);
    }

    /// The connection that transfers need. Without it, starts to make it or says why not.
    #[inline]
    pub(super) fn open_connection(&mut self, index: usize) -> Result<Option<&mut Connection>> {
        if self.remotes[index].connection.is_none() {
            self.connect_for_transfer(index)?;
        }
        let connection = self.remotes[index].connection.as_deref_mut();
        Ok(connection.filter(|it| it.stage == Stage::Open))
    }

    #[cold]
    fn connect_for_transfer(&mut self, index: usize) -> Result<()> {
        let is_under_way = match &self.remotes[index] {
            _ if self.connector.most == 0 => false,
            remote if remote.id == self.process.id => self.connect_loopback(index),
            remote if !remote.handshake.is_open() => return self.request_session(index),
            _ => self.request_connection(index),
        };
        self.send_ready();
        is_under_way
            .then_some(())
            .ok_or_else(|| Error::declined("no queue pair is to be had"))
    }

    /// Asks the peer of an open session for a connection. Returns false if none is to be had now.
    pub(super) fn request_connection(&mut self, index: usize) -> bool {
        let remote = &mut self.remotes[index];
        remote.datagrams = 0;
        remote
            .declines_until
            .take_if(|until| *until <= Instant::now());
        remote.declines_until.is_none() && self.offer_connection(index)
    }

    fn offer_connection(&mut self, index: usize) -> bool {
        let joint = self
            .connector
            .has_room()
            .then(|| self.create(index, true))
            .flatten();
        match joint {
            Some(joint) => self.send_control(index, Control::Connect(joint)),
            None => {
                let candidates = std::iter::from_fn(|| self.connector.next_in_circle());
                let candidates: Vec<_> = candidates.take(SEARCH_LEN).collect();
                self.close_one_idle(&candidates);
            }
        }
        joint.is_some()
    }

    fn connect_loopback(&mut self, index: usize) -> bool {
        let joint = self.port_is_up.then(|| self.create(index, false)).flatten();
        let Some((joint, connection)) = joint.zip(self.remotes[index].connection.as_mut()) else {
            return false;
        };
        let joined = connection.join(&self.port, &self.address, joint);
        connection.stage = Stage::Open;
        joined.map_err(|cause| self.fail(index, cause)).is_ok()
    }

    fn create(&mut self, index: usize, is_peer: bool) -> Option<Joint> {
        let (_, random) = self.next_epoch();
        match (self.connector).create(&self.port, &mut self.completions, index, is_peer, random) {
            Ok(connection) => Some(self.remotes[index].connection.insert(connection).joint),
            Err(cause) => {
                self.note_refusal(&cause);
                None
            }
        }
    }

    /// Says once that the adapter has refused a connection.
    fn note_refusal(&self, cause: &io::Error) {
        static NOTICE: Once = Once::new();
        let pools = self
            .connector
            .pools
            .is_none()
            .then(|| Connector::pinned_bytes(&self.port));
        let reason = pools.and_then(|bytes| explain_lock_limit(cause, bytes));
        let reason = reason.unwrap_or_else(|| {
            format!("{cause}; if other programs use the adapter, lower btl_openib_max_connections")
        });
        let text = format!(
            "{} cannot make a connection, so some peers stay on datagrams, which are slower: {reason}",
            self.port.name
        );
        log::info!("{text}");
        NOTICE.call_once(|| self.host.notice(&text));
    }

    fn close_one_idle(&mut self, candidates: &[usize]) {
        let now = Instant::now();
        for &index in candidates {
            if let Some(connection) = &mut self.remotes[index].connection
                && connection.is_idle(now)
            {
                connection.stage = Stage::Draining;
                return self.advance_connection(index);
            }
        }
    }

    /// Asks for a ring if the connection's latest small frame makes that due.
    #[inline]
    pub(super) fn consider_ring(&mut self, index: usize, small_frames: u32) {
        if small_frames % RING_RETRY == RING_AFTER && self.port.settings.most_rings > 0 {
            self.request_ring(index);
        }
    }

    #[cold]
    fn request_ring(&mut self, index: usize) {
        let Some(connection) = &mut self.remotes[index].connection else {
            return;
        };
        if connection.writer.is_none() && connection.max_inline >= LEAST_RING_INLINE {
            connection.writer = Writer::new(&self.port.device).ok().map(Box::new);
        }
        if let Some(writer) = connection.writer.as_ref().filter(|it| !it.is_open()) {
            let counters = writer.counters();
            self.send_control(index, Control::WantRing(counters));
            self.send_ready();
        }
    }

    fn grant_ring(&mut self, index: usize, counters: Place) {
        let remote = &mut self.remotes[index];
        let is_fit = |it: &&mut Box<Connection>| {
            matches!(it.stage, Stage::Joined | Stage::Open)
                && it.reader.is_none()
                && it.max_inline > 0
        };
        let has_reads = self.address.reads.min(remote.address.reads) > 0;
        let Some(connection) = remote
            .connection
            .as_mut()
            .filter(is_fit)
            .filter(|_| has_reads)
        else {
            return;
        };
        if self.rings.len() >= self.port.settings.most_rings {
            self.close_one_idle(&self.rings.clone());
        } else if let Ok(reader) = Reader::new(&self.port.device, counters) {
            let ring = connection.reader.insert(reader).ring();
            self.rings.push(index);
            self.send_control(index, Control::Ring(ring));
        }
    }

    pub(super) fn take_control(&mut self, index: usize, control: Control) {
        if let Control::Connect(_) = control
            && self.remotes[index].connection.is_none()
            && !self.offer_connection(index)
        {
            return self.send_control(index, Control::Decline);
        }
        let remote = &mut self.remotes[index];
        let Some(connection) = &mut remote.connection else {
            return;
        };
        match control {
            Control::Connect(theirs) => {
                if let Err(cause) = connection.join(&self.port, &remote.address, theirs) {
                    self.fail(index, format!("cannot connect: {cause}"));
                }
            }
            Control::Decline => {
                remote.declines_until = Some(Instant::now() + PAUSE);
                self.destroy_connection(index);
            }
            Control::Disconnect(_) => {
                connection.has_peer_left = true;
                if connection.stage != Stage::Left {
                    connection.stage = Stage::Draining;
                }
            }
            Control::WantRing(counters) => self.grant_ring(index, counters),
            Control::Ring(ring) => {
                if let Some(writer) = &mut connection.writer {
                    writer.open(ring, connection.max_inline);
                }
            }
        }
    }

    /// Posts what a connection has become able to, and takes it to its next stage.
    #[inline]
    pub(super) fn advance_connection(&mut self, index: usize) {
        let Some(connection) = &mut self.remotes[index].connection else {
            return;
        };
        if let Err(cause) = connection.catch_up() {
            self.fail(index, cause);
        } else if connection.stage != Stage::Open {
            self.change_stage(index);
        }
    }

    #[cold]
    fn change_stage(&mut self, index: usize) {
        let remote = &mut self.remotes[index];
        let Some(connection) = &mut remote.connection else {
            return;
        };
        match connection.stage {
            Stage::Joined if remote.stream.is_acknowledged() => connection.stage = Stage::Open,
            Stage::Draining if connection.queue.is_idle() => {
                connection.stage = Stage::Left;
                let sent = connection.sent;
                self.send_control(index, Control::Disconnect(sent));
                self.change_stage(index);
            }
            Stage::Left if connection.has_peer_left => self.destroy_connection(index),
            _ => {}
        }
    }

    /// For a connection that has no completion to come.
    fn destroy_connection(&mut self, index: usize) {
        self.rings.retain(|&other| other != index);
        let remote = &mut self.remotes[index];
        remote.datagrams = 0;
        if let Some(connection) = remote.connection.take() {
            self.connector.retire(connection, false);
        }
    }
}
