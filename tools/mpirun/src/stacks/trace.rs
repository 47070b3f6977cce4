//! Gets the registers of a thread of a live rank, and keeps it still while its stack is read.

use std::ptr::null_mut;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, mem, thread};

use libc::{c_void, ptrace};
use trunkline_symbols::Registers;

use crate::resources::spawn_thread;

/// A thread that does not stop within this time is left alone.
const PATIENCE: Duration = Duration::from_millis(300);

/// The kernel resumes these unnoticed after a stop. Some others would fail, or end early.
const RESUMED: [libc::c_long; 7] = [
    libc::SYS_clock_nanosleep,
    libc::SYS_futex,
    libc::SYS_nanosleep,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_restart_syscall,
    libc::SYS_wait4,
];

/// Calls `read` with as many of a thread's registers as can be had without disturbing it.
pub fn with_registers<R>(pid: i32, thread: i32, read: impl FnOnce(Registers) -> R) -> Option<R> {
    let state = fs::read_to_string(format!("/proc/{pid}/task/{thread}/syscall")).ok()?;
    let words = Vec::from_iter(state.split_whitespace());
    let call = words.first().and_then(|number| number.parse().ok());
    if call.is_none_or(|call| call < 0 || RESUMED.contains(&call)) {
        // The end of the thread that traces releases even a rank which has not stopped yet.
        let (sender, stopped) = mpsc::sync_channel(0);
        let (_resume_on_drop, resumed) = mpsc::channel::<()>();
        let tracer = spawn_thread(move || {
            hold(thread, |registers| {
                let _ = sender.send(registers).map(|()| resumed.recv());
            })
        });
        if tracer.is_ok()
            && let Ok(registers) = stopped.recv()
        {
            return Some(read(registers));
        }
    }
    let number = |word: &&str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let [stack_pointer, counter] = words.last_chunk()?.each_ref().map(number);
    Some(read(Registers::of_system_call(stack_pointer?, counter?)))
}

/// Stops a thread while `meanwhile` runs. It does not wait for the stop, which the reaper may take.
fn hold(thread: i32, meanwhile: impl FnOnce(Registers)) {
    let (nothing, deadline) = (null_mut::<c_void>(), Instant::now() + PATIENCE);
    let mut words = [0u64; 40];
    let mut room = libc::iovec {
        iov_base: words.as_mut_ptr().cast(),
        iov_len: size_of_val(&words),
    };
    // SAFETY: the requests write only to `words` and `signal`, for which all zeros is valid.
    unsafe {
        if ptrace(libc::PTRACE_SEIZE, thread, nothing, nothing) != 0 {
            return;
        }
        ptrace(libc::PTRACE_INTERRUPT, thread, nothing, nothing);
        let set = libc::NT_PRSTATUS as usize;
        while ptrace(libc::PTRACE_GETREGSET, thread, set, &raw mut room) != 0 {
            if Instant::now() > deadline {
                return;
            }
            thread::sleep(Duration::from_micros(200));
        }
        meanwhile(Registers::of_trace(&words));
        // It may have stopped for a signal instead, which it must still get.
        let mut signal: libc::siginfo_t = mem::zeroed();
        ptrace(libc::PTRACE_GETSIGINFO, thread, nothing, &raw mut signal);
        let is_our_stop = signal.si_code >> 8 == libc::PTRACE_EVENT_STOP;
        let passed = if is_our_stop { 0 } else { signal.si_signo };
        ptrace(libc::PTRACE_DETACH, thread, nothing, passed as usize);
    }
}
