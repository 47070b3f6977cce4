//! MPI for Rust: a safe, typed API on the Trunkline runtime.
//!
//! ```
//! trunkline::run(|world| {
//!     let next = (world.rank() + 1) % world.size();
//!     let mut received = [0u64; 2];
//!     trunkline::scope(|scope| {
//!         world.start_receive(scope, &mut received, trunkline::Any, 0)?;
//!         world.start_send(scope, &[7u64, 9], next, 0)?;
//!         Ok(())
//!     })?;
//!     assert_eq!(received, [7, 9]);
//!     Ok::<(), trunkline::Error>(())
//! })
//! .unwrap();
//! ```
//!
//! | Feature (on by default) | Effect |
//! |---|---|
//! | `linked` | The transports self, sm and tcp are part of the program |
//! | `testing` | [`testing`], with the launcher that it needs |
//!
//! [`raw`] has all of MPI, untyped.

pub mod raw;
mod safe;
#[cfg(feature = "testing")]
pub mod testing;

pub use raw::{Class, Error, FtClass, LockKind, Result, Route, SendMode, survives_deaths, wtime};
pub use safe::*;
pub use trunkline_derive::Element;
