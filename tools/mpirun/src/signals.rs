//! Turns the launcher's signals into events. A node calls [`capture`] before it starts a thread,
//! and each child calls [`prepare_child`] before its exec.

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// Signals that end the job.
pub const ENDING: [Signal; 4] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGHUP,
    Signal::SIGQUIT,
];

/// Signals that are only passed on to the ranks.
const PASSED: [Signal; 5] = [
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGTSTP,
    Signal::SIGCONT,
];

/// Blocks the signals that a node handles, for all later threads too, and returns their queue.
pub fn capture() -> nix::Result<SignalFd> {
    let mut handled: SigSet = ENDING.into_iter().chain(PASSED).collect();
    handled.extend([Signal::SIGCHLD, Signal::SIGWINCH]);
    // SAFETY: no handler is installed, only the default and "ignore" dispositions.
    unsafe {
        // Were SIGCHLD ignored, as a caller may leave it, exit statuses would be lost.
        signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
        if signal(Signal::SIGHUP, SigHandler::SigIgn)? == SigHandler::SigIgn {
            // Under nohup.
            handled.remove(Signal::SIGHUP);
        } else {
            signal(Signal::SIGHUP, SigHandler::SigDfl)?;
        }
    }
    // In the background, reading the terminal then fails instead of stopping the job.
    (handled | Signal::SIGTTIN).thread_block()?;
    SignalFd::with_flags(&handled, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

/// Undoes [`capture`] between fork and exec, and has the child die with this process.
pub fn prepare_child() -> nix::Result<()> {
    SigSet::empty().thread_set_mask()?;
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)
}

/// For example "signal 9 (SIGKILL)".
pub fn describe(number: i32) -> String {
    match Signal::try_from(number) {
        Ok(signal) => format!("signal {number} ({signal})"),
        Err(_) => format!("signal {number}"),
    }
}

/// The exit status that shells use for a death by this signal.
pub fn status(number: i32) -> u8 {
    128 | number as u8
}

/// Lets the signals that end a job end this process again.
pub fn release() {
    let _ = ENDING.into_iter().collect::<SigSet>().thread_unblock();
}
