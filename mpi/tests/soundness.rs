//! What a program without `unsafe` can do with `raw` ends in a result or an error.

#![forbid(unsafe_code)]

use std::{process, thread};

use trunkline::raw::{self, Guarded};
use trunkline::testing::ranks;

#[test]
fn a_guarded_value_is_locked_before_mpi_starts() {
    static TEXTS: Guarded<Vec<String>> = Guarded::new(Vec::new());
    let add = || (0..50_000).for_each(|number| TEXTS.with(|all| all.push(number.to_string())));
    thread::scope(|threads| [threads.spawn(add), threads.spawn(add)].map(drop));
    assert_eq!(TEXTS.with(|all| all.len()), 100_000);
}

#[test]
fn threads_that_were_not_announced_do_not_race() {
    ranks(1, |_| {
        let alone = raw::comm_self()?;
        let duplicate = || (0..2000).all(|_| alone.dup(None).is_ok_and(|copy| copy.size() == 1));
        thread::scope(|threads| {
            for thread in [threads.spawn(duplicate), threads.spawn(duplicate)] {
                assert!(thread.join().unwrap());
            }
        });
        Ok(())
    });
}

#[test]
fn calls_after_the_end_fail() {
    ranks(2, |world| {
        let copy = world.duplicate()?;
        // Enough for the collectives to move into shared memory.
        (0..20).try_for_each(|_| copy.barrier())?;
        raw::finalize()?;
        if world.rank() == 0 {
            let errors = [
                copy.barrier().unwrap_err(),
                copy.duplicate().map(drop).unwrap_err(),
                copy.send(&[1u8], 1, 0).unwrap_err(),
                copy.receive(&mut [0u8], 1, 0).unwrap_err(),
                copy.receive(&mut [0u8], trunkline::Any, 0).unwrap_err(),
                copy.route(1).unwrap_err(),
            ];
            for error in errors {
                assert!(error.to_string().contains("finalised"), "{error}");
            }
        }
        drop(copy);
        // The harness would finalise again.
        println!("trunkline: rank passed");
        process::exit(0)
    });
}
