//! Takes the calls of ranks that are about to die, and reads their stacks.
//!
//! A rank whose death ends its job is held until the others that are about to fail with it have had
//! time to do so.

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sockopt};
use trunkline_bootstrap::stacks::{Cause, LONGEST, LastWords};
use trunkline_symbols::{Memory, ObjectMap, Registers, Symbolizer};

use super::words;
use crate::protocol::{FatalStack, Fatality};
use crate::signals;

/// Ranks are let go when no other has called for this long.
const QUIET: Duration = Duration::from_millis(200);
const LONGEST_HOLD: Duration = Duration::from_secs(2);
/// The first to fail is let go this much earlier, so that it decides how the job ends.
const HEAD_START: Duration = Duration::from_millis(20);

/// The ranks that wait for us to hang up.
#[derive(Default)]
pub struct Dying {
    held: Vec<UnixStream>,
    /// When the first has called, and when to let go.
    times: Option<(Instant, Instant)>,
}

impl Dying {
    /// Reads a caller's stack, and holds the caller.
    pub fn admit(&mut self, caller: UnixStream, symbolizer: &mut Symbolizer) -> Option<FatalStack> {
        let peer = getsockopt(&caller, sockopt::PeerCredentials).ok();
        let peer = peer.filter(|peer| peer.uid() == nix::unistd::geteuid().as_raw())?;
        let mut bytes = [0; LONGEST];
        let (length, memory) = receive(&caller, &mut bytes)?;
        let words: LastWords = postcard::from_bytes(&bytes[..length]).ok()?;
        let map = ObjectMap::of_process(peer.pid() as u32).ok()?;
        if words.is_survived && matches!(words.cause, Cause::Signal { .. }) {
            return Some(read_stack(&words, &map, &memory, symbolizer, || {
                drop(caller)
            }));
        }
        let stack = read_stack(&words, &map, &memory, symbolizer, || ());

        self.held.push(caller);
        let now = Instant::now();
        let first = self.times.map_or(now, |(first, _)| first);
        let are_all_here = self.held.len() == words.size as usize;
        let end = (now + QUIET).min(first + LONGEST_HOLD);
        self.times = Some((first, if are_all_here { now } else { end }));
        Some(stack)
    }

    /// When to [`release`](Self::release) the ranks, if any are held.
    pub fn deadline(&self) -> Option<Instant> {
        self.times.map(|(_, end)| end)
    }

    pub fn release(&mut self) {
        let mut held = std::mem::take(self).held.into_iter();
        drop(held.next());
        if held.len() > 0 {
            std::thread::sleep(HEAD_START);
        }
    }
}

fn receive(caller: &UnixStream, bytes: &mut [u8]) -> Option<(usize, Memory)> {
    caller.set_read_timeout(Some(LONGEST_HOLD)).ok()?;
    let (mut parts, mut control) = ([IoSliceMut::new(bytes)], nix::cmsg_space!(RawFd));
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(caller.as_raw_fd(), &mut parts, Some(&mut control), flags).ok()?;
    let ControlMessageOwned::ScmRights(fds) = message.cmsgs().ok()?.next()? else {
        return None;
    };
    // SAFETY: the kernel has just opened it for us.
    let own = |fd| unsafe { OwnedFd::from_raw_fd(fd) };
    let memory = fds.into_iter().map(own).reduce(|first, _| first)?;
    Some((message.bytes, Memory(memory.into())))
}

/// Calls `release` once it no longer needs the process, before the slow search for lines.
fn read_stack(
    words: &LastWords,
    map: &ObjectMap,
    memory: &Memory,
    symbolizer: &mut Symbolizer,
    release: impl FnOnce(),
) -> FatalStack {
    let details = match words.cause {
        Cause::Signal { details, .. } => details,
        _ => None,
    };
    let context = details.map_or(words.context, |(.., context)| context);
    let top = Registers::of_context(memory, context);
    let addresses = symbolizer.unwind(map, memory, top);
    let python = words.python.stack(memory);
    let is_top_mapped = (top.stack_pointer()).is_some_and(|top| memory.word(top, 0).is_some());
    release();
    let native = symbolizer.stack(&addresses);
    let (mut detail, mut has_overflowed) = (String::new(), false);
    let (fatality, heading) = match words.cause {
        Cause::Signal { number, .. } => {
            let fault = details.filter(|&(code, ..)| code > 0 && code != libc::SI_KERNEL);
            match (number, fault, top.stack_pointer()) {
                // A stack that could not grow is touched just below its top, or in a new frame.
                (libc::SIGSEGV, Some((_, address, _)), Some(top))
                    if top.wrapping_sub(address) <= 4096 || address >= top && !is_top_mapped =>
                {
                    has_overflowed = true;
                    detail += ", because the stack overflowed (see ulimit -s)";
                }
                (libc::SIGSEGV | libc::SIGBUS, Some((_, address, _)), _) => {
                    detail = format!(" at address {address:#x}");
                }
                _ => {}
            }
            (
                Fatality::Signal,
                format!("crashed with {}", signals::describe(number)),
            )
        }
        Cause::Error(call, message) => {
            detail = format!(": {message}");
            (Fatality::Error, format!("failed in {call}"))
        }
        Cause::Abort => {
            let place = words::callers(native.clone(), python.clone());
            (
                Fatality::Abort,
                format!("aborted {}", place.as_deref().unwrap_or("in MPI")),
            )
        }
    };
    let lines = match fatality {
        Fatality::Abort => Vec::new(),
        _ if details.is_some() => words::stack(&native, &python, has_overflowed),
        // The stack ends in our own code, which has sent it.
        _ => {
            let users = Vec::from_iter(native.into_iter().filter(|it| it.is_users()));
            words::stack(&users, &python, false)
        }
    };
    FatalStack {
        job: words.job,
        rank: words.rank,
        fatality,
        heading,
        detail,
        lines,
    }
}
