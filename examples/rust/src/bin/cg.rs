//! Solves Poisson's equation on the unit square by conjugate gradients, as `examples/c/cg.c` does.
//! Each rank owns a band of the grid's rows; every iteration exchanges halos with two neighbours
//! and sums two dot products.
//!
//! Usage: `mpirun -n 4 cg [POINTS_PER_SIDE]`

use std::ops::Range;
use std::process::ExitCode;

use trunkline::{Communicator, Operator, Result};

const DEFAULT_SIDE: usize = 256;
const MAX_SIDE: usize = 32768;
const TOLERANCE: f64 = 1e-10;

/// This rank's rows. A field has a border all round: zero at the boundary, else a halo.
struct Band<'a> {
    world: &'a Communicator,
    side: usize,
    first_row: usize,
    rows: usize,
}

impl<'a> Band<'a> {
    fn new(world: &'a Communicator, side: usize) -> Self {
        let start = |rank| side * rank / world.size();
        let first_row = start(world.rank());
        Self {
            world,
            side,
            first_row,
            rows: start(world.rank() + 1) - first_row,
        }
    }

    fn width(&self) -> usize {
        self.side + 2
    }

    /// The cells between the halos.
    fn own(&self) -> Range<usize> {
        self.width()..(self.rows + 1) * self.width()
    }

    fn new_field(&self) -> Vec<f64> {
        vec![0.0; (self.rows + 2) * self.width()]
    }

    fn exchange_halos(&self, field: &mut [f64]) -> Result<()> {
        let (world, width) = (self.world, self.width());
        let above = world.rank().checked_sub(1);
        let below = Some(world.rank() + 1).filter(|&rank| rank < world.size());
        let (top, rest) = field.split_at_mut(width);
        let (own, bottom) = rest.split_at_mut(self.rows * width);
        let inner = || 1..=self.side;
        trunkline::scope(|scope| {
            world.start_receive(scope, &mut top[inner()], above, 0)?;
            world.start_receive(scope, &mut bottom[inner()], below, 0)?;
            world.start_send(scope, &own[inner()], above, 0)?;
            world.start_send(scope, &own[own.len() - width..][inner()], below, 0)?;
            Ok(())
        })
    }

    /// `result` = the five-point Laplacian of `field`, negated and scaled by the spacing squared.
    fn apply_operator(&self, field: &mut [f64], result: &mut [f64]) -> Result<()> {
        self.exchange_halos(field)?;
        for start in self.own().step_by(self.width()).map(|border| border + 1) {
            let row = |from: usize| &field[from..][..self.side];
            let (left, middle, right) = (row(start - 1), row(start), row(start + 1));
            let (up, down) = (row(start - self.width()), row(start + self.width()));
            for (i, cell) in result[start..][..self.side].iter_mut().enumerate() {
                *cell = 4.0 * middle[i] - left[i] - right[i] - up[i] - down[i];
            }
        }
        Ok(())
    }

    fn dot(&self, a: &[f64], b: &[f64]) -> Result<f64> {
        let own: f64 = a[self.own()]
            .iter()
            .zip(&b[self.own()])
            .map(|(a, b)| a * b)
            .sum();
        self.world.all_reduce_value(own, &Operator::SUM)
    }

    /// `y = a x + b y`
    fn combine(&self, a: f64, x: &[f64], b: f64, y: &mut [f64]) {
        for (y, x) in y[self.own()].iter_mut().zip(&x[self.own()]) {
            *y = a * x + b * *y;
        }
    }

    /// Improves `solution`, which starts at zero, until `residual` is small. Returns the iterations.
    fn solve(&self, residual: &mut [f64], solution: &mut [f64]) -> Result<usize> {
        let (mut direction, mut image) = (residual.to_vec(), self.new_field());
        let mut squared = self.dot(residual, residual)?;
        let goal = squared * TOLERANCE * TOLERANCE;
        let mut iterations = 0;
        while squared > goal && iterations < 10 * self.side {
            self.apply_operator(&mut direction, &mut image)?;
            let (step, previous) = (squared / self.dot(&direction, &image)?, squared);
            self.combine(step, &direction, 1.0, solution);
            self.combine(-step, &image, 1.0, residual);
            squared = self.dot(residual, residual)?;
            self.combine(1.0, residual, squared / previous, &mut direction);
            iterations += 1;
        }
        Ok(iterations)
    }

    /// The answer is chosen first, so that the result can be checked.
    fn known_solution(&self) -> Vec<f64> {
        let (mut field, spacing) = (self.new_field(), 1.0 / (self.side + 1) as f64);
        for row in 1..=self.rows {
            for column in 1..=self.side {
                let (x, y) = (
                    column as f64 * spacing,
                    (self.first_row + row) as f64 * spacing,
                );
                field[row * self.width() + column] = x * (1.0 - x) * y * (1.0 - y);
            }
        }
        field
    }
}

fn main() -> Result<ExitCode> {
    trunkline::run(|world| {
        let side = std::env::args()
            .nth(1)
            .map_or(Some(DEFAULT_SIDE), |text| text.parse().ok());
        let Some(side) = side.filter(|side| (world.size()..=MAX_SIDE).contains(side)) else {
            if world.rank() == 0 {
                eprintln!(
                    "the side must have from {} to {MAX_SIDE} points",
                    world.size()
                );
            }
            return Ok(ExitCode::from(2));
        };
        let band = Band::new(world, side);
        let mut known = band.known_solution();
        let (mut residual, mut solution) = (band.new_field(), band.new_field());
        band.apply_operator(&mut known, &mut residual)?;

        world.barrier()?;
        let start = trunkline::wtime();
        let iterations = band.solve(&mut residual, &mut solution)?;
        let seconds = trunkline::wtime() - start;

        band.combine(-1.0, &known, 1.0, &mut solution);
        let error = (band.dot(&solution, &solution)? / band.dot(&known, &known)?).sqrt();
        if world.rank() == 0 {
            println!("iterations {iterations}\nerror {error:.1e}\nseconds {seconds:.6}");
        }
        Ok(if error < 1e-6 {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    })
}
