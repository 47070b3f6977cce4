//! Heat spreads along a rod, of which each rank holds a piece. The ends of each piece travel to
//! its neighbours while its middle is computed.

use trunkline::{Grid, Result};

const CELLS_PER_RANK: usize = 16;
const STEPS: usize = 200;

fn smooth(left: f64, middle: f64, right: f64) -> f64 {
    0.25 * left + 0.5 * middle + 0.25 * right
}

fn step(rod: &Grid<1>, old: &[f64], new: &mut [f64]) -> Result<()> {
    let (left, right) = rod.shift(0, 1)?;
    let last = old.len() - 1;
    // Nothing arrives from beyond the rod's ends, so they keep these values and lose no heat.
    let (mut left_halo, mut right_halo) = ([old[0]], [old[last]]);
    trunkline::scope(|scope| {
        rod.start_receive(scope, &mut left_halo, left, 0)?;
        rod.start_receive(scope, &mut right_halo, right, 0)?;
        rod.start_send(scope, &old[..1], left, 0)?;
        rod.start_send(scope, &old[last..], right, 0)?;
        for (cell, around) in new[1..].iter_mut().zip(old.windows(3)) {
            *cell = smooth(around[0], around[1], around[2]);
        }
        Ok(())
    })?;
    new[0] = smooth(left_halo[0], old[0], old[1]);
    new[last] = smooth(old[last - 1], old[last], right_halo[0]);
    Ok(())
}

fn main() -> Result<()> {
    trunkline::run(|world| {
        let rod = world.grid([0], [false])?;
        let mut cells = vec![if rod.rank() == 0 { 1.0 } else { 0.0 }; CELLS_PER_RANK];
        let mut next = cells.clone();
        for _ in 0..STEPS {
            step(&rod, &cells, &mut next)?;
            std::mem::swap(&mut cells, &mut next);
        }
        println!(
            "rank {} holds heat {:.6}",
            rod.rank(),
            cells.iter().sum::<f64>()
        );
        Ok(())
    })
}
