//! Surviving a death in safe Rust.

use trunkline::testing::Job;
use trunkline::{Any, FtClass, Operator, Result};

fn class<T>(outcome: Result<T>) -> Option<FtClass> {
    outcome.err()?.ft_class()
}

#[test]
fn survivors_acknowledge_agree_revoke_and_shrink() {
    Job::new(3).deaths(1).run(|world| {
        assert!(trunkline::survives_deaths());
        if world.rank() == 0 {
            std::process::exit(1);
        }
        let (other, mut kept, mut lost) = (3 - world.rank(), [0], [0]);
        trunkline::scope(|scope| {
            let receive = world.start_receive(scope, &mut kept, Any, 0)?;
            assert_eq!(
                class(receive.await_ready()),
                Some(FtClass::ProcFailedPending)
            );
            let cancelled = world.start_receive(scope, &mut lost, Any, 0)?.wait();
            assert_eq!(class(cancelled), Some(FtClass::ProcFailedPending));
            let mut flags = 4 | world.rank() as u32;
            assert_eq!(class(world.agree(&mut flags)), Some(FtClass::ProcFailed));
            assert_eq!((flags, world.failed_ranks()), (4, vec![0]));
            assert_eq!(world.acknowledge_failures(), [0]);
            world.send(&[world.rank()], other, 0)?;
            assert_eq!(receive.wait()?.0, &[other]);
            world.agree(&mut flags)
        })?;

        if world.rank() == 1 {
            world.revoke()?;
        }
        assert_eq!(
            class(world.receive(&mut lost, other, 0)),
            Some(FtClass::Revoked)
        );
        assert!(world.is_revoked());
        assert_eq!(world.shrink()?.all_reduce_value(1, &Operator::SUM)?, 2);
        Ok(())
    });
}

#[test]
fn a_scope_ends_at_a_death_although_a_living_rank_never_sends() {
    Job::new(3).deaths(1).run(|world| {
        if world.rank() == 2 {
            std::process::exit(1);
        }
        let (mut first, mut second) = ([0], [0]);
        let outcome = trunkline::scope(|scope| {
            world.start_receive(scope, &mut first, 1 - world.rank(), 0)?;
            world.start_receive(scope, &mut second, 2, 0).map(drop)
        });
        assert_eq!(class(outcome), Some(FtClass::ProcFailed));
        Ok(())
    });
}
