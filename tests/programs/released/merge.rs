//! `merge serve NAME` and `merge ask NAME` join, merge, and check collectives among both jobs.

use trunkline::{Communicator, Operator, Result};

fn check_collectives(all: &Communicator) -> Result<()> {
    let (rank, size) = (all.rank(), all.size());
    // The lengths reach from a post in shared memory to several of its buffers.
    for len in [1, 100, 50_000] {
        all.barrier()?;
        let mut data = vec![rank; len];
        all.broadcast(&mut data, size - 1)?;
        assert_eq!(data, vec![size - 1; len]);

        let mut sums = vec![rank; len];
        all.all_reduce(&mut sums, &Operator::SUM)?;
        assert_eq!(sums, vec![(0..size).sum::<usize>(); len]);

        let by_rank: Vec<usize> = (0..size * len).map(|index| index / len).collect();
        let mut received = vec![size; size * len];
        all.all_gather(&vec![rank; len], &mut received)?;
        assert_eq!(received, by_rank);
        all.all_to_all(&by_rank, &mut received)?;
        assert_eq!(received, vec![rank; size * len]);
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let (serves, name) = (arguments[1] == "serve", &arguments[2]);
    trunkline::run(|world| {
        let other = if serves {
            let mut port = world.open_port()?;
            port.publish(name)?;
            println!("serving");
            world.accept(Some(&port), 0)?
        } else {
            world.connect(Some(&world.look_up(name)?), 0)?
        };
        let all = other.merge(!serves)?;
        check_collectives(&all)?;
        all.disconnect()?;
        other.disconnect()
    })
}
