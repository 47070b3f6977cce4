//! Crashes or overflows its stack, with the handlers of Rust's standard library in place.

use std::hint::black_box;

#[link(name = "mpi")]
unsafe extern "C" {
    safe fn MPI_Init(argc: usize, argv: usize) -> i32;
}

fn descend(depth: u64) -> u64 {
    black_box([depth; 64])[0] + if black_box(true) { descend(depth + 1) } else { 0 } // descend
}

fn main() {
    MPI_Init(0, 0);
    if std::env::args().len() > 1 {
        std::thread::spawn(|| descend(0)).join().unwrap();
    }
    // SAFETY: none; the crash is the point.
    unsafe { std::ptr::write_volatile(8 as *mut u64, 1) } // write
}
