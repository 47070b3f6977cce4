//! Picks the two-level algorithm for a call, or leaves it to one level where the model says so.

use super::levels::Levels;
use crate::Collective::*;
use crate::blocks::everybody;
use crate::model::STAGING_LIMIT;
use crate::{Blocks, Collective, Reduction, Result, Root};

impl Levels<'_> {
    pub async fn run(&self, collective: &Collective) -> Result {
        let outcome = self.dispatch(collective).await;
        self.leave_regions().await;
        outcome
    }

    async fn dispatch(&self, collective: &Collective) -> Result {
        let rooted = |root: &Root| self.rooted(root.or(self.all.rank));
        let short_len = |own: &Option<_>, all, root: &Root| {
            let len = self
                .all
                .block_len(own.as_ref(), all, root.or(self.all.rank))?;
            (len <= self.model.relay_limit() && len * self.all.size <= STAGING_LIMIT).then_some(len)
        };
        match collective {
            Barrier => return self.barrier().await,
            Bcast(data, root) => return self.bcast(data, rooted(root)).await,
            Gather(_, Blocks::Listed(_), root) | Scatter(Blocks::Listed(_), _, root) => {
                if self.bundles_for_root() {
                    return self.bundled(collective, rooted(root), 1).await;
                }
            }
            Gather(own, all, root) => {
                if let Some(len) = short_len(own, all, root) {
                    return self.gather(own.as_ref(), all, rooted(root), len).await;
                }
            }
            Scatter(all, own, root) => {
                if let Some(len) = short_len(own, all, root) {
                    return self.scatter(all, own.as_ref(), rooted(root), len).await;
                }
            }
            Allgather(own, all) => {
                return match all.total_len(everybody(self.all.size)) {
                    total @ ..=STAGING_LIMIT => self.allgather(own.as_ref(), all, total).await,
                    _ => self.allgather_round_hosts(own.as_ref(), all).await,
                };
            }
            Alltoall(sent, all @ Blocks::Uniform { .. }) => {
                if let Some(leaders) = self.alltoall_leaders(all.len_of(0)) {
                    return self
                        .alltoall(sent.as_ref().unwrap_or(all), all, leaders)
                        .await;
                }
            }
            Alltoall(Some(sent), all) => {
                if let Some(leaders) = self.bundle_leaders(sent, all).await? {
                    return self.bundled(collective, self.rooted(0), leaders).await;
                }
            }
            _ => {
                if let Some(all) = collective.operands() {
                    return self.combine(&all.reduction(), collective).await;
                }
            }
        }
        self.flat(collective).await
    }

    async fn combine(&self, all: &Reduction<'_>, collective: &Collective) -> Result {
        let (hosts, most) = (self.placement.hosts(), self.placement.most());
        let is_scan = matches!(collective, Scan(_) | Exscan(_));
        if most == 1 || all.len() == 0 {
            return self.flat(collective).await;
        }
        if !self.placement.is_consecutive() && (is_scan || !all.reducer.is_commutative()) {
            return match all.is_dense() && self.model.centralises(hosts, most, all.len()) {
                true => self.centralised(all, collective).await,
                false => self.flat(collective).await,
            };
        }
        match collective {
            Reduce(_, root) => self.reduce(all, self.rooted(root.or(self.all.rank))).await,
            Allreduce(_) => self.allreduce(all).await,
            _ if is_scan => self.scan(all, matches!(collective, Scan(_))).await,
            _ => self.reduce_scatter(all, collective).await,
        }
    }
}
