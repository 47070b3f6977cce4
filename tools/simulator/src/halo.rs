//! A program whose ranks each have 26 neighbours and 100 communicators, as a stencil code's might.

use trunkline::raw::Window;
use trunkline::{Communicator, Operator, Result, scope};

use crate::heap::uncounted;
use crate::job::Job;
use crate::measure::{Cost, Memory, measure, memory};

const COMMUNICATORS: usize = 100;
/// Of which so many are the rows and columns of a grid. The others have all ranks.
const SPLITS: usize = 2;
/// So many run an allreduce, which sets up their components.
const USED: usize = 10;

/// What [`halo_job`] has cost.
pub struct HaloOutcome {
    /// The cost of some of its calls, by name.
    pub costs: Vec<(&'static str, Cost)>,
    /// The most of each kind that a rank of the first host has in the end. That host has the roots.
    pub memory: Memory,
}

/// Swaps a value with each neighbour in a cube whose faces wrap round.
fn exchange_halos(world: &Communicator) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let side = (size as f64).cbrt().ceil() as usize;
    let centre = side * side + side + 1;
    let neighbor = |edge: usize| {
        (rank + edge / 9 * side * side + edge / 3 % 3 * side + edge % 3 + centre * (size - 1))
            % size
    };
    let (own, mut heard) = ([rank], [[0]; 27]);
    scope(|scope| -> Result<()> {
        for (edge, room) in heard.iter_mut().enumerate().filter(|&(edge, _)| edge != 13) {
            world.start_receive(scope, room, neighbor(edge), edge as u32)?;
            world.start_send(scope, &own, neighbor(edge), 26 - edge as u32)?;
        }
        Ok(())
    })?;
    assert!((0..27).all(|edge| edge == 13 || heard[edge] == [neighbor(edge)]));
    Ok(())
}

fn program(world: &Communicator, keeps: bool) -> Result<(Vec<(&'static str, Cost)>, Memory)> {
    let (rank, size, mut costs) = (world.rank(), world.size(), Vec::new());
    let mut timed = |name, body: &mut dyn FnMut() -> Result<()>| {
        let cost = measure(|| body().unwrap_or_else(|cause| panic!("{name} fails: {cause}")));
        uncounted(|| costs.extend((rank == 0).then_some((name, cost))));
    };
    let (mut kept, mut count) = (Vec::new(), 0);
    let mut keep = |comm: Communicator| -> Result<()> {
        count += 1;
        if count <= USED {
            assert_eq!(comm.all_reduce_value(1, &Operator::SUM)?, comm.size());
        }
        kept.extend(keeps.then_some(comm));
        Ok(())
    };

    timed("Halo of 26 neighbours", &mut || exchange_halos(world));
    let (side, mut made) = (size.isqrt(), None);
    timed("Comm_dup", &mut || {
        world.duplicate().map(|comm| made = Some(comm))
    });
    keep(made.take().expect("it was made"))?;
    timed("Comm_split", &mut || {
        world
            .split(Some((rank / side) as u32), 0)
            .map(|row| made = row)
    });
    keep(made.take().expect("it was made"))?;
    keep(
        world
            .split(Some((rank % side) as u32), 0)?
            .expect("it has a colour"),
    )?;
    for _ in 1 + SPLITS..COMMUNICATORS {
        keep(world.duplicate()?)?;
    }

    let mut window = None;
    timed("Win_allocate", &mut || {
        Window::allocate(world.as_raw(), 8, 8).map(|it| window = Some(it))
    });
    let window = window.expect("it was made");
    timed("Win_lock_all, unlock_all", &mut || {
        window.lock_all(false).and_then(|()| window.unlock_all())
    });
    timed("Win_fence", &mut || window.fence(false));
    window.fence(true)?;
    let memory = if keeps { memory() } else { Memory::default() };
    window.free()?;
    Ok((costs, memory))
}

/// Runs the program. Only the ranks of the first host keep
/// their communicators, so that 100,000 ranks fit in memory; the others free each at once.
pub fn halo_job(job: &Job) -> HaloOutcome {
    let seats = job.seats();
    let mut results = job.run(move |world| {
        let keeps = seats[world.rank()].host == seats[0].host;
        program(world, keeps).expect("the program has failed")
    });
    let most =
        |bytes: fn(&Memory) -> usize| results.iter().map(|(_, it)| bytes(it)).max().unwrap_or(0);
    let memory = Memory {
        heap: most(|it| it.heap),
        peak: most(|it| it.peak),
        shared: most(|it| it.shared),
    };
    let (costs, _) = results.swap_remove(0);
    HaloOutcome { costs, memory }
}
