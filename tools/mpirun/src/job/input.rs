//! Reads standard input for a rank that cannot read it directly, and sends it to that rank's host.

use std::io::{self, ErrorKind, IsTerminal, Read, stdin};
use std::os::fd::AsFd;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use nix::sys::stat::fstat;

use crate::events::EventQueue;
use crate::protocol::{HostId, Order};
use crate::resources::spawn_thread;

/// Reads one chunk, and another for each message to the sender.
pub fn start_reader(host: HostId, events: EventQueue) -> io::Result<Sender<()>> {
    let (sender, wanted) = channel();
    spawn_thread(move || {
        loop {
            let chunk = read_chunk();
            let is_last = chunk.is_empty();
            events.order(host, Order::Input(chunk));
            if is_last || wanted.recv().is_err() {
                break;
            }
        }
    })?;
    Ok(sender)
}

/// Whether a person or a program supplies the input, and may wait for a prompt before doing so.
pub fn is_prompted() -> bool {
    let kind = fstat(stdin().as_fd()).map(|status| status.st_mode & libc::S_IFMT);
    stdin().is_terminal() || matches!(kind, Ok(libc::S_IFIFO | libc::S_IFSOCK))
}

fn read_chunk() -> Vec<u8> {
    let mut chunk = vec![0; 64 << 10];
    let length = loop {
        match stdin().read(&mut chunk) {
            Ok(length) => break length,
            // A job in the background may be brought back.
            Err(error) if error.kind() == ErrorKind::WouldBlock || stdin().is_terminal() => {
                std::thread::sleep(Duration::from_millis(100));
            }
            Err(_) => break 0,
        }
    };
    chunk.truncate(length);
    chunk
}
