//! A user's project. Its arguments are parameters, each a name and a value, to set in code.

use trunkline::{Builder, Communicator, Result};

/// Passes each rank's number on, and returns the one that came and the transport that took its own.
fn pass_on(world: &Communicator) -> Result<(usize, String)> {
    let (next, mut heard) = ((world.rank() + 1) % world.size(), [0]);
    world.send_receive(&[world.rank()], next, &mut heard, trunkline::Any, 0)?;
    Ok((heard[0], world.route(next)?.transport))
}

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let set = |builder: Builder, pair: &[String]| builder.parameter(&pair[0], &pair[1]);
    words.chunks(2).fold(Builder::new(), set).run(|world| {
        let (heard, transport) = pass_on(world)?;
        println!("{} heard {heard} over {transport}", world.rank());
        Ok(())
    })
}

#[test]
fn three_ranks_make_a_ring() {
    let job = trunkline::testing::Job::new(3);
    job.builder(Builder::new().parameter("btl", "self,tcp"))
        .run(|world| {
            assert_eq!(pass_on(world)?, ((world.rank() + 2) % 3, "tcp".into()));
            Ok(())
        });
}
