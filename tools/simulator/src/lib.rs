//! A whole job in one process. Each rank is a real `Runtime` on a coroutine, with a clock of its own.
//!
//! Only the surroundings are simulated: the launcher, a transport whose messages take the times of
//! LogGP, and the caches through which the collectives' shared memory passes.
//!
//! ```
//! use trunkline_simulator::{Job, Machine, measure};
//!
//! let job = Job::new(Machine::CLUSTER, 4, 16);
//! let costs = job.run(|world| measure(|| world.barrier().unwrap()));
//! assert!(costs[0].messages < 64);
//! ```

mod bound;
mod caches;
mod case;
mod environment;
mod halo;
mod heap;
mod job;
mod machine;
mod measure;
mod memory;
mod network;
mod run;
mod schedule;
mod transport;
mod world;

pub use bound::lower_bound;
pub use case::{Case, Form, Kind, Operation};
pub use environment::new_runtime;
pub use halo::{HaloOutcome, halo_job};
pub use job::{Binding, Death, Job, Mapping};
pub use machine::Machine;
pub use measure::{Cost, Memory, measure, memory, modex_fetches};
pub use run::exclusively;
