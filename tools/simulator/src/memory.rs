//! The address space for the ranks' stacks and for their shared regions.

use std::collections::BTreeMap;
use std::rc::Rc;

use corosensei::stack::{Stack, StackPointer};
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};

fn page_size() -> usize {
    // SAFETY: the call takes a plain integer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Addresses whose pages take memory only once they are used.
fn reserve(len: usize) -> MmapRaw {
    let mapped = MmapOptions::new().len(len).no_reserve_swap().map_anon();
    let mapped = mapped.expect("the simulator needs more address space; raise ulimit -v");
    // A kernel without huge pages refuses the advice, and needs none.
    let _ = mapped.advise(Advice::NoHugePage);
    mapped.into()
}

const STACK: usize = 1 << 20;
/// Each guard page takes two of the 65,530 mappings that a process may have. Further ranks run the
/// same code, so they need no more stack than these do.
const GUARDED_STACKS: usize = 16_384;

pub(crate) struct Stacks(MmapRaw);

pub(crate) struct RankStack(Rc<Stacks>, usize);

impl Stacks {
    pub fn new(ranks: usize) -> Self {
        let stacks = reserve(ranks * STACK);
        for rank in 0..ranks.min(GUARDED_STACKS) {
            let guard = stacks.as_mut_ptr().wrapping_add(rank * STACK);
            // SAFETY: the page lies in the mapping, which nothing uses yet.
            let status = unsafe { libc::mprotect(guard.cast(), page_size(), libc::PROT_NONE) };
            assert_eq!(status, 0);
        }
        Self(stacks)
    }

    /// Call it once for each rank.
    pub fn of(self: &Rc<Self>, rank: usize) -> RankStack {
        assert!((rank + 1) * STACK <= self.0.len());
        RankStack(self.clone(), rank * STACK)
    }
}

// SAFETY: the range is page-aligned, this rank's alone, and stays mapped. See `GUARDED_STACKS`.
unsafe impl Stack for RankStack {
    fn base(&self) -> StackPointer {
        self.limit().saturating_add(STACK)
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.0.0.as_ptr().addr() + self.1).expect("a mapping is not at 0")
    }
}

struct Region {
    len: usize,
    host: usize,
    /// The ranks that map it.
    users: Vec<usize>,
}

/// The shared regions of all hosts. A region's key is its offset, and no offset is used twice.
pub(crate) struct Regions {
    space: MmapRaw,
    used: usize,
    by_key: BTreeMap<usize, Region>,
}

impl Regions {
    pub fn new() -> Self {
        Self {
            space: reserve(1 << 40),
            used: 0,
            by_key: BTreeMap::new(),
        }
    }

    pub fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.space.as_ptr().addr()) < self.used
    }

    pub fn create(&mut self, host: usize, len: usize) -> usize {
        let (key, len) = (self.used, len.max(1).next_multiple_of(page_size()));
        self.used += len;
        assert!(
            self.used <= self.space.len(),
            "the job has made too many regions"
        );
        let users = Vec::new();
        self.by_key.insert(key, Region { len, host, users });
        key
    }

    /// The region's address, if it is on the `host` of `rank`.
    pub fn attach(&mut self, key: usize, rank: usize, host: usize) -> Option<*mut u8> {
        let region = self.by_key.get_mut(&key).filter(|it| it.host == host)?;
        region.users.push(rank);
        Some(self.space.as_mut_ptr().wrapping_add(key))
    }

    pub fn release(&mut self, key: usize, rank: usize) {
        let region = self.by_key.get_mut(&key).expect("the rank maps it");
        region.users.retain(|&user| user != rank);
        if region.users.is_empty() {
            // SAFETY: no rank maps the region any more.
            let freed = unsafe {
                (self.space).unchecked_advise_range(UncheckedAdvice::DontNeed, key, region.len)
            };
            freed.expect("the range is mapped");
            self.by_key.remove(&key);
        }
    }

    /// The bytes in use of the regions that `rank` maps, divided among those who map each.
    pub fn share_of(&self, rank: usize, host: usize) -> usize {
        let share = |(&key, region): (&usize, &Region)| {
            let mut pages = vec![0u8; region.len / page_size()];
            let start = self.space.as_mut_ptr().wrapping_add(key);
            // SAFETY: the range is mapped, and the vector has a byte for each of its pages.
            let status = unsafe { libc::mincore(start.cast(), region.len, pages.as_mut_ptr()) };
            assert_eq!(status, 0);
            pages.iter().filter(|&&page| page & 1 == 1).count() * page_size() / region.users.len()
        };
        let is_mapped = |(_, it): &(_, &Region)| it.host == host && it.users.contains(&rank);
        self.by_key.iter().filter(is_mapped).map(share).sum()
    }
}
