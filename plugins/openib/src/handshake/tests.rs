//! Two handshakes joined by a network that loses, repeats and reorders.

use super::*;
use crate::address::{Fabric, tests::at};
use fastrand::Rng;

#[derive(Default)]
struct Pair {
    sides: [Handshake; 2],
    inboxes: [Vec<Message>; 2],
    epochs: [u64; 2],
    breaks: usize,
}

impl Pair {
    fn new_end(&mut self, side: usize) -> End {
        self.epochs[side] += 1;
        End {
            epoch: self.epochs[side],
            slot: 0,
            token: side as u64,
        }
    }

    /// What a side with something to send does from time to time.
    fn tick(&mut self, side: usize) {
        match self.sides[side].phase {
            Phase::Idle => {
                self.sides[side].phase = Phase::Requested {
                    own: self.new_end(side),
                }
            }
            Phase::Open { own, .. } if self.sides[1 - side].theirs() == Some(own) => {
                self.sides[1 - side].confirm();
            }

            _ => self.inboxes[1 - side].extend(self.sides[side].unanswered()),
        }
    }

    fn drop_connection(&mut self, side: usize) {
        self.breaks += 1;
        self.inboxes[1 - side].extend(self.sides[side].theirs().map(Message::Reset));
        self.sides[side].phase = Phase::Idle;
    }

    fn deliver(&mut self, side: usize, message: Message) {
        match self.sides[side].receive(message, side == 0) {
            Step::Ignore | Step::Confirm => {}
            Step::Accept(theirs) => {
                let own = self.new_end(side);
                self.sides[side].accept(own, theirs);
            }
            Step::Refuse(end) => self.inboxes[1 - side].push(Message::Reset(end)),
            Step::Break => self.drop_connection(side),
        }
    }

    fn step(&mut self, random: &mut Rng) {
        let side = random.usize(..2);
        if self.inboxes[side].is_empty() || random.bool() {
            return self.tick(side);
        }
        let index = random.usize(..self.inboxes[side].len());
        let message = match random.u8(..4) {
            0 => {
                self.inboxes[side].swap_remove(index);
                return;
            }
            1 => self.inboxes[side][index],
            _ => self.inboxes[side].swap_remove(index),
        };
        self.deliver(side, message);
    }

    fn is_connected(&self) -> bool {
        let Phase::Open { own, theirs } = self.sides[0].phase else {
            return false;
        };
        self.sides[1].phase
            == Phase::Open {
                own: theirs,
                theirs: own,
            }
    }
}

#[test]
fn simultaneous_requests_end_in_one_connection_without_a_failure() {
    for seed in 0..1000 {
        let (mut pair, mut random) = (Pair::default(), Rng::with_seed(seed));
        (0..500).for_each(|_| pair.step(&mut random));
        assert!(pair.is_connected() && pair.breaks == 0, "seed {seed}");
    }
}

#[test]
fn the_sides_reconnect_after_either_drops_at_any_moment() {
    for seed in 0..500 {
        let (mut pair, mut random) = (Pair::default(), Rng::with_seed(seed));
        for _ in 0..4 {
            (0..random.usize(..40)).for_each(|_| pair.step(&mut random));
            pair.drop_connection(random.usize(..2));
        }
        (0..1500).for_each(|_| pair.step(&mut random));
        assert!(pair.is_connected(), "seed {seed}");
    }
}

#[test]
fn only_whole_datagrams_with_a_known_secret_are_read() {
    let message = Message::Request(End {
        epoch: 1,
        slot: 2,
        token: 3,
    });
    let packet = SignedPacket {
        from: 1,
        to: 2,
        reply_to: at(Fabric::RoceV2, "fd00::1"),
        message,
    };
    let datagram = packet.seal(&[1; 32], 256);
    assert_eq!(datagram.len(), 256);
    assert_eq!(
        SignedPacket::unseal(&datagram, &[1; 32], |_| None),
        Some(packet)
    );
    assert_eq!(
        SignedPacket::unseal(&datagram, &[2; 32], |_| Some([1; 32])),
        Some(packet)
    );
    assert_eq!(
        SignedPacket::unseal(&datagram, &[2; 32], |_| Some([3; 32])),
        None
    );
    for index in 0..datagram.len() {
        let mut damaged = datagram.clone();
        damaged[index] ^= 1;
        assert_eq!(SignedPacket::unseal(&damaged, &[1; 32], |_| None), None);
        assert_eq!(
            SignedPacket::unseal(&datagram[..index], &[1; 32], |_| None),
            None
        );
    }
}
