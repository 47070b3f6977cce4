//! Spreads waiting ranks evenly over processors that they share.
//!
//! Ranks that keep yielding look cache-hot to the kernel, which then leaves five on one core and
//! three on the other. Binding them would also hold those that compute, so they only go home.

use nix::sched::sched_getcpu;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use trunkline_bootstrap::CpuMask;

const YIELDS_PER_LOOK: u32 = 256;

/// This rank's place among those of its host, if they outnumber its processors.
static PLACE: OnceLock<usize> = OnceLock::new();
/// Threads may lose each other's counts, which only delays a look.
static YIELDS: AtomicU32 = AtomicU32::new(0);

pub(crate) fn settle_at(place: usize) {
    PLACE.get_or_init(|| place);
}

/// Yields the processor, now and then after moving to this rank's own.
pub(super) fn yield_now() {
    let yields = YIELDS.load(Relaxed).wrapping_add(1);
    YIELDS.store(yields, Relaxed);
    if let Some(&place) = PLACE
        .get()
        .filter(|_| yields.is_multiple_of(YIELDS_PER_LOOK))
    {
        // A refusal costs only speed.
        let _ = go_home(place);
    }
    std::thread::yield_now();
}

#[cold]
fn go_home(place: usize) -> std::io::Result<()> {
    let allowed = CpuMask::own()?;
    let mut processors = allowed.cpus();
    let count = processors.clone().count().max(1);
    let home = processors.nth(place % count).unwrap_or_default();
    if sched_getcpu()? != home {
        CpuMask::of([home]).apply()?;
        allowed.apply()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn going_home_leaves_the_mask_as_it_was() {
        let mask = || CpuMask::own().unwrap();
        let before = mask();
        for place in 0..4 {
            go_home(place).unwrap();
            assert_eq!(mask(), before);
        }
    }
}
