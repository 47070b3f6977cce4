//! Finds out whether a host is oversubscribed when another launcher has bound its ranks.
//! Each rank calls [`publish`] before the first fence, and [`is_oversubscribed`] after it.
//!
//! A rank's own mask does not tell: the others may share it, as on one socket, or have their own.

use crate::server::{Place, Server};
use crate::{CpuMask, Result};

/// After this many masks without a common processor, each rank is taken to have its own. Reading
/// them all would cost a host the square of its ranks in requests.
const SAMPLE: u32 = 16;

/// A bit for each processor.
#[derive(Default)]
struct Mask(Vec<u8>);

impl Mask {
    fn own() -> Option<Self> {
        let mut bytes = Vec::new();
        for cpu in CpuMask::own().ok()?.cpus() {
            bytes.resize(cpu / 8 + 1, 0);
            bytes[cpu / 8] |= 1 << (cpu % 8);
        }
        Some(Self(bytes))
    }

    fn count(&self) -> u32 {
        self.0.iter().map(|byte| byte.count_ones()).sum()
    }

    fn add(&mut self, other: &[u8]) {
        self.0.resize(self.0.len().max(other.len()), 0);
        (self.0.iter_mut().zip(other)).for_each(|(own, other)| *own |= other);
    }
}

fn key(rank: u32) -> String {
    format!("trunkline-cpus-{rank}")
}

pub(crate) fn publish(server: &mut dyn Server, rank: u32) -> Result<()> {
    server.put_bytes(&key(rank), &Mask::own().unwrap_or_default().0)
}

/// Counts the processors in `own` and in the masks of `ranks`, until there is one for each rank.
fn count_union(
    mut own: Mask,
    ranks: &[u32],
    online: u32,
    mut mask_of: impl FnMut(u32) -> Result<Vec<u8>>,
) -> Result<u32> {
    let width = own.count();
    // Ranks are bound in blocks or in turn, so the last ones are the likeliest to add something.
    for (read, &rank) in (0..).zip(ranks.iter().rev()) {
        if own.count() as usize >= ranks.len() {
            break;
        }
        if read == SAMPLE && own.count() >= width * SAMPLE {
            return Ok(online);
        }
        own.add(&mask_of(rank)?);
    }
    Ok(own.count())
}

/// Whether the host's ranks outnumber their processors. `server` is `None` under our own launcher.
pub fn is_oversubscribed(place: &Place, server: Option<&mut Box<dyn Server>>) -> Result<bool> {
    let Some(own) = Mask::own().filter(|own| own.count() < place.local_size) else {
        return Ok(false);
    };
    let Some(server) = server else {
        return Ok(true);
    };
    // SAFETY: the call takes a plain integer.
    let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as u32 };
    let processors = match server.local_ranks(place.rank, place.size) {
        Some(ranks) if ranks.len() == place.local_size as usize => {
            count_union(own, &ranks, online, |rank| {
                server.get_bytes(rank, &key(rank))
            })?
        }
        // A launcher that binds ranks spreads them over the host.
        _ => online,
    };
    Ok(processors < place.local_size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_bound_to_sockets_have_the_processors_of_all_sockets() {
        let socket = |rank: u32| [vec![0xff], vec![0, 0xff]][rank as usize % 2].clone();
        let count = |ranks: Vec<u32>| count_union(Mask(socket(0)), &ranks, 64, |it| Ok(socket(it)));
        assert_eq!(count((0..12).collect()).unwrap(), 16);
        assert_eq!(count((0..20).collect()).unwrap(), 16);
        assert_eq!(count((0..24).step_by(2).collect()).unwrap(), 8);
    }

    #[test]
    fn few_masks_are_read_when_each_rank_has_a_core() {
        let core = |rank: u32| (1u128 << rank).to_le_bytes().to_vec();
        let (ranks, mut read): (Vec<u32>, _) = ((0..128).collect(), 0);
        let count = count_union(Mask(core(0)), &ranks, 128, |rank| {
            read += 1;
            Ok(core(rank))
        });
        assert_eq!((count.unwrap(), read), (128, SAMPLE));
    }
}
