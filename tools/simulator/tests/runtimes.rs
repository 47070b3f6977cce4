//! Many runtimes in one process.

use std::sync::Arc;

use trunkline::{Communicator, Operator, scope};
use trunkline_framework::{Mode, PmlComm, Subcontext};
use trunkline_simulator::{Job, Machine, exclusively, measure, modex_fetches, new_runtime};

/// Runs `body` on every rank of a job, and returns how many modex entries they have fetched.
fn simulate(size: usize, body: fn(&Communicator) -> trunkline::Result<()>) -> usize {
    let job = Job {
        sleeps: true,
        ..Job::new(Machine::CLUSTER, size / 10, 10)
    };
    let fetches = job.run(move |world| {
        measure(|| body(world).unwrap());
        modex_fetches()
    });
    let is_untouched = exclusively(|| !trunkline::raw::is_initialized());
    assert!(is_untouched, "the process's own runtime has changed");
    fetches[0]
}

#[test]
fn a_thousand_runtimes_run_a_job_in_one_process() {
    simulate(1000, |world| {
        let (rank, size) = (world.rank(), world.size());
        assert_eq!(size, 1000);
        assert_eq!(world.all_reduce_value(rank, &Operator::SUM)?, 499_500);

        let half = world.split(Some(rank as u32 % 2), -(rank as i32))?.unwrap();
        assert_eq!((half.size(), half.rank()), (500, 499 - rank / 2));
        let mut root = [rank];
        scope(|scope| half.start_broadcast(scope, &mut root, 0).map(drop))?;
        assert_eq!(root, [998 + rank % 2]);
        world.barrier()
    });
}

#[test]
fn a_rank_fetches_the_modex_entries_only_of_its_partners() {
    let fetches = simulate(100, |world| {
        let (rank, size) = (world.rank(), world.size());
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        // Large enough for a CTS, which needs the entry of a peer that has only sent so far.
        let (outgoing, mut incoming) = (vec![rank; 5000], vec![0; 5000]);
        scope(|scope| {
            world.start_receive(scope, &mut incoming, previous, 0)?;
            world.start_send(scope, &outgoing, next, 0).map(drop)
        })?;
        assert_eq!(incoming, [previous; 5000]);
        Ok(())
    });
    // Both neighbours, and rank 0, with which all compare their PML.
    assert_eq!(fetches, 2 * 100 + 97);
}

#[test]
fn a_runtime_that_is_dropped_while_it_runs_ends_its_tasks() {
    exclusively(drop_running_runtime);
}

fn drop_running_runtime() {
    let witness = Arc::new(());
    let (runtime, held) = (
        new_runtime(&Job::new(Machine::CLUSTER, 1, 1)),
        witness.clone(),
    );
    // SAFETY: no other thread uses Trunkline, the task stays in its runtime, and it sends no byte.
    unsafe {
        runtime.enter(|| {
            trunkline_framework::init(Default::default()).unwrap();
            let (world, nothing) = (PmlComm::world(), trunkline::raw::Buffer::empty());
            let unmatched = world.isend(Subcontext::User, 0, 0, &nothing, Mode::Synchronous);
            trunkline_framework::spawn(async move { drop((unmatched.await, held)) });
        });
    }
    assert_eq!(Arc::strong_count(&witness), 2);
    drop(runtime);
    assert_eq!(Arc::strong_count(&witness), 1);
}
