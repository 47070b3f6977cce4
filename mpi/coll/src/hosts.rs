//! Two levels: within each host, and among the hosts' first ranks.

use std::collections::HashMap;
use std::sync::Arc;

use trunkline_datatype::Buffer;
use trunkline_framework::PmlComm;

use crate::link::{Link, Members};
use crate::shared::Board;
use crate::{Blocks, Reduction, Result};

const LEADER: usize = 0;

/// How the ranks of a communicator lie on hosts.
pub(crate) struct Hosts {
    /// The ranks of this host.
    local: Members,
    /// The first rank of every host; `place` is this host's.
    leaders: Members,
    /// Each rank's host, as an index into `leaders`.
    host_of: Vec<usize>,
    pub board: Option<Board>,
}

impl Hosts {
    /// Finds out where all ranks are, given this one's `host`.
    pub async fn survey(team: &Arc<PmlComm>, link: &Link<'_>, host: u64) -> Result<Self> {
        let mut names = vec![host; link.size];
        link.allgather(
            None,
            &Blocks::bytes(names.as_mut_ptr().cast(), size_of::<u64>()),
        )
        .await?;

        let (mut leaders, mut indices) = (Vec::new(), HashMap::new());
        let index_of = |(rank, name)| {
            *indices.entry(name).or_insert_with(|| {
                leaders.push(rank);
                leaders.len() - 1
            })
        };
        let host_of: Vec<usize> = (0..).zip(&names).map(index_of).collect();
        let leaders = Members {
            ranks: leaders,
            place: host_of[link.rank],
        };

        let ranks: Vec<u32> = (0..team.size())
            .filter(|&rank| names[rank as usize] == host)
            .collect();
        let local = Members {
            place: ranks.partition_point(|&rank| rank < team.rank()),
            ranks,
        };
        let board = Board::agree(team, &link.among(&local)).await?;
        Ok(Self {
            local,
            leaders,
            host_of,
            board,
        })
    }

    pub fn count(&self) -> usize {
        self.leaders.ranks.len()
    }

    /// The link among the leaders, if this rank is one. The others on its host must be awake by
    /// the time it waits there.
    fn upper<'a>(&'a self, link: Link<'a>) -> Option<Link<'a>> {
        self.board.iter().for_each(Board::wake_sleepers);
        (self.local.place == LEADER).then(|| link.among(&self.leaders))
    }

    pub async fn barrier(&self, link: Link<'_>) -> Result {
        self.local_barrier(link).await?;
        if let Some(leaders) = self.upper(link) {
            leaders.barrier().await?;
        }
        self.local_barrier(link).await
    }

    pub async fn bcast(&self, link: Link<'_>, data: &Buffer, root: usize) -> Result {
        let local_root = self
            .local
            .ranks
            .binary_search(&(root as u32))
            .unwrap_or(LEADER);
        if local_root != LEADER {
            self.local_bcast(link, data, local_root).await?;
        }
        if let Some(leaders) = self.upper(link) {
            leaders.bcast(data, self.host_of[root]).await?;
        }
        if local_root == LEADER {
            self.local_bcast(link, data, LEADER).await?;
        }
        Ok(())
    }

    /// For operations that commute, since a host's ranks need not be consecutive.
    pub async fn allreduce(&self, link: Link<'_>, all: &Reduction<'_>) -> Result {
        match self
            .board
            .as_ref()
            .filter(|board| board.suits_reduction(all))
        {
            Some(board) => board.reduce(all, Some(LEADER)).await?,
            None => link.among(&self.local).reduce(all, LEADER).await?,
        }
        if let Some(leaders) = self.upper(link) {
            leaders.allreduce(&all.in_place()).await?;
        }
        self.local_bcast(link, &all.buffer(all.output), LEADER)
            .await
    }

    async fn local_barrier(&self, link: Link<'_>) -> Result {
        match &self.board {
            Some(board) => board.barrier().await,
            None => link.among(&self.local).barrier().await,
        }
    }

    async fn local_bcast(&self, link: Link<'_>, data: &Buffer, root: usize) -> Result {
        match &self.board {
            Some(board) => board.bcast(data, root).await,
            None => link.among(&self.local).bcast(data, root).await,
        }
    }
}
