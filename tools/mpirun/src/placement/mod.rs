//! Decides which host each rank runs on. [`place`] fills the hosts' slots, and [`renumber`] then
//! applies `--rank-by`.

mod process_mapping;
pub mod rank_file;

use std::collections::VecDeque;

use anyhow::{Result, ensure};

use crate::protocol::{HostId, MAX_RANKS};
pub use process_mapping::process_mapping;

/// The room on one host.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub host: HostId,
    pub slots: u32,
    pub limit: Option<u32>,
}

/// Places `count` ranks, or one per slot, and adds them to `load`, the ranks on each host.
///
/// A host gets at most `turn` ranks before the next does. Free slots are used first. After that, every host is offered its slots again.
pub fn place(
    rooms: &[Room],
    count: Option<u32>,
    turn: impl Fn(HostId) -> u32,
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
            let limit = room.limit.unwrap_or(u32::MAX);
            let capacity = room.slots.saturating_mul(round).min(limit);
            let free = capacity.saturating_sub(*load) as usize;
            let taken = free.min(turn(room.host) as usize).min(count - hosts.len());
            hosts.extend(std::iter::repeat_n(room.host, taken));
            *load += taken as u32;
        }
        if hosts.len() == before {
            let is_open =
                |it: &Room| it.slots > 0 && it.limit.is_none_or(|n| load[it.host as usize] < n);
            ensure!(
                rooms.iter().any(is_open),
                "{count} ranks do not fit: max_slots leaves room for {before}; add hosts"
            );
            round += 1;
        }
    }
    Ok(hosts)
}

/// Renumbers ranks: the hosts of `rooms` take turns, and each gets `turn` consecutive ranks.
pub fn renumber(hosts: &mut Vec<HostId>, rooms: &[Room], turn: impl Fn(HostId) -> u32) {
    let mut counts = std::collections::HashMap::<_, u32>::new();
    hosts
        .drain(..)
        .for_each(|host| *counts.entry(host).or_default() += 1);
    let used = rooms
        .iter()
        .filter_map(|room| counts.remove_entry(&room.host));
    let mut queue: VecDeque<_> = used.collect();
    while let Some((host, left)) = queue.pop_front() {
        let taken = left.min(turn(host));
        hosts.extend(std::iter::repeat_n(host, taken as usize));
        queue.extend((taken < left).then_some((host, left - taken)));
    }
}

/// Takes `text` as a rank file and as each scheduler's list of hosts.
#[cfg(fuzzing)]
pub fn fuzz_placement(text: &str) -> Vec<crate::hosts::Entry> {
    let places = rank_file::parse(text, &["a", "b"]).unwrap_or_default();
    let lists = [
        crate::scheduler::parse_lines(text),
        crate::scheduler::parse_pairs(text),
    ];
    let hosts = places.into_iter().map(|(host, _)| host);
    hosts.chain(lists.into_iter().flatten().flatten()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rooms(limit: Option<u32>) -> [Room; 2] {
        [(0, 2), (1, 1)].map(|(host, slots)| Room { host, slots, limit })
    }

    #[test]
    fn slots_fill_and_then_wrap() {
        let hosts = |count, turn| place(&rooms(None), count, |_| turn, &mut [0, 0]).unwrap();
        assert_eq!(hosts(None, u32::MAX), [0, 0, 1]);
        assert_eq!(hosts(Some(7), u32::MAX), [0, 0, 1, 0, 0, 1, 0]);
        assert_eq!(hosts(Some(5), 1), [0, 1, 0, 0, 1]);
    }

    #[test]
    fn hosts_take_turns_when_ranks_are_renumbered() {
        let renumbered = |turn| {
            let mut hosts = vec![1, 0, 0, 1, 0, 0, 0];
            renumber(&mut hosts, &rooms(None), |_| turn);
            hosts
        };
        assert_eq!(renumbered(u32::MAX), [0, 0, 0, 0, 0, 1, 1]);
        assert_eq!(renumbered(1), [0, 1, 0, 1, 0, 0, 0]);
        assert_eq!(renumbered(2), [0, 0, 1, 1, 0, 0, 0]);
    }

    #[test]
    fn earlier_programs_and_limits_count() {
        assert_eq!(
            place(&rooms(None), Some(1), |_| u32::MAX, &mut [2, 0]).unwrap(),
            [1]
        );
        assert_eq!(
            place(&rooms(Some(2)), Some(4), |_| u32::MAX, &mut [0, 0]).unwrap(),
            [0, 0, 1, 1]
        );
        assert!(place(&rooms(Some(2)), Some(5), |_| u32::MAX, &mut [0, 0]).is_err());
    }
}
