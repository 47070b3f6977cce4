//! Sends a dying rank's [`LastWords`]. Since a signal handler does that, [`send`] neither allocates
//! nor locks, uses little stack, and has a time limit on each wait.

use libc::{c_char, c_int};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::sockopt::{PeerCredentials, SendTimeout};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use nix::sys::stat::Mode;
use nix::sys::time::TimeVal;
use std::cell::UnsafeCell;
use std::ffi::CString;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, mem, process, ptr, thread};
use trunkline_bootstrap::Bootstrap;
use trunkline_bootstrap::stacks::{ADDRESS_VARIABLE, Cause, LONGEST, LastWords, SERVE_FLAG};
use trunkline_symbols::python::Interpreter;

/// How long the rank waits for its stack to be read.
const PATIENCE: Duration = Duration::from_secs(10);

/// All that can be worked out beforehand.
struct Prepared {
    /// A process that the rank forks is no rank.
    pid: u32,
    job: u64,
    rank: u32,
    size: u32,
    is_survived: bool,
    python: Option<&'static Interpreter>,
    launcher: Option<UnixAddr>,
    /// Where else the host's ranks meet. The first starts one of the `printers` there.
    meeting_place: UnixAddr,
    printers: [CString; 2],
}

/// Room that a signal's stack may not have.
struct Scratch(UnsafeCell<(libc::ucontext_t, [u8; LONGEST])>);

// SAFETY: only the one thread that moves `STAGE` on from `IDLE` uses it.
unsafe impl Sync for Scratch {}

static PREPARED: OnceLock<Prepared> = OnceLock::new();
// SAFETY: all zeros is a valid context.
static SCRATCH: Scratch = Scratch(UnsafeCell::new(unsafe { mem::zeroed() }));
/// It orders nothing.
static STAGE: AtomicU8 = AtomicU8::new(IDLE);
const IDLE: u8 = 0;
const SENDING: u8 = 1;
const SENT: u8 = 2;

/// Returns whether this was the first call.
pub fn prepare(launcher: &Bootstrap, prefix: Option<&Path>) -> bool {
    let named = env::var(ADDRESS_VARIABLE).ok();
    let named = named.filter(|_| launcher.is_under_mpirun());
    let python = Interpreter::get();
    let prepared = || {
        let job = launcher.job_id();
        let meeting_place = format!("trunkline-stacks-{job:x}");
        let installed = prefix.unwrap_or("/".as_ref()).join("bin/trunkline-run");
        let installed = CString::new(installed.into_os_string().into_vec()).ok()?;
        Some(Prepared {
            pid: process::id(),
            job,
            rank: launcher.rank(),
            size: launcher.size(),
            is_survived: launcher.survives_deaths(),
            python,
            launcher: (named.as_ref()).and_then(|it| UnixAddr::new_abstract(it.as_bytes()).ok()),
            meeting_place: UnixAddr::new_abstract(meeting_place.as_bytes()).ok()?,
            printers: [installed, c"trunkline-run".into()],
        })
    };
    if named.is_some() {
        let is_main = nix::unistd::gettid() == nix::unistd::getpid();
        let main_thread = python.filter(|_| is_main).map(Interpreter::this_thread);
        launcher.allow_tracing(main_thread.unwrap_or_default());
    }
    prepared().is_some_and(|it| PREPARED.set(it).is_ok())
}

