//! Each handshake lets through only the other end that it expects.
#![cfg(all(feature = "hmac", feature = "noise"))]

use std::io::{ErrorKind, Read};
use trunkline_net::Handshake;
use trunkline_net::challenge::{Client, Identity, Reply, Server};
use trunkline_net::noise::{Credentials, KeyPair, NoiseHandshake};
use trunkline_net::socket2::{Domain, Socket, Type};

fn sockets() -> (Socket, Socket) {
    Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap()
}

fn identity(id: u64, secret: u8) -> Identity {
    let secret = [secret; 32];
    Identity { id, secret }
}

/// Why the handshake does not end at this step.
fn hindrance(handshake: &mut impl Handshake) -> String {
    match handshake.advance().err().unwrap() {
        cause if cause.kind() == ErrorKind::WouldBlock => "waits".to_owned(),
        cause => cause.to_string(),
    }
}

/// Lets `from` take a step, and returns what it has sent to `wire`.
fn step(from: &mut impl Handshake, mut wire: &Socket) -> Vec<u8> {
    assert_eq!(hindrance(from), "waits");
    let mut bytes = Vec::new();
    let _would_block = wire.read_to_end(&mut bytes);
    bytes
}

/// A server that has answered `hello`, its wire, and its challenge.
fn challenged(own: Identity, hello: &[u8]) -> (Server, Socket, Vec<u8>) {
    let (socket, wire) = sockets();
    let mut server = Server::new(socket, own);
    wire.send(hello).unwrap();
    let challenge = step(&mut server, &wire);
    (server, wire, challenge)
}

/// A client of `identity(1, 7)`, its wire, and its hello.
fn client() -> (Client, Socket, Vec<u8>) {
    let (socket, wire) = sockets();
    let mut client = Client::new(socket, 2, 5, identity(1, 7)).unwrap();
    let hello = step(&mut client, &wire);
    (client, wire, hello)
}

#[test]
fn a_proof_holds_only_for_its_role_and_connection() {
    let (mut client, to_client, hello) = client();
    let (mut server, to_server, challenge) = challenged(identity(1, 7), &hello);
    to_client.send(&challenge).unwrap();
    let proof = step(&mut client, &to_client);
    to_server.send(&proof).unwrap();
    let request = server.advance().unwrap();
    assert_eq!((request.id, request.epoch), (2, 5));
    to_client.send(&[0xff; 8]).unwrap();
    assert_eq!(client.advance().unwrap().0, Reply::Crossed);

    for is_replay in [true, false] {
        let (mut server, wire, own) = challenged(identity(1, 7), &hello);
        wire.send(if is_replay {
            &proof
        } else {
            &own[hello.len()..]
        })
        .unwrap();
        assert!(hindrance(&mut server).contains("secret"));
    }
}

#[test]
fn a_client_rejects_another_process_or_job() {
    for (server, reason) in [
        (identity(3, 7), "another process"),
        (identity(1, 8), "secret"),
    ] {
        let (mut client, wire, hello) = client();
        wire.send(&challenged(server, &hello).2).unwrap();
        assert!(hindrance(&mut client).contains(reason));
    }
}

#[test]
fn a_stranger_with_keys_of_its_own_is_refused() {
    let [stranger, daemon, parent] = [(); 3].map(|()| KeyPair::generate().unwrap());
    let end = |socket, own, peer: &KeyPair, is_initiator| {
        NoiseHandshake::new(
            socket,
            Credentials::PublicKeys(own, &peer.public),
            &[],
            is_initiator,
        )
        .unwrap()
    };
    let (dialled, accepted) = sockets();
    let mut dialled = end(dialled, &stranger, &daemon, true);
    assert_eq!(hindrance(&mut dialled), "waits");
    assert!(
        hindrance(&mut end(accepted, &daemon, &parent, false)).contains("not the expected one")
    );
    assert!(hindrance(&mut dialled).contains("hung up"));
}

#[test]
fn a_shared_seed_belongs_to_one_pair_of_keys() {
    let [starter, daemon, sibling] = [(); 3].map(|()| KeyPair::generate().unwrap());
    let seed = |own: &KeyPair, peer: &KeyPair| own.shared_seed(&peer.public).unwrap();
    assert_eq!(seed(&starter, &daemon), seed(&daemon, &starter));
    assert_ne!(seed(&starter, &daemon), seed(&starter, &sibling));
    assert_ne!(seed(&starter, &daemon), seed(&sibling, &daemon));
}
