//! The BTL management layer: which modules reach a peer, and which of them carry what.

mod card;
mod path;
mod route;
mod stripe;

pub(crate) use card::Card;
#[cfg(fuzzing)]
pub use card::fuzz_card;
pub(crate) use path::{Health, Path, Transports};
pub use route::{Rail, Route};
pub(crate) use stripe::Flight;
