//! Passes a list round all ranks, each of which adds itself.

fn main() -> trunkline::Result<()> {
    trunkline::run(|world| {
        let (rank, size) = (world.rank(), world.size());
        let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);
        if rank > 0 {
            let (mut visited, _) = world.receive_vec(previous, 0)?;
            visited.push(rank);
            return world.send(&visited, next, 0);
        }
        let mut visited = vec![0usize; size];
        world.send_receive(&[rank], next, &mut visited, previous, 0)?;
        println!("the message visited {visited:?}");
        Ok(())
    })
}
