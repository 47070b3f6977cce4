//! The `han` component, which runs collectives on two levels if the ranks are on several hosts.
//!
//! The lower level is a host. It uses messages at first, and modules of `xhc` once the communicator
//! has shown that it lasts. The upper level uses messages among the *leaders*, which are the first
//! rank of each host, or the first few. The cost model chooses their number and their algorithm.

mod alltoall;
mod bundles;
mod copy;
mod dispatch;
mod levels;
mod reduce;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use trunkline_framework::{Placement, PmlComm};

use self::levels::{Descent, Levels, Regions};
use crate::base::CollComm;
use crate::component::{Answer, Component, Query, Refusal, require};
use crate::model::{Figures, Model, figures_of};
use crate::sm::{Sm, Xhc};
use crate::state::{overrides, tuning};
use crate::tuning::Overrides;
use crate::turns::{Turn, Turns};
use crate::{Blocks, Collective, Result};

/// The model of calls on which no parameter may bear, since the ranks have yet to compare theirs.
const FIXED: Model = Model::new(Model::REMOTE, Model::LOCAL, 6, Overrides::NONE);

pub(crate) struct Han {
    pml: Arc<PmlComm>,
    placement: Arc<Placement>,
    model: Model,
    fan_in: usize,
    overlaps: bool,
    /// How many more short calls use messages within the host. Only the call whose turn it is uses it.
    calls_until_regions: AtomicUsize,
    regions: OnceLock<Option<Regions>>,
}

/// Replaces each value by the least that any rank has, whatever their parameters are. It sends few
/// messages between hosts if the launcher has said where ranks run. They must belong to one job.
pub async fn minimum_by_messages(pml: &PmlComm, tag: i32, values: &mut [i64]) -> Result {
    let comm = CollComm::new(pml, tag);
    match pml.placement() {
        Some(placement) => {
            Levels::new((comm, tag), placement, &FIXED, None, None)
                .minimum(values)
                .await
        }
        None => comm.minimum(values).await,
    }
}

/// Like [`minimum_by_messages`], for a barrier, or for a gather, scatter or allgather of short uniform
/// blocks. It serves groups that have no communicator yet.
///
/// # Safety
/// See the [crate's contract](crate#safety).
pub async unsafe fn run_by_messages(pml: &PmlComm, tag: i32, collective: &Collective) -> Result {
    let comm = CollComm::new(pml, tag).modelled(&FIXED);
    match pml.placement() {
        Some(placement) => {
            Box::pin(Levels::new((comm, tag), placement, &FIXED, None, None).run(collective)).await
        }
        None => Box::pin(crate::base::run(&comm, collective)).await,
    }
}

/// The figures of the route to the next rank of `comm`, which this one is about to use anyway.
fn figures_to_next(comm: Option<CollComm>) -> Figures {
    let next = comm
        .filter(|comm| comm.size > 1)
        .map(|comm| comm.peer(comm.after(1)));
    let route = next.and_then(|peer| peer.route().ok());
    route.as_ref().and_then(figures_of).unwrap_or([i64::MAX; 3])
}

impl Component for Han {
    const NAME: &str = "han";
    const PRIORITY: i64 = 35;

    async fn query(query: &Query<'_>) -> Answer<Self> {
        let reason = "the ranks are on one host, or belong to several jobs";
        let host = query.host.ok_or(Refusal::Declined(reason))?;
        let (pml, tag) = (query.local, query.tag);
        let comm = CollComm::new(pml, tag);
        require(comm.size > 2, "there are only two ranks")?;
        let placement = match pml.placement() {
            Some(placement) => placement,
            None => {
                let mut hosts = vec![host; comm.size];
                let blocks = Blocks::bytes(hosts.as_mut_ptr().cast(), size_of::<u64>());
                comm.allgather(None, &blocks).await?;
                pml.placement_on(&hosts)
            }
        };
        require(placement.hosts() > 1, reason)?;

        let is_first = placement.own().1 == 0;
        let levels = [comm.across(placement, 0, None), comm.on_host(placement)];
        let mut figures = levels.map(|level| figures_to_next(is_first.then_some(level)));
        let levels = Levels::new((comm, tag), placement, &FIXED, None, None);
        levels.minimum(figures.as_flattened_mut()).await?;
        let or = |figures: Figures, unknown| {
            if figures[0] == i64::MAX {
                unknown
            } else {
                figures
            }
        };
        let (remote, local) = (or(figures[0], Model::REMOTE), or(figures[1], Model::LOCAL));

        let shares_memory = (query.is_selected)(Sm::NAME) && levels.host.size > 1;
        Ok(Self {
            pml: pml.clone(),
            placement: placement.clone(),
            model: Model::new(remote, local, tuning().han_sends_per_latency, overrides()),
            fan_in: if (query.is_selected)(Xhc::NAME) {
                query.fan_in
            } else {
                usize::MAX
            },
            overlaps: query.overlaps,
            calls_until_regions: query.calls_before_region.into(),
            regions: if shares_memory {
                OnceLock::new()
            } else {
                None.into()
            },
        })
    }

    async fn run(
        &self,
        tag: i32,
        collective: &Collective,
        turn: &mut Option<Turn<'_>>,
    ) -> Option<Result> {
        // The box keeps the futures of all other calls small.
        Some(Box::pin(self.serve(tag, collective, turn.take())).await)
    }
}

impl Han {
    async fn serve(&self, tag: i32, collective: &Collective, turn: Option<Turn<'_>>) -> Result {
        if self.regions.get().is_none() && self.is_region_due(collective) {
            let regions = match Box::pin(self.create_regions(tag)).await {
                Err(Refusal::Failed(fault)) => return Err(fault),
                answer => answer.ok(),
            };
            self.regions.get_or_init(|| regions);
        }
        let (comm, regions) = (
            CollComm::new(&self.pml, tag),
            self.regions.get().and_then(Option::as_ref),
        );
        Levels::new((comm, tag), &self.placement, &self.model, regions, turn)
            .run(collective)
            .await
    }

    /// Counts a call. A long one saves as much in shared memory as many short ones do.
    fn is_region_due(&self, collective: &Collective) -> bool {
        const BYTES_PER_CALL: usize = 4096;
        let calls = 1 + collective.len_known_to_all(self.pml.size() as usize) / BYTES_PER_CALL;
        let left = self.calls_until_regions.load(Relaxed).checked_sub(calls);
        left.map(|left| self.calls_until_regions.store(left, Relaxed))
            .is_none()
    }

    async fn create_regions(&self, tag: i32) -> Answer<Regions> {
        let create = || Xhc::create((&self.pml, tag), Some(&self.placement), self.fan_in);
        let (ascent, mut descent) = (create().await?, None);
        if self.overlaps {
            let (module, turns) = (create().await?, Turns::starting_at(0));
            descent = Some(Descent { module, turns });
        }
        Ok(Regions { ascent, descent })
    }
}
