//! The TCP transport: what [`trunkline_socket`] needs to know about TCP.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;
use trunkline_socket::socket2::{Socket, TcpKeepalive};
use trunkline_socket::{Path, Protocol, SocketComponent, set_option};

/// The `tcp` component.
pub type TcpComponent = SocketComponent<Tcp>;

#[cfg(not(feature = "linked"))]
trunkline_plugin_sdk::export_plugin!(TcpComponent);

/// Caps the time between retransmissions and between window probes, from Linux 6.15 on.
const TCP_RTO_MAX_MS: i32 = 44;

/// The Transmission Control Protocol.
pub struct Tcp;

impl Protocol for Tcp {
    const NAME: &'static str = "tcp";
    const NUMBER: i32 = libc::IPPROTO_TCP;
    const EXCLUSIVITY: u64 = 100;

    fn tune(socket: &Socket, path: Path) -> io::Result<()> {
        socket.set_tcp_nodelay(true)?;
        if path.loopback {
            // There is no congestion to control, and a pacing algorithm would only add timers.
            let _ = socket.set_tcp_congestion(b"reno");
            return Ok(());
        }
        // Older kernels refuse this, and take longer to notice a death behind a closed window.
        let _ = set_option(socket, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, &2000_i32);
        let second = Duration::from_secs(1);
        let keepalive = TcpKeepalive::new()
            .with_time((path.timeout * 2 / 5).max(second))
            .with_interval((path.timeout / 10).max(second))
            .with_retries(4);
        socket.set_tcp_keepalive(&keepalive)
    }

    // `TCP_USER_TIMEOUT` would also end a connection whose peer is alive but does not read.
    fn silence(socket: &Socket) -> Option<Duration> {
        let info = connection_info(socket)?;
        let unanswered = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
        let last_heard = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
        unanswered.then(|| Duration::from_millis(last_heard.into()))
    }
}

fn connection_info(socket: &Socket) -> Option<libc::tcp_info> {
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the structure is plain numbers, and the kernel writes at most `len` bytes of it.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let (fd, value) = (socket.as_raw_fd(), (&raw mut info).cast());
        let status = libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, value, &mut len);
        (status == 0).then_some(info)
    }
}
