//! This test uses up the process's descriptors, so it has a file to itself.

use nix::sys::resource::{Resource, setrlimit};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;
use trunkline_net::socket2::{Socket, Type};
use trunkline_net::{Listener, is_out_of_descriptors};

#[test]
fn descriptors_are_short_only_for_a_client_that_waits() {
    let socket = |domain| Socket::new(domain, Type::STREAM.nonblocking(), None);
    let listen = || Listener::on_network(Some(Ipv4Addr::LOCALHOST.into()), 0, socket).unwrap();
    let (idle, called) = (listen(), listen());
    let _client = TcpStream::connect((Ipv4Addr::LOCALHOST, called.port)).unwrap();
    trunkline_net::wait(&[called.interest()], Some(Duration::from_secs(10))).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, 3, 3).unwrap();

    assert_eq!(idle.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(is_out_of_descriptors(&called.accept().unwrap_err()));
}
