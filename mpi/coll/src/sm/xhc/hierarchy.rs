//! The ranks of a host in nested groups, as one of them sees them.

use std::ops::Range;

use super::super::region::Locality;
use crate::tree::Tree;

/// The ranks stand in an order in which each group is a range of positions.
pub(super) struct Hierarchy {
    /// The rank at each position.
    order: Vec<u32>,
    positions: Vec<u32>,
    /// The groups that hold this rank, from the smallest to the one that holds all.
    pub levels: Vec<Group>,
}

/// A group, whose *members* are smaller groups or single ranks.
pub(super) struct Group {
    /// The first position of each member, and the end of the last.
    bounds: Vec<usize>,
    /// The member that holds this rank.
    pub own: usize,
}

impl Group {
    fn new(bounds: Vec<usize>, position: usize) -> Self {
        let own = bounds.partition_point(|&start| start <= position) - 1;
        Self { bounds, own }
    }

    pub fn members(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn member(&self, index: usize) -> Range<usize> {
        self.bounds[index]..self.bounds[index + 1]
    }

    pub fn others(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        let others = (0..self.members()).filter(|&index| index != self.own);
        others.map(|index| self.member(index))
    }

    pub fn positions(&self) -> Range<usize> {
        self.bounds[0]..self.bounds[self.members()]
    }
}

/// A rank's part in one operation.
#[derive(Clone, Copy)]
pub(super) struct Role<'a> {
    /// The groups that it leads, from the smallest.
    pub led: &'a [Group],
    /// The group in which another rank leads. The root has none.
    pub joined: Option<&'a Group>,
    /// Whether it leads a member of the largest group.
    pub is_at_top: bool,
}

impl Hierarchy {
    fn new(order: Vec<u32>, mut downwards: Vec<Group>) -> Self {
        let mut positions = vec![0; order.len()];
        (0..)
            .zip(&order)
            .for_each(|(position, &rank)| positions[rank as usize] = position);
        downwards.retain(|group| group.members() > 1);
        downwards.reverse();
        Self {
            order,
            positions,
            levels: downwards,
        }
    }

    /// Groups ranks by socket, then by NUMA node and by cache. No group has more than `fan_in` members.
    pub fn by_locality(localities: &[Locality], rank: usize, fan_in: usize) -> Self {
        let mut order: Vec<u32> = (0..localities.len() as u32).collect();
        order.sort_by_key(|&rank| localities[rank as usize]);
        let position = order.iter().position(|&it| it as usize == rank);
        let position = position.expect("every rank is listed");
        let (mut within, mut levels) = (0..order.len(), Vec::<Group>::new());
        // Past the last kind of hardware, each rank is apart from the next.
        let bounds_of = |kind: usize, within: &Range<usize>| -> Vec<usize> {
            let instance = |position: usize| localities[order[position] as usize].get(..=kind);
            let is_bound = |&it: &usize| {
                it == within.start || instance(it).is_none() || instance(it) != instance(it - 1)
            };
            within
                .clone()
                .filter(is_bound)
                .chain([within.end])
                .collect()
        };
        const KINDS: usize = size_of::<Locality>() / size_of::<u64>();
        for kind in 0..=KINDS {
            // A level costs a handoff each way, which is more than a few further members do.
            if kind < KINDS && bounds_of(kind + 1, &within).len() - 1 <= fan_in / 2 {
                continue;
            }
            let mut bounds = bounds_of(kind, &within);
            while bounds.len() - 1 > fan_in {
                let (parts, members) = (
                    bounds.len() - 1,
                    (bounds.len() - 1).div_ceil(fan_in).min(fan_in),
                );
                let first_part = |member: usize| member * parts / members;
                let group = Group::new(
                    (0..=members).map(|it| bounds[first_part(it)]).collect(),
                    position,
                );
                bounds = bounds[first_part(group.own)..=first_part(group.own + 1)].to_vec();
                levels.push(group);
            }
            let group = Group::new(bounds, position);
            within = group.member(group.own);
            levels.push(group);
        }
        Self::new(order, levels)
    }

    /// Groups ranks as the subtrees of the [`Tree`], so that a reduction along it has that tree's bits.
    /// Every rank has the same number of levels.
    pub fn by_rank(size: usize, rank: usize, fan_in: usize) -> Self {
        let (tree, mut levels) = (Tree::new(size), Vec::new());
        let mut leaves = 0..tree.width;
        // A leaf may stand for two ranks.
        let radix: usize = 1 << (fan_in / 2).max(2).ilog2();
        while size > fan_in && leaves.len() > radix {
            let each = radix.pow((leaves.len() - 1).ilog(radix));
            let firsts = (leaves.start..=leaves.end).step_by(each);
            let group = Group::new(firsts.map(|leaf| tree.rank(leaf)).collect(), rank);
            leaves = leaves.start + group.own * each..leaves.start + (group.own + 1) * each;
            levels.push(group);
        }
        let ranks = tree.rank(leaves.start)..=tree.rank(leaves.end);
        levels.push(Group::new(ranks.collect(), rank));
        Self::new((0..size as u32).collect(), levels)
    }

    /// The rank that leads the ranks at `positions`: the `root` if it is among them, or else the first.
    pub fn leader(&self, positions: Range<usize>, root: Option<usize>) -> usize {
        let is_inside = |&root: &usize| positions.contains(&(self.positions[root] as usize));
        root.filter(is_inside)
            .unwrap_or(self.order[positions.start] as usize)
    }

    /// The part of `rank` in the smallest so many `levels`. Without a `root`, the largest of those groups
    /// has no leader, and the leaders of its members all join it.
    pub fn role_within(&self, levels: usize, rank: usize, root: Option<usize>) -> Role<'_> {
        let led = &self.levels[..levels - usize::from(root.is_none())];
        let is_led = |group: &&Group| self.leader(group.positions(), root) == rank;
        let count = led.iter().take_while(is_led).count();
        Role {
            led: &led[..count],
            joined: self.levels[..levels].get(count),
            is_at_top: count + 1 >= levels,
        }
    }

    pub fn role(&self, rank: usize, root: Option<usize>) -> Role<'_> {
        self.role_within(self.levels.len(), rank, root)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(hierarchy: &Hierarchy) -> Vec<usize> {
        hierarchy.levels.iter().map(Group::members).collect()
    }

    #[test]
    fn groups_follow_the_hardware_however_ranks_are_bound() {
        for core_of in [|rank: u64| rank, |rank| rank % 2 * 128 + rank / 2] {
            let locality = |rank| [128, 32, 8].map(|cores| core_of(rank) / cores);
            let localities: Vec<_> = (0..256).map(locality).collect();
            let hierarchy = Hierarchy::by_locality(&localities, 77, 16);
            assert_eq!(shape(&hierarchy), [8, 4, 8]);
            assert_eq!(
                shape(&Hierarchy::by_locality(&localities, 77, 8)),
                [8, 4, 4, 2]
            );
            let leader = hierarchy.leader(hierarchy.levels[0].positions(), None);
            assert_eq!(localities[leader], localities[77]);
        }
    }

    #[test]
    fn large_groups_are_divided() {
        assert_eq!(
            shape(&Hierarchy::by_locality(&[[0; 3]; 300], 299, 16)),
            [10, 2, 16]
        );
        assert_eq!(shape(&Hierarchy::by_rank(256, 0, 16)), [8, 8, 4]);
        assert_eq!(shape(&Hierarchy::by_rank(192, 0, 16)), [16, 8, 2]);
        assert_eq!(shape(&Hierarchy::by_rank(13, 0, 16)), [13]);
    }
}
