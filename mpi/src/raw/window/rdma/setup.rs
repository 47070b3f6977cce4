//! Prepares a small window, so that not even the first access to a rank needs its help.

use std::time::Duration;

use trunkline_framework::{OneSidedLink, block_on, wait_at_most};

use super::super::mapped::Mapped;
use super::super::segment::Description;
use super::exposure::Offer;
use super::memory::{CONNECT_TIME, links_to};
use super::policy::Wishes;
use crate::raw::{Collective, Comm, Result};

/// How long the further rails get once each rank is reached by one.
const FURTHER_RAILS: Duration = Duration::from_millis(100);

/// Adds the ranks' offers to their descriptions, and connects to those that are not `mapped`. Each
/// offer has an entry for every rank. Collective.
pub(in super::super) fn connect_all(
    comm: &Comm,
    wishes: Wishes,
    own: Offer,
    mapped: Option<&Mapped>,
    all: &mut [Description],
) -> Result<()> {
    let own_rank = comm.rank() as usize;
    let mut links: Vec<Vec<OneSidedLink>> = Vec::new();
    for (rank, mut offer) in comm.allgather_value(own)?.into_iter().enumerate() {
        let is_remote = rank != own_rank && mapped.is_none_or(|it| it.slot_of(rank).is_none());
        if wishes.is_enabled && is_remote && !offer.is_empty() {
            offer.place += own_rank;
            all[rank].offer = Some(Box::new(offer));
            if wishes.connects {
                let peer = comm.pml.peer(rank as u32);
                links.push(links_to(peer, &offer, wishes.uses_atomics).collect());
            }
        }
    }
    let mut further = Vec::new();
    wait_at_most(CONNECT_TIME, || {
        links.retain_mut(|links| {
            let mut is_reached = false;
            links
                .retain(|link| link.connect().inspect(|&is_up| is_reached |= is_up) == Some(false));
            if is_reached {
                further.append(links);
            }
            !links.is_empty()
        });
        links.is_empty().then_some(())
    });
    wait_at_most(FURTHER_RAILS, || {
        further.retain(|link| link.connect() == Some(false));
        further.is_empty().then_some(())
    });
    // The others may still need this rank for their connections.
    // SAFETY: a barrier has no buffers.
    Ok(block_on(unsafe {
        comm.coll.call().run(&Collective::Barrier)
    })?)
}
