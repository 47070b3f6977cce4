//! The epoll tokens by which a node tells which rank a ready descriptor belongs to.

use nix::sys::epoll::{Epoll, EpollEvent, EpollTimeout};

use crate::protocol::RankId;

/// The tokens of the descriptors that are ready now.
pub fn ready(epoll: &Epoll) -> impl Iterator<Item = u64> + use<> {
    let mut events = [EpollEvent::empty(); 64];
    let count = epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
    events.into_iter().take(count).map(|event| event.data())
}

/// Packs a rank and one bit into an epoll token.
pub fn token(id: RankId, bit: bool) -> u64 {
    u64::from(id.world) << 32 | u64::from(id.rank) << 1 | u64::from(bit)
}

pub fn untoken(token: u64) -> (RankId, bool) {
    let (world, rank) = ((token >> 32) as u32, token as u32 >> 1);
    (RankId { world, rank }, token & 1 == 1)
}
