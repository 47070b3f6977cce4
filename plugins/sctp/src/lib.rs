//! The SCTP transport: one-to-one sockets with one ordered stream, on [`trunkline_socket`].

#![forbid(unsafe_code)]

use std::io;
use trunkline_socket::socket2::Socket;
use trunkline_socket::{Path, Protocol, SocketComponent, set_option};

/// The `sctp` component.
pub type SctpComponent = SocketComponent<Sctp>;

trunkline_plugin_sdk::export_plugin!(SctpComponent);

/// `struct sctp_rtoinfo`, in milliseconds.
#[repr(C)]
struct RetransmissionTimes {
    association: i32,
    initial: u32,
    max: u32,
    min: u32,
}

/// `struct sctp_assocparams`; zero leaves a value as it is.
#[repr(C)]
#[derive(Default)]
struct AssociationLimits {
    association: i32,
    max_retransmissions: u16,
    peer_destinations: u16,
    peer_window: u32,
    local_window: u32,
    cookie_life: u32,
}

/// `struct sctp_paddrparams` as every kernel accepts it; an empty address means all paths.
#[repr(C, packed)]
struct PathSettings {
    association: i32,
    address: [u8; 128],
    heartbeat_ms: u32,
    max_retransmissions: u16,
    mtu: u32,
    ack_delay: u32,
    flags: u32,
    padding: u16,
}

const SPP_HB_ENABLE: u32 = 1;
const SPP_SACKDELAY_DISABLE: u32 = 1 << 6;

/// The Stream Control Transmission Protocol.
pub struct Sctp;

impl Protocol for Sctp {
    const NAME: &'static str = "sctp";
    const NUMBER: i32 = libc::IPPROTO_SCTP;
    const EXCLUSIVITY: u64 = 50;
    // Each write is one message, which the kernel refuses if it exceeds the send buffer.
    const MAX_WRITE: usize = 32 << 10;
    const MULTIHOMED: bool = true;

    // Opening a socket would make the kernel run modprobe at every start of every rank.
    fn absence() -> Option<&'static str> {
        let present = std::path::Path::new("/proc/net/sctp").exists();
        (!present).then_some("the kernel has no SCTP; `modprobe sctp` may add it")
    }

    fn tune(socket: &Socket, path: Path) -> io::Result<()> {
        // An idle path is probed every step or two, and given up at the seventh missed answer.
        let step = (path.timeout.as_millis() / 14) as u32;
        let max_retransmissions = if path.loopback { u16::MAX } else { 6 };
        let times = RetransmissionTimes {
            association: 0,
            initial: step,
            max: step,
            // A receiver whose buffer is full drops packets, so resending is an everyday matter.
            min: step / 16,
        };
        let limits = AssociationLimits {
            max_retransmissions,
            ..AssociationLimits::default()
        };
        let paths = PathSettings {
            association: 0,
            address: [0; 128],
            heartbeat_ms: step,
            max_retransmissions,
            mtu: 0,
            ack_delay: 0,
            // A delayed acknowledgement would come after the first retransmission.
            flags: SPP_HB_ENABLE | SPP_SACKDELAY_DISABLE,
            padding: 0,
        };
        set_option(socket, Self::NUMBER, libc::SCTP_NODELAY, &1_i32)?;
        set_option(socket, Self::NUMBER, libc::SCTP_RTOINFO, &times)?;
        set_option(socket, Self::NUMBER, libc::SCTP_PEER_ADDR_PARAMS, &paths)?;
        set_option(socket, Self::NUMBER, libc::SCTP_ASSOCINFO, &limits)
    }
}
