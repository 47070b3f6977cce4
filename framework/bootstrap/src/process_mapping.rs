//! Reads `PMI_process_mapping`, in which a launcher says which ranks share a host. Its form is
//! `(vector,(first host,hosts,ranks per host),...)`, and it repeats until every rank has a host.

/// The host of every rank of a job, in as little memory as the launcher's description takes.
#[derive(Clone, Debug)]
pub struct ProcessMapping {
    blocks: Vec<Block>,
    /// After how many ranks the blocks repeat.
    period: u64,
}

#[derive(Clone, Copy, Debug)]
struct Block {
    first_rank: u64,
    first_host: u64,
    ranks_per_host: u64,
}

impl ProcessMapping {
    /// `None` if `text` is damaged or gives no rank a host.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers: Vec<u64> = text
            .strip_prefix("(vector,")?
            .split(['(', ')', ','])
            .filter(|word| !word.is_empty())
            .map(|word| word.parse::<u32>().ok().map(u64::from))
            .collect::<Option<_>>()?;
        let (mut blocks, mut period) = (Vec::new(), 0u64);
        for block in numbers.chunks_exact(3).filter(|it| it[1] > 0 && it[2] > 0) {
            blocks.push(Block {
                first_rank: period,
                first_host: block[0],
                ranks_per_host: block[2],
            });
            period = period.checked_add(block[1] * block[2])?;
        }
        (period > 0).then_some(Self { blocks, period })
    }

    /// The host of `rank`, and how many ranks from it on are known to be there too; at least one.
    pub fn locate(&self, rank: u32) -> (u64, u32) {
        let place = u64::from(rank) % self.period;
        let block = self.blocks[self.blocks.partition_point(|it| it.first_rank <= place) - 1];
        let (offset, per_host) = (place - block.first_rank, block.ranks_per_host);
        let following = per_host - offset % per_host;
        (block.first_host + offset / per_host, following as u32)
    }

    /// Those of `size` ranks that share a host with `rank`.
    pub(crate) fn local_ranks(&self, rank: u32, size: u32) -> Vec<u32> {
        let (own, _) = self.locate(rank);
        let is_local = |&rank: &u32| self.locate(rank).0 == own;
        (0..size).filter(is_local).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::ProcessMapping;

    #[test]
    fn blocks_repeat_to_cover_all_ranks() {
        let mapping = |text| ProcessMapping::parse(text).unwrap();
        assert_eq!(mapping("(vector,(0,1,1))").local_ranks(2, 4), [0, 1, 2, 3]);
        assert_eq!(mapping("(vector,(0,2,1))").local_ranks(1, 5), [1, 3]);
        let uneven = mapping("(vector,(0,1,3),(1,2,1))");
        assert_eq!(uneven.local_ranks(0, 5), [0, 1, 2]);
        assert_eq!(
            [1, 4, 5].map(|rank| uneven.locate(rank)),
            [(0, 2), (2, 1), (0, 3)]
        );
        assert!(ProcessMapping::parse("(vector,(0,0,0))").is_none());
        assert!(ProcessMapping::parse("junk").is_none());
    }
}
