//! Writes `PMI_process_mapping`, which tells ranks who shares a host. Its form is
//! `(vector,(first host,hosts,ranks per host),...)`, and it repeats until every rank has a host.

use std::collections::HashMap;

use crate::protocol::HostId;

/// Every host is sent the mapping and every rank keeps it, so a longer one is left out.
const LONGEST: usize = 64 << 10;

/// The shortest mapping for ranks on `hosts`, unless the placement is too irregular for one.
pub fn process_mapping(hosts: &[HostId]) -> Option<String> {
    let forms = [hosts, &hosts[..period(hosts)]].map(blocks);
    let blocks = forms.into_iter().min_by_key(Vec::len)?;
    let block = |[first, hosts, ranks]: [usize; 3]| format!(",({first},{hosts},{ranks})");
    let text = format!(
        "(vector{})",
        String::from_iter(blocks.into_iter().map(block))
    );
    (text.len() <= LONGEST).then_some(text)
}

/// Hosts are numbered in the order of their first ranks.
fn blocks(hosts: &[HostId]) -> Vec<[usize; 3]> {
    let (mut numbers, mut blocks) = (HashMap::new(), Vec::<[usize; 3]>::new());
    for run in hosts.chunk_by(|a, b| a == b) {
        let next = numbers.len();
        let number = *numbers.entry(run[0]).or_insert(next);
        match blocks.last_mut() {
            Some([first, hosts, ranks]) if *first + *hosts == number && *ranks == run.len() => {
                *hosts += 1
            }
            _ => blocks.push([number, 1, run.len()]),
        }
    }
    blocks
}

/// The length of the shortest start of `hosts` that, repeated and cut off, gives all of it.
fn period(hosts: &[HostId]) -> usize {
    // Knuth, Morris and Pratt's table: the longest proper start of each prefix that also ends it.
    let mut borders = vec![0; hosts.len()];
    let mut border = 0;
    for (at, host) in hosts.iter().enumerate().skip(1) {
        while border > 0 && hosts[border] != *host {
            border = borders[border - 1];
        }
        border += usize::from(hosts[border] == *host);
        borders[at] = border;
    }
    hosts.len() - border
}

#[cfg(test)]
mod tests {
    use trunkline_bootstrap::ProcessMapping;

    use super::*;

    #[test]
    fn regular_placements_take_a_block_or_two() {
        let of = |host: fn(u32) -> u32| process_mapping(&Vec::from_iter((0..100_000).map(host)));
        assert_eq!(of(|_| 7).unwrap(), "(vector,(0,1,100000))");
        assert_eq!(
            of(|rank| 400 - rank / 256).unwrap(),
            "(vector,(0,390,256),(390,1,160))"
        );
        assert_eq!(of(|rank| rank % 391).unwrap(), "(vector,(0,391,1))");
        assert_eq!(of(|rank| rank / 8 % 391).unwrap(), "(vector,(0,391,8))");
        assert_eq!(
            of(|rank| fastrand::Rng::with_seed(rank.into()).u32(..391)),
            None
        );
    }

    #[test]
    fn ranks_read_back_any_placement() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let pattern = Vec::from_iter((0..random.usize(1..9)).map(|_| random.u32(..4)));
            let mut hosts = Vec::from_iter(pattern.into_iter().cycle().take(random.usize(1..30)));
            hosts.extend((0..random.usize(..2)).map(|_| random.u32(..4)));
            let mapping = ProcessMapping::parse(&process_mapping(&hosts).unwrap()).unwrap();
            let read = |rank: usize| mapping.locate(rank as u32).0;
            for (one, other) in (0..hosts.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
                let share = hosts[one] == hosts[other];
                assert_eq!(read(one) == read(other), share, "{hosts:?}");
            }
        }
    }
}
