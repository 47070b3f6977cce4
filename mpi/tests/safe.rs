//! The safe API on several ranks, with linked transports and no prefix.

use std::time::Duration;

use trunkline::testing::{Job, ranks};
use trunkline::{Any, Builder, Class, Element, Pending, scope};

#[derive(Clone, Copy, Debug, Default, PartialEq, Element)]
struct Sample<T>(u8, T, [u16; 3]);

#[test]
fn structures_cross_each_transport() {
    for transport in ["sm", "tcp"] {
        let builder = Builder::new().parameter("btl", format!("self,{transport}"));
        Job::new(2).builder(builder).run(|world| {
            let other = 1 - world.rank();
            assert_eq!(world.route(other)?.transport, transport);
            let samples = |rank: usize| -> Vec<_> {
                (0..20_000)
                    .map(|n| Sample(rank as u8, f64::from(n), [n; 3]))
                    .collect()
            };
            let mut received = vec![Sample::default(); 20_001];
            let status =
                world.send_receive(&samples(world.rank()), other, &mut received, Any, 5)?;
            assert_eq!((status.source(), status.tag()), (Some(other), Some(5)));
            assert_eq!(status.count::<Sample<f64>>(), Some(20_000));
            assert!(received[..20_000] == samples(other));
            Ok(())
        });
    }
}

#[test]
fn a_scope_finishes_what_was_forgotten() {
    ranks(3, |world| {
        let own = [world.rank()];
        let mut heard = [usize::MAX; 3];
        scope(|scope| {
            for (rank, room) in heard.chunks_mut(1).enumerate() {
                world.start_receive(scope, room, rank, 0)?;
                world.start_send(scope, &own, rank, 0)?;
            }
            Ok(())
        })?;
        assert_eq!(heard, [0, 1, 2]);
        Ok(())
    });
}

#[test]
fn pending_receives_are_selected_and_cancelled() {
    ranks(1, |world| {
        let (mut never, mut soon) = ([0u8], [0u8]);
        scope(|scope| {
            let mut pending = vec![
                world.start_receive(scope, &mut never, Any, 1)?,
                world.start_receive(scope, &mut soon, Any, 2)?,
            ];
            world.send(&[9u8], 0, 2)?;
            assert_eq!(Pending::first_ready(&pending), Some(1));
            assert_eq!(pending.remove(1).wait()?.0, [9]);
            assert!(!pending[0].is_ready());
            pending[0].cancel()?;
            assert!(pending.remove(0).wait()?.1.is_cancelled());
            Ok(())
        })
    });
}

#[test]
fn mistakes_are_errors_and_leave_nothing_pending() {
    ranks(1, |world| {
        let mut room = [0u8; 2];
        let failed = scope(|scope| {
            world.start_receive(scope, &mut room, Any, Any)?;
            world.send(&[0u8], usize::MAX, 0)
        });
        assert_eq!(failed.unwrap_err().class(), Class::Rank);
        assert_eq!(
            world.try_probe(0, u32::MAX).unwrap_err().class(),
            Class::Tag
        );
        let truncated = world.send_receive(&[1u8; 3], 0, &mut room, 0, 0);
        assert_eq!(truncated.unwrap_err().class(), Class::Truncate);
        assert!(world.share().is_err());
        Ok(())
    });
}

#[test]
fn split_and_grid_number_their_ranks() {
    ranks(6, |world| {
        let rank = world.rank();
        let half = world.split((rank > 0).then_some(rank as u32 % 2), -(rank as i32))?;
        let expected = [
            None,
            Some((2, 3)),
            Some((1, 2)),
            Some((1, 3)),
            Some((0, 2)),
            Some((0, 3)),
        ];
        assert_eq!(half.map(|half| (half.rank(), half.size())), expected[rank]);
        assert_eq!(world.split_by_host()?.size(), 6);

        let grid = world.duplicate()?.grid([0, 0], [true, false])?;
        assert_eq!((grid.dims(), grid.coords()), ([3, 2], [rank / 2, rank % 2]));
        let (before, after) = grid.shift(0, 1)?;
        let mut heard = [0];
        grid.send_receive(&[rank], after, &mut heard, before, 0)?;
        assert_eq!(heard, [(rank + 4) % 6]);
        Ok(())
    });
}

#[test]
fn threads_share_a_communicator() {
    Job::new(2).builder(Builder::new().threads()).run(|world| {
        let world = &world.share()?;
        let converse = |tag: u32| {
            let (other, mut heard) = (1 - world.rank(), [0]);
            for round in 0..200 {
                world
                    .send_receive(&[tag * round], other, &mut heard, other, tag)
                    .unwrap();
                assert_eq!(heard, [tag * round]);
            }
        };
        std::thread::scope(|threads| {
            for tag in 1..4 {
                threads.spawn(move || converse(tag));
            }
        });
        Ok(())
    });
}

#[test]
#[should_panic(expected = "deliberate")]
fn one_failing_rank_fails_the_test() {
    Job::new(2).deadline(Duration::from_secs(30)).run(|world| {
        assert_eq!(world.rank(), 0, "deliberate");
        world.probe(1, Any).map(drop)
    });
}

#[test]
fn collectives_between_unequal_groups_stay_inside_their_slices() {
    ranks(3, |world| {
        let (rank, alone) = (world.rank(), world.rank() == 0);
        let side = world.split(Some(alone.into()), 0)?.unwrap();
        let inter = side.link(0, Some((world, alone.into())))?;
        let others = if alone { vec![1, 2] } else { vec![0] };

        let refused = inter.all_gather(&[rank], &mut vec![0; inter.size()]);
        assert_eq!(refused.unwrap_err().class(), Class::Count);
        let refused = inter.broadcast(&mut [rank], 0);
        assert_eq!(refused.unwrap_err().class(), Class::Comm);

        assert_eq!(inter.all_gather_vecs(&[rank])?.concat(), others);
        let outgoing = vec![[rank]; others.len()];
        assert_eq!(inter.all_to_all_vecs(&outgoing)?.concat(), others);
        Ok(())
    });
}

#[test]
fn a_rank_without_a_route_has_not_aborted() {
    let builder = Builder::new().parameter("btl", "sm");
    Job::new(1).builder(builder).run(|world| {
        let error = world.send(&[0u8], 0, 0).unwrap_err();
        assert!(error.message().contains("no route"), "{error}");
        assert_eq!(error.class(), Class::Other);
        Ok(())
    });
}