/// Only the first call in a process sends anything. Other threads wait for it, lest they end the
/// process too early.
pub fn send(cause: Cause) {
    let Some(prepared) = PREPARED.get().filter(|it| it.pid == process::id()) else {
        return;
    };
    let deadline = Instant::now() + PATIENCE;
    if (STAGE.compare_exchange(IDLE, SENDING, Relaxed, Relaxed)).is_err() {
        while STAGE.load(Relaxed) == SENDING && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        return;
    }
    // SAFETY: this thread has won the exchange. `getcontext` only stores the registers, which
    // describe this function's frame until it returns.
    let (context, room) = unsafe {
        let (context, room) = &mut *SCRATCH.0.get();
        libc::getcontext(context);
        (ptr::from_mut(context) as u64, room)
    };
    let words = LastWords {
        job: prepared.job,
        rank: prepared.rank,
        size: prepared.size,
        is_survived: prepared.is_survived,
        cause,
        context,
        python: (prepared.python.map(Interpreter::this_thread)).unwrap_or_default(),
    };
    if let Ok(bytes) = postcard::to_slice(&words, room)
        && let Ok(memory) = open(c"/proc/self/mem", OFlag::O_CLOEXEC, Mode::empty())
        && let Some(socket) = prepared.call()
        && send_with_descriptor(&socket, bytes, &memory)
    {
        let mut hang_up = [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
        while poll(&mut hang_up, 100u8) != Ok(1) && Instant::now() < deadline {}
    }
    STAGE.store(SENT, Relaxed);
}

fn new_socket(flags: SockFlag) -> nix::Result<OwnedFd> {
    socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)
}

fn connect(address: &UnixAddr) -> Option<OwnedFd> {
    let socket = new_socket(SockFlag::SOCK_CLOEXEC).ok()?;
    socket::setsockopt(&socket, SendTimeout, &TimeVal::new(1, 0)).ok()?;
    socket::connect(socket.as_raw_fd(), address).ok()?;
    // Anybody can take the name, and would be given the rank's memory.
    let peer = socket::getsockopt(&socket, PeerCredentials).ok()?;
    (peer.uid() == nix::unistd::geteuid().as_raw()).then_some(socket)
}

impl Prepared {
    fn call(&self) -> Option<OwnedFd> {
        if let Some(socket) = self.launcher.as_ref().and_then(connect) {
            return Some(socket);
        }
        for _ in 0..5 {
            let listener = new_socket(SockFlag::empty()).ok()?;
            match socket::bind(listener.as_raw_fd(), &self.meeting_place) {
                Ok(()) => {
                    socket::listen(&listener, Backlog::MAXCONN).ok()?;
                    let socket = connect(&self.meeting_place)?;
                    return self.start_printer(&listener).then_some(socket);
                }
                Err(Errno::EADDRINUSE) => match connect(&self.meeting_place) {
                    // Its owner has yet to listen.
                    None => thread::sleep(Duration::from_millis(20)),
                    socket => return socket,
                },
                Err(_) => break,
            }
        }
        None
    }

    /// Unlike `fork`, `posix_spawn` takes none of the allocator's locks.
    fn start_printer(&self, listener: &OwnedFd) -> bool {
        let mut number = [0u8; 12];
        let _fits = write!(&mut number[..], "{}", listener.as_raw_fd());
        self.printers.iter().any(|printer| {
            let end = ptr::null::<c_char>();
            let number = number.as_ptr().cast();
            let words = [printer.as_ptr(), SERVE_FLAG.as_ptr(), number, end];
            let (arguments, variables) = (words.as_ptr().cast(), words[3..].as_ptr().cast());
            let (mut pid, program) = (0, printer.as_ptr());
            // SAFETY: both lists hold C strings up to a null pointer.
            unsafe {
                libc::posix_spawnp(
                    &mut pid,
                    program,
                    ptr::null(),
                    ptr::null(),
                    arguments,
                    variables,
                ) == 0
            }
        })
    }
}

/// nix's `sendmsg` would allocate.
fn send_with_descriptor(socket: &OwnedFd, bytes: &mut [u8], enclosed: &OwnedFd) -> bool {
    /// The second number is padding, which valgrind wants to be initialised.
    #[repr(C)]
    struct Rights(libc::cmsghdr, [c_int; 2]);

    let mut part = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    // SAFETY: all zeros is valid for both structures, and the message points to live ones.
    unsafe {
        let mut rights = Rights(mem::zeroed(), [enclosed.as_raw_fd(), 0]);
        rights.0.cmsg_len = libc::CMSG_LEN(size_of::<c_int>() as u32) as _;
        (rights.0.cmsg_level, rights.0.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        let mut message: libc::msghdr = mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
        message.msg_control = (&raw mut rights).cast();
        message.msg_controllen = size_of::<Rights>() as _;
        libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL) > 0
    }
}
