//! Windows stay sound when safe code drops them, or uses them too late.

use trunkline::raw::Window;
use trunkline::testing::Job;
use trunkline::{Builder, Class, Error, LockKind};

#[test]
fn a_dropped_window_keeps_the_memory_that_peers_write() {
    const LEN: usize = 1 << 20;
    let job = Job::new(2).builder(Builder::new().parameter("btl", "self,tcp"));
    job.run(|world| {
        if world.rank() == 0 {
            drop(Window::allocate(world.as_raw(), LEN, 1)?);
            let unrelated = vec![0u8; LEN - 64];
            world.barrier()?;
            world.barrier()?;
            assert!(unrelated.iter().all(|&byte| byte == 0));
            return Ok(());
        }
        let (mut window, mut back) = (world.window::<u8>(0)?, [0; 4]);
        world.barrier()?;
        window.locked(0, LockKind::Exclusive, |it| it.put(&[7; 4], 0, LEN / 2))?;
        window.locked(0, LockKind::Shared, |it| it.get(&mut back, 0, LEN / 2))?;
        assert_eq!(back, [7; 4]);
        world.barrier()
    });
}

fn assert_closed(window: &Window) {
    let group = window.comm().group();
    let outcomes = [
        window.fence(false),
        window.lock(LockKind::Exclusive, 0, false),
        window.unlock(0),
        window.lock_all(false),
        window.flush(None),
        window.post(group, false),
        window.start(group, false),
        window.wait(),
        window.await_accesses(0),
        window.free(),
    ];
    for outcome in outcomes {
        assert_eq!(outcome.unwrap_err().class(), Class::Win);
    }
}

/// It is a job of one, since the ranks of a `Job` cannot go on after MPI has ended.
#[test]
fn a_window_refuses_calls_once_it_is_freed_or_mpi_has_ended() {
    let left = trunkline::run(|world| {
        let make = || {
            Ok::<_, Error>([
                Window::allocate(world.as_raw(), 8, 1)?,
                Window::dynamic(world.as_raw())?,
            ])
        };
        for freed in make()? {
            freed.free()?;
            assert_closed(&freed);
        }
        make()
    });
    left.unwrap().iter().for_each(assert_closed);
}
