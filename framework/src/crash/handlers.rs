//! The handler of fatal signals. It reports, puts back what it has replaced, and lets the signal
//! come again, so that exit statuses and core dumps are as they would be without it.
//!
//! A program's own handler may recover from the signal, and is never replaced.

use super::last_words;
use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, c_int, c_void, sigaction};
use nix::errno::Errno;
use std::ffi::CStr;
use std::fs::File;
use std::sync::OnceLock;
use std::{mem, ptr};
use trunkline_bootstrap::stacks::Cause;
use trunkline_symbols::python::Interpreter;

/// The first four come again when the instruction is repeated.
const SIGNALS: [c_int; 7] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS];
/// Handlers that the program sets later may run on this stack too.
const SIGNAL_STACK: usize = 256 << 10;

static REPLACED: OnceLock<[sigaction; SIGNALS.len()]> = OnceLock::new();

pub fn install() {
    let found = REPLACED.get_or_init(|| {
        // SAFETY: all zeros is a valid action, and the call only fills it in.
        SIGNALS.map(|signal| unsafe {
            let mut action = mem::zeroed();
            sigaction(signal, ptr::null(), &mut action);
            action
        })
    });
    let is_rust = is_rusts(&found[0], &found[1]);
    let may_replace = |action: &sigaction| match action.sa_sigaction {
        libc::SIG_DFL => true,
        libc::SIG_IGN => false,
        handler => is_rust && handler == found[0].sa_sigaction || only_prints(action),
    };
    if may_replace(&found[0]) {
        provide_stack();
    }
    // SAFETY: all zeros is a valid action, and the handler has the type that its flags announce.
    unsafe {
        let mut ours: sigaction = mem::zeroed();
        ours.sa_sigaction = on_signal as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigfillset(&mut ours.sa_mask);
        for (signal, _) in SIGNALS.iter().zip(found).filter(|(_, it)| may_replace(it)) {
            sigaction(*signal, &ours, ptr::null_mut());
        }
    }
}

/// The start and the path of the loaded file that holds an address.
fn file_of(address: usize) -> Option<(usize, &'static CStr)> {
    // SAFETY: all zeros is a valid `Dl_info`, and on success its name is a C string of the loader's.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let found = libc::dladdr(address as *const _, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| (info.dli_fbase as usize, CStr::from_ptr(info.dli_fname)))
    }
}

/// Whether it is gfortran's, or Python's faulthandler. They print, and then let the process die.
fn only_prints(action: &sigaction) -> bool {
    let Some((start, path)) = file_of(action.sa_sigaction) else {
        return false;
    };
    let python = Interpreter::get().and_then(|python| file_of(python.code()));
    path.to_string_lossy().contains("/libgfortran")
        || action.sa_flags & libc::SA_NODEFER != 0 && python.is_some_and(|it| it.0 == start)
}

/// Whether these are the actions by which a Rust program notices that its stack has overflowed.
fn is_rusts(segv: &sigaction, bus: &sigaction) -> bool {
    const FLAGS: c_int = libc::SA_SIGINFO | libc::SA_ONSTACK;
    let has_standard_library = || {
        let mark = b"library/std/src/";
        // SAFETY: the file of a running program cannot be written. The search gets true lengths.
        unsafe {
            let program = memmap2::Mmap::map(&File::open("/proc/self/exe").ok()?).ok()?;
            let (bytes, length) = (program.as_ptr().cast(), program.len());
            Some(!libc::memmem(bytes, length, mark.as_ptr().cast(), mark.len()).is_null())
        }
    };
    segv.sa_sigaction == bus.sa_sigaction
        && segv.sa_flags & (FLAGS | libc::SA_NODEFER) == FLAGS
        && has_standard_library() == Some(true)
}

/// Gives the calling thread a stack on which to learn that its own has overflowed.
fn provide_stack() {
    // SAFETY: all zeros is a valid `stack_t`. The new stack is never unmapped.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        if stack.ss_flags & libc::SS_DISABLE != 0
            && let Ok(mut memory) = memmap2::MmapMut::map_anon(SIGNAL_STACK)
        {
            (stack.ss_sp, stack.ss_size) = (memory.as_mut_ptr().cast(), SIGNAL_STACK);
            stack.ss_flags = 0;
            libc::sigaltstack(&stack, ptr::null_mut());
            mem::forget(memory);
        }
    }
}

extern "C" fn on_signal(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let errno = Errno::last_raw();
    // A later handler may call this one with only the number.
    // SAFETY: the kernel refuses a bad address as a path, and any bytes are valid for these fields.
    let details = unsafe {
        let is_readable = !info.is_null()
            && info.is_aligned()
            && (libc::access(info.cast(), libc::F_OK) == 0 || Errno::last() != Errno::EFAULT);
        (is_readable && (*info).si_signo == number)
            .then(|| ((*info).si_code, (*info).si_addr() as u64, context as u64))
    };
    last_words::send(Cause::Signal { number, details });

    let index = SIGNALS.iter().position(|&signal| signal == number);
    let replaced = index.zip(REPLACED.get()).map(|(index, all)| &all[index]);
    let is_fault = index < Some(4) && details.is_some_and(|(code, ..)| code > 0);
    // SAFETY: the action is one that the kernel gave.
    unsafe {
        if let Some(replaced) = replaced {
            sigaction(number, replaced, ptr::null_mut());
            if !is_fault {
                libc::raise(number);
            }
        }
    }
    Errno::set_raw(errno);
}
