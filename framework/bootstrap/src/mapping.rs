//! `PMI_process_mapping`: `(vector,(first host,hosts,ranks per host),...)`, repeated as needed.

/// How many of `size` ranks share a host with `rank`.
pub fn local_size(mapping: &str, rank: u32, size: u32) -> Option<u32> {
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
    Some(hosts.filter(|&host| host == own).count() as u32)
}

#[cfg(test)]
mod tests {
    use super::local_size;

    #[test]
    fn blocks_repeat_to_cover_all_ranks() {
        assert_eq!(local_size("(vector,(0,1,1))", 2, 4), Some(4));
        assert_eq!(local_size("(vector,(0,2,1))", 1, 5), Some(2));
        assert_eq!(local_size("(vector,(0,1,3),(1,2,1))", 0, 5), Some(3));
        assert_eq!(local_size("(vector,(0,0,0))", 0, 5), None);
        assert_eq!(local_size("junk", 0, 5), None);
    }
}
