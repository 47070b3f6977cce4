//! Making connections: listening, dialling and the handshake between the two.

mod dial;
mod handshake;
mod listen;
mod station;

pub(crate) use dial::{Dial, Dialled};
pub(crate) use handshake::Verdict;
#[cfg(fuzzing)]
pub use handshake::fuzz_handshake;
pub(crate) use listen::{Reception, Visitor};
pub(crate) use station::Station;

use std::time::Duration;

/// How often unfinished handshakes are looked at, and how far apart a dial's attempts start.
pub(crate) const HANDSHAKE_TICK: Duration = Duration::from_millis(200);
