//! Reads `PMI_process_mapping`, in which a PMI-1 server says which ranks share a host. Its form is
//! `(vector,(first host,hosts,ranks per host),...)`, and it repeats until every rank has a host.

/// Those of `size` ranks that share a host with `rank`.
pub fn local_ranks(mapping: &str, rank: u32, size: u32) -> Option<Vec<u32>> {
    let numbers: Vec<u64> = mapping
        .strip_prefix("(vector,")?
        .split(['(', ')', ','])
        .filter(|word| !word.is_empty())
        .map(|word| word.parse::<u32>().ok().map(u64::from))
        .collect::<Option<_>>()?;
    let blocks = numbers.chunks_exact(3).filter(|b| b[1] > 0 && b[2] > 0);
    let hosts = blocks
        .flat_map(|b| (0..b[1] * b[2]).map(move |index| b[0] + index / b[2]))
        .cycle()
        .take(size as usize);
    let own = hosts.clone().nth(rank as usize)?;
    let local = (0..size).zip(hosts).filter(|&(_, host)| host == own);
    Some(local.map(|(rank, _)| rank).collect())
}

#[cfg(test)]
mod tests {
    use super::local_ranks;

    #[test]
    fn blocks_repeat_to_cover_all_ranks() {
        let ranks = |mapping, rank, size| local_ranks(mapping, rank, size).unwrap();
        assert_eq!(ranks("(vector,(0,1,1))", 2, 4), [0, 1, 2, 3]);
        assert_eq!(ranks("(vector,(0,2,1))", 1, 5), [1, 3]);
        assert_eq!(ranks("(vector,(0,1,3),(1,2,1))", 0, 5), [0, 1, 2]);
        assert_eq!(local_ranks("(vector,(0,0,0))", 0, 5), None);
        assert_eq!(local_ranks("junk", 0, 5), None);
    }
}
