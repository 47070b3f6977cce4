//! Spawning and joining through the safe API.

use std::env;
use std::process::Command;

use trunkline::testing::ranks;

#[test]
fn a_spawned_job_merges_with_its_parents() {
    ranks(2, |world| {
        let inter = match world.parent() {
            Some(parent) => parent,
            None => {
                let mut again = Command::new(env::current_exe().unwrap());
                again.args(env::args_os().skip(1)).env("GREETING", "a b");
                world.spawn(&[(&again, 1)], 1)?
            }
        };
        let is_child = world.size() == 1;
        assert_eq!(inter.remote_size(), Some(3 - world.size()));
        assert_eq!(env::var("GREETING").is_ok_and(|it| it == "a b"), is_child);

        let all = inter.merge(is_child)?;
        let (next, previous, mut heard) = ((all.rank() + 1) % 3, (all.rank() + 2) % 3, [0]);
        all.send_receive(&[all.rank()], next, &mut heard, previous, 0)?;
        assert_eq!(heard, [previous]);
        all.disconnect()?;

        let linked = world.link(0, Some((&inter, 0)))?;
        assert_eq!(linked.remote_size(), inter.remote_size());
        linked.disconnect()?;
        inter.disconnect()?;
        assert!(world.parent().is_none());
        if is_child {
            // The harness counts only the ranks that it started.
            trunkline::raw::finalize()?;
            std::process::exit(0);
        }
        Ok(())
    });
}
