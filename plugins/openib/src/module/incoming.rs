//! Acts on the datagrams that arrive: those of handshakes, and those of streams.

use super::connect::Control;
use super::{Module, Remote};
use crate::handshake::{MARK, Message, SignedPacket, Step};
use crate::stream::{PacketHeader, Spare, kind};
use crate::verbs::sys::ibv_wc;
use trunkline_plugin_sdk::{Header, Sink};

impl Module {
    pub(super) fn take_datagram(&mut self, buffer: u32, completion: &ibv_wc, sink: &mut Sink<'_>) {
        let datagram = self.datagrams.received(buffer, completion);
        if datagram.first() == Some(&MARK) {
            let secret_of = |packet: &SignedPacket| {
                let mut indices = self.by_peer.get(&packet.from)?.iter();
                indices.find_map(|&index| self.remotes[index].secret)
            };
            return match SignedPacket::unseal(datagram, &self.process.secret, secret_of) {
                Some(packet) if packet.to == self.process.id => self.take_signed(&packet),
                _ => log::debug!("{} dropped a stranger's datagram", self.port.name),
            };
        }
        let Some((header, body)) = PacketHeader::split(datagram) else {
            return;
        };
        let index = header.slot as usize;
        let is_addressed = |remote: &&mut Remote| {
            let handshake = &remote.handshake;
            handshake
                .theirs()
                .and(handshake.own())
                .is_some_and(|own| own.token == header.token)
        };
        let Some(remote) = self.remotes.get_mut(index).filter(is_addressed) else {
            return;
        };
        let is_new = !remote.handshake.is_open();
        remote.handshake.confirm();
        remote.has_failed &= !is_new;
        if remote.stream.take_ack(&mut self.spare, &header) || is_new {
            match remote.stream.is_acknowledged() {
                true => self.timers.stop(index),
                false => self.timers.start(index),
            }
        }
        let control = remote.take_packet(&mut self.spare, &header, body, sink);
        if remote.stream.next_packet().is_some() {
            self.set_ready(index);
        }
        // The acknowledgement may open the connection, before the record adds to the stream.
        self.advance_connection(index);
        if let Some(control) = control.filter(|_| self.remotes[index].handshake.is_open()) {
            self.take_control(index, control);
            self.advance_connection(index);
        }
    }

    fn take_signed(&mut self, packet: &SignedPacket) {
        if packet.message == Message::Pong {
            let index = self.find(packet.from, &packet.reply_to);
            return index
                .into_iter()
                .for_each(|index| self.timers.take_pong(index));
        }
        let index = self.find_or_insert(packet.from, packet.reply_to);
        let remote = &mut self.remotes[index];
        let was_open = remote.handshake.is_open();
        match (remote.handshake).receive(packet.message, self.process.id < packet.from) {
            Step::Ignore => {}
            Step::Accept(theirs) => {
                let own = self.new_end(index);
                self.remotes[index].handshake.accept(own, theirs);
                self.start_handshake(index);
            }
            Step::Confirm => {
                if !was_open && remote.handshake.is_open() {
                    log::debug!("{} has a session with {}", self.port.name, remote.address);
                    (remote.has_failed, remote.is_handshake_due) = (false, false);
                    self.timers.stop(index);
                }
                remote.stream.acknowledge();
                self.set_ready(index);
            }
            Step::Refuse(end) => self.send_reset(index, end),
            Step::Break => _ = self.fail(index, "the peer dropped the connection"),
        }
    }
}

impl Remote {
    /// Takes the body of a stream's packet. Delivers a frame, and returns a control record.
    fn take_packet(
        &mut self,
        spare: &mut Spare,
        header: &PacketHeader,
        body: &[u8],
        sink: &mut Sink<'_>,
    ) -> Option<Control> {
        let mut control = None;
        self.stream.receive(spare, header, body, |record| {
            if header.kind == kind::FRAME {
                if let Some((header, payload)) = record.split_first_chunk() {
                    sink.deliver(self.id, Header::from_bytes(*header), payload);
                }
                return true;
            }
            control = postcard::from_bytes(record).ok();
            // What follows a `Disconnect` must not overtake the connection's last frames.
            if let (Some(Control::Disconnect(sent)), Some(connection)) =
                (control, &mut self.connection)
            {
                let mut deliver = |header, payload: &[u8]| sink.deliver(self.id, header, payload);
                while connection.read_ring(&mut deliver).is_some() {}
                control.take_if(|_| connection.received != sent);
            }
            control.is_some()
        });
        control
    }
}
