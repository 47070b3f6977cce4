//! Saves what the program has written to C's streams, before its job is aborted.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, thread};

/// How long the streams other than standard output may take.
const PATIENCE: Duration = Duration::from_secs(2);

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Flushes them all. Another thread may hold one for ever, as in `fgets`, so that has a time limit.
pub fn flush_streams() {
    static IS_STUCK: AtomicBool = AtomicBool::new(false);
    // SAFETY: C's standard output is a stream, and a null stream stands for all.
    let flush_all = unsafe {
        libc::fflush(stdout);
        || libc::fflush(ptr::null_mut())
    };
    if IS_STUCK.load(Relaxed) {
        return;
    }
    let (sender, flushed) = mpsc::channel();
    match thread::Builder::new().spawn(move || sender.send(flush_all())) {
        Ok(_) => IS_STUCK.store(flushed.recv_timeout(PATIENCE).is_err(), Relaxed),
        Err(_) => _ = flush_all(),
    }
}
