//! Reads standard input for a rank that cannot read it directly, and sends it to that rank's host.

use std::io::{self, ErrorKind, IsTerminal, Read, stdin};
use std::os::fd::AsFd;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use nix::sys::stat::fstat;

use crate::events::EventQueue;
use crate::protocol::{HostId, Order};
use crate::resources::spawn_thread;

/// Reads one chunk, and the next only when the rank has taken that.
pub struct Reader(Sender<()>);

impl Reader {
    pub fn start(host: HostId, events: EventQueue) -> io::Result<Self> {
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
        Ok(Self(sender))
    }

    pub fn read_more(&self) {
        let _ = self.0.send(());
    }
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
