//! Prints the transport by which rank 0 reaches each rank, and why.

fn main() -> trunkline::Result<()> {
    trunkline::run(|world| {
        if world.rank() == 0 {
            for rank in 0..world.size() {
                let route = world.route(rank)?;
                println!("rank {rank} is reached by {}\n{route}", route.transport);
            }
        }
        Ok(())
    })
}
