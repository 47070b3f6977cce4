//! A reliable stream of records over datagrams, for a peer that has no connection.
//!
//! Records are cut into numbered packets, which are kept until they are acknowledged. The receiver
//! takes only the packet that it expects. After a gap or a time-out the sender starts again from
//! the oldest. This file has no clock and no device: the module moves the packets.

use bytemuck::{Pod, Zeroable};
use std::collections::VecDeque;
use std::mem;

/// The packets that may be under way. No frame is taken while as many are unacknowledged.
pub const WINDOW: usize = 16;
/// The most buffers that [`Spare`] keeps.
const MOST_SPARE: usize = 256;

/// What a packet holds. No value is the handshake's mark.
pub mod kind {
    /// Nothing but its header.
    pub const ACK: u8 = 1;
    /// A part of a record that goes on.
    pub const PART: u8 = 2;
    /// A frame of the host's, or its last part.
    pub const FRAME: u8 = 3;
    /// A record for the peer's module, which always fits one packet.
    pub const CONTROL: u8 = 4;
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct PacketHeader {
    pub kind: u8,
    /// Whether a packet has come that lies beyond `expected`.
    has_gap: u8,
    padding: u16,
    /// These two name the receiver's end of the session.
    pub slot: u32,
    pub token: u64,
    sequence: u32,
    /// Acknowledges all packets before this one.
    expected: u32,
}

impl PacketHeader {
    pub const LEN: usize = size_of::<Self>();

    pub fn split(datagram: &[u8]) -> Option<(Self, &[u8])> {
        let (header, body) = datagram.split_at_checked(Self::LEN)?;
        Some((bytemuck::pod_read_unaligned(header), body))
    }
}

/// The buffers that all streams of a module share, so that steady traffic does not allocate.
#[derive(Default)]
pub struct Spare(Vec<Vec<u8>>);

impl Spare {
    fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    fn keep(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < MOST_SPARE {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

#[derive(Default)]
pub struct Stream {
    /// The kind and body of each unacknowledged packet.
    outgoing: VecDeque<(u8, Vec<u8>)>,
    /// The number of the first of those.
    first: u32,
    /// How many of them have been sent since the last start from the oldest.
    sent: usize,
    recovery: Recovery,
    expected: u32,
    is_ack_due: bool,
    has_gap: bool,
    /// The parts of a record that have come so far.
    partial: Vec<u8>,
}

/// What has been done about a loss since the last new acknowledgement.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Recovery {
    #[default]
    Nothing,
    Rewound,
    /// Only one packet goes, so that a peer which computes is not flooded with copies.
    TimedOut,
}

impl Stream {
    pub fn takes_frame(&self) -> bool {
        self.outgoing.len() < WINDOW
    }

    pub fn is_acknowledged(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// Queues a record, in bodies of up to `room` bytes. Returns how many packets that takes.
    pub fn push(&mut self, spare: &mut Spare, kind: u8, record: &[u8], room: usize) -> u32 {
        let count = record.len().div_ceil(room);
        for (index, part) in record.chunks(room).enumerate() {
            let mut body = spare.take();
            body.extend_from_slice(part);
            let kind = if index + 1 == count { kind } else { kind::PART };
            self.outgoing.push_back((kind, body));
        }
        count as u32
    }

    /// Has a packet sent even if there is nothing to say.
    pub fn acknowledge(&mut self) {
        self.is_ack_due = true;
    }

    pub fn time_out(&mut self) {
        (self.sent, self.recovery) = (0, Recovery::TimedOut);
    }

    /// The packet to send next, whose header has yet to name its receiver.
    pub fn next_packet(&self) -> Option<(PacketHeader, &[u8])> {
        let window = if self.recovery == Recovery::TimedOut {
            1
        } else {
            WINDOW
        };
        let (kind, body) = match self.outgoing.get(self.sent) {
            Some((kind, body)) if self.sent < window => (*kind, &body[..]),
            _ if self.is_ack_due => (kind::ACK, &[][..]),
            _ => return None,
        };
        let header = PacketHeader {
            kind,
            has_gap: self.has_gap.into(),
            sequence: self.first.wrapping_add(self.sent as u32),
            expected: self.expected,
            ..PacketHeader::default()
        };
        Some((header, body))
    }

    /// Notes that the [next packet](Self::next_packet) has gone.
    pub fn advance(&mut self, header: &PacketHeader) {
        self.sent += usize::from(header.kind != kind::ACK);
        (self.is_ack_due, self.has_gap) = (false, false);
    }

    /// Takes a packet's acknowledgement. Returns whether that is a new one.
    pub fn take_ack(&mut self, spare: &mut Spare, header: &PacketHeader) -> bool {
        let count = header.expected.wrapping_sub(self.first) as usize;
        if count > self.outgoing.len() {
            return false;
        }
        if count > 0 {
            (self.outgoing.drain(..count)).for_each(|(_, body)| spare.keep(body));
            (self.first, self.recovery) = (header.expected, Recovery::Nothing);
            self.sent = self.sent.saturating_sub(count);
        }
        if header.has_gap != 0 && self.recovery == Recovery::Nothing {
            (self.sent, self.recovery) = (0, Recovery::Rewound);
        }
        count > 0
    }

    /// Takes a packet's body. If that completes the next record, offers it to `take`, which may
    /// refuse a control record as if it had been lost.
    pub fn receive(
        &mut self,
        spare: &mut Spare,
        header: &PacketHeader,
        body: &[u8],
        take: impl FnOnce(&[u8]) -> bool,
    ) {
        if header.kind == kind::ACK {
            return;
        }
        self.is_ack_due = true;
        if header.sequence != self.expected {
            self.has_gap |= header.sequence.wrapping_sub(self.expected) as i32 > 0;
            return;
        }
        if header.kind == kind::PART {
            if self.partial.is_empty() {
                self.partial = spare.take();
            }
            self.partial.extend_from_slice(body);
        } else if !self.partial.is_empty() {
            let mut record = mem::take(&mut self.partial);
            record.extend_from_slice(body);
            take(&record);
            spare.keep(record);
        } else if !take(body) {
            return;
        }
        self.expected = self.expected.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests;
