//! The datagrams by which openib modules connect, and the modules' addresses.

#![no_main]

// The plugin is built only as a shared library.
#[rustfmt::skip]
#[path = "../../plugins/openib/src/address.rs"]
mod address;
#[rustfmt::skip]
#[path = "../../plugins/openib/src/handshake.rs"]
mod handshake;

use address::Address;
use handshake::{End, Handshake, Message, Phase, SignedPacket, Step};

const SECRET: [u8; 32] = [7; 32];

/// Each message follows a byte whose bits say what else happens to this side.
fn converse(mut bytes: &[u8]) {
    let mut side = Handshake::default();
    let mut ends = (1..).map(|epoch| End {
        epoch,
        slot: 0,
        token: epoch,
    });
    while let Ok(((events, message), rest)) = postcard::take_from_bytes::<(u8, Message)>(bytes) {
        bytes = rest;
        if events & 1 != 0 && side.phase == Phase::Idle {
            side.phase = Phase::Requested {
                own: ends.next().unwrap(),
            };
        }
        if events & 2 != 0 {
            side.confirm();
        }
        let before = side.phase;
        match side.receive(message, events & 4 != 0) {
            Step::Accept(theirs) => {
                assert!(!side.is_open());
                side.accept(ends.next().unwrap(), theirs);
            }
            Step::Confirm => assert!(side.theirs().is_some() && side.unanswered().is_some()),
            Step::Break => side.phase = Phase::Idle,
            Step::Ignore | Step::Refuse(_) => assert_eq!(side.phase, before),
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_eq!(SignedPacket::unseal(bytes, &SECRET, |_| None), None);
    if let Ok(packet) = postcard::from_bytes::<SignedPacket>(bytes) {
        let datagram = packet.seal(&SECRET, bytes.len());
        assert_eq!(
            SignedPacket::unseal(&datagram, &SECRET, |_| None),
            Some(packet)
        );
    }
    if let Ok((own, theirs)) = postcard::from_bytes::<(Address, Vec<Address>)>(bytes)
        && let Ok(index) = own.choose(bytes.len() % 8, &theirs)
    {
        assert_eq!(theirs[index].fabric, own.fabric, "{own}");
    }
    if let Some(address) = Address::decode(bytes) {
        assert_eq!(Address::decode(&address.encode()), Some(address));
        assert!((256..=4096).contains(&address.mtu_with(&address)));
    }
    converse(bytes);
});
