//! Gives ranks pseudo-terminals of the size of `mpirun`'s own, so that they flush every line.

use std::io::stdout;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr};

use crate::protocol::TerminalSize;

/// For a terminal that nobody has given a size, such as a serial line.
const USUAL: TerminalSize = TerminalSize {
    rows: 24,
    columns: 80,
};

impl From<TerminalSize> for Winsize {
    fn from(size: TerminalSize) -> Self {
        Self {
            ws_row: size.rows,
            ws_col: size.columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        }
    }
}

/// The size of our standard output, if that is a terminal.
pub fn own_size() -> Option<TerminalSize> {
    let mut size = Winsize::from(USUAL);
    // SAFETY: TIOCGWINSZ writes one `Winsize` through the pointer.
    let outcome = unsafe { libc::ioctl(stdout().as_raw_fd(), libc::TIOCGWINSZ, &raw mut size) };
    let or_usual = |given, usual| if given == 0 { usual } else { given };
    (outcome == 0).then(|| TerminalSize {
        rows: or_usual(size.ws_row, USUAL.rows),
        columns: or_usual(size.ws_col, USUAL.columns),
    })
}

/// Our end and the rank's end of a terminal, on which C flushes every line.
pub fn open(size: TerminalSize) -> nix::Result<(OwnedFd, OwnedFd)> {
    let pair = openpty(&Winsize::from(size), None)?;
    let mut modes = tcgetattr(&pair.slave)?;
    modes.output_flags.remove(OutputFlags::OPOST);
    tcsetattr(&pair.slave, SetArg::TCSANOW, &modes)?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok((pair.master, pair.slave))
}

/// Does nothing to a pipe.
pub fn resize(end: impl AsFd, size: TerminalSize) {
    let size = Winsize::from(size);
    // SAFETY: TIOCSWINSZ reads one `Winsize` through the pointer.
    unsafe { libc::ioctl(end.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &raw const size) };
}
