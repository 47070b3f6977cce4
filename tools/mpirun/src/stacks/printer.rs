//! Under another launcher, the first rank of a host that is about to die starts this. It prints the
//! stacks of all that call within a moment, and ends.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::os::unix::net::UnixListener;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::poll::PollFlags;
use trunkline_symbols::Symbolizer;

use super::dying::Dying;
use super::groups::StackGroups;

/// `socket` is the number of a listening socket, at which a rank already waits.
pub fn print_for_other_launcher(socket: &OsStr) -> Result<()> {
    let number: Option<RawFd> = socket.to_str().and_then(|it| it.parse().ok());
    let number = number
        .filter(|&it| it >= 0)
        .context("this option is for Trunkline's own use")?;
    // SAFETY: nothing else in this process uses the descriptor, and it is never closed.
    let listener = std::mem::ManuallyDrop::new(unsafe { UnixListener::from_raw_fd(number) });
    listener.set_nonblocking(true)?;
    let (mut symbolizer, mut dying) = (Symbolizer::default(), Dying::default());
    let mut groups = StackGroups::default();
    loop {
        while let Ok((caller, _)) = listener.accept() {
            if let Some(stack) = dying.admit(caller, &mut symbolizer) {
                groups.add(0, stack, false);
            }
        }
        match (dying.deadline()).and_then(|it| it.checked_duration_since(Instant::now())) {
            Some(left) => {
                _ = trunkline_net::wait(&[(listener.as_fd(), PollFlags::POLLIN)], Some(left))
            }
            None => break,
        }
    }
    io::stderr().write_all(groups.take("trunkline", "").as_bytes())?;
    dying.release();
    Ok(())
}
