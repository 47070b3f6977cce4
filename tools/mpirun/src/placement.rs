//! Which host each rank runs on.

use anyhow::{Result, ensure};

use crate::protocol::HostId;

/// The most ranks in one world.
pub const MAX_RANKS: u32 = 1 << 22;

/// The room on one host.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub host: HostId,
    pub slots: u32,
    pub limit: Option<u32>,
}

/// Places `count` ranks, or one per slot, and adds them to `load`, the ranks on each host.
///
/// Free slots are used first. After that, every host is offered its slots again.
pub fn place(
    rooms: &[Room],
    count: Option<u32>,
    round_robin: bool,
    load: &mut [u32],
) -> Result<Vec<HostId>> {
    let total: u64 = rooms.iter().map(|room| u64::from(room.slots)).sum();
    ensure!(total > 0, "the hosts have no slots");
    let count = count.map_or(total, u64::from);
    ensure!(
        count <= MAX_RANKS.into(),
        "{count} ranks exceed the limit of {MAX_RANKS}"
    );
    let count = count as usize;
    let mut hosts = Vec::with_capacity(count);
    let mut round = 1;
    while hosts.len() < count {
        let before = hosts.len();
        for room in rooms {
            let load = &mut load[room.host as usize];
            let capacity = room
                .slots
                .saturating_mul(round)
                .min(room.limit.unwrap_or(u32::MAX));
            let free = capacity.saturating_sub(*load) as usize;
            let taken = free
                .min(if round_robin { 1 } else { free })
                .min(count - hosts.len());
            hosts.extend(std::iter::repeat_n(room.host, taken));
            *load += taken as u32;
        }
        if hosts.len() == before {
            let is_open = |room: &Room| {
                room.slots > 0
                    && room
                        .limit
                        .is_none_or(|limit| load[room.host as usize] < limit)
            };
            ensure!(
                rooms.iter().any(is_open),
                "{count} ranks do not fit: max_slots leaves room for {before}; add hosts"
            );
            round += 1;
        }
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rooms(limit: Option<u32>) -> [Room; 2] {
        [(0, 2), (1, 1)].map(|(host, slots)| Room { host, slots, limit })
    }

    #[test]
    fn slots_fill_and_then_wrap() {
        let hosts = |count, cyclic| place(&rooms(None), count, cyclic, &mut [0, 0]).unwrap();
        assert_eq!(hosts(None, false), [0, 0, 1]);
        assert_eq!(hosts(Some(7), false), [0, 0, 1, 0, 0, 1, 0]);
        assert_eq!(hosts(Some(5), true), [0, 1, 0, 0, 1]);
    }

    #[test]
    fn earlier_programs_and_limits_count() {
        assert_eq!(
            place(&rooms(None), Some(1), false, &mut [2, 0]).unwrap(),
            [1]
        );
        assert_eq!(
            place(&rooms(Some(2)), Some(4), false, &mut [0, 0]).unwrap(),
            [0, 0, 1, 1]
        );
        assert!(place(&rooms(Some(2)), Some(5), false, &mut [0, 0]).is_err());
    }
}
