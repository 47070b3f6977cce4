//! The safe API's collectives and windows, on several ranks.

use trunkline::testing::ranks;
use trunkline::{Class, LockKind, Operator, scope};

#[test]
fn data_is_moved() {
    ranks(3, |world| {
        let rank = world.rank();
        for root in 0..3 {
            let (mut one, mut all) = ([rank], [0; 3]);
            world.broadcast(&mut one, root)?;
            assert_eq!(one, [root]);
            world.gather(&[rank + 1], &mut all, root)?;
            world.scatter(&all, &mut one, root)?;
            assert_eq!(one, [rank + 1]);
            world.all_to_all(&[rank, rank + 10, rank + 20], &mut all)?;
            assert_eq!(all, [0, 1, 2].map(|from| from + 10 * rank));
        }
        assert_eq!(
            world.all_gather_vecs(&vec![7u8; rank])?,
            [vec![], vec![7], vec![7, 7]]
        );
        let received = world.all_to_all_vecs(&[0, 1, 2].map(|to| vec![rank; to]))?;
        assert_eq!(received, [0, 1, 2].map(|from| vec![from; rank]));

        let mut heard = [0; 2];
        world
            .grid([3], [true])?
            .neighbor_all_to_all(&[rank, rank + 10], &mut heard)?;
        assert_eq!(heard, [(rank + 2) % 3 + 10, (rank + 1) % 3]);

        let refused = world.all_gather(&[rank], &mut [0; 2]).unwrap_err();
        assert_eq!(refused.class(), Class::Count);
        world.barrier()
    });
}

#[test]
fn data_is_reduced_in_rank_order() {
    ranks(5, |world| {
        let rank = world.rank();
        let append =
            Operator::new(|[a, scale]: [usize; 2], [b, shift]| [a * shift + b, scale * shift]);
        for _ in 0..8 {
            assert_eq!(world.all_reduce_value([rank + 1, 10], &append)?[0], 12345);
        }
        let (mut below, mut own) = ([1usize], [0]);
        world.exclusive_scan(&mut below, &Operator::SUM)?;
        assert_eq!(below, [rank.max(1)]);
        world.reduce_scatter(&[0, 1, 2, 3, 4], &mut own, &Operator::SUM)?;
        assert_eq!(own, [5 * rank]);

        let mut long: Vec<f64> = (0..100_000).map(f64::from).collect();
        scope(|scope| {
            let sum = world.start_all_reduce(scope, &mut long, &Operator::SUM)?;
            world.start_barrier(scope)?.wait()?;
            assert!(
                (0..)
                    .zip(sum.wait()?.0)
                    .all(|(index, sum)| *sum == f64::from(5 * index))
            );
            Ok(())
        })
    });
}

#[test]
fn windows_hand_out_distinct_tickets() {
    ranks(3, |world| {
        let mut window = world.window::<usize>(4)?;
        let take = |epoch: &trunkline::Epoch<_>| epoch.fetch_and_update(1, &Operator::SUM, 0, 3);
        let ticket = window.locked(0, LockKind::Shared, take)?;
        let (name, mut holders) = ([world.rank()], [0; 3]);
        window.fenced(|epoch| epoch.put(&name, 1, ticket))?;
        window.fenced(|epoch| epoch.get(&mut holders, 1, 0))?;
        assert_eq!(holders[ticket], world.rank());

        let outside = window.fenced(|epoch| epoch.put(&name, 0, 4)).unwrap_err();
        assert_eq!(outside.class(), Class::RmaRange);
        window.free()
    });
}
