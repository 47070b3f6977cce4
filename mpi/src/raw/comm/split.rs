//! Sorts the members of a large group by colour and key, so that each learns only of its own part.
//!
//! The first member gathers and sorts them. It scatters a description of each one's part, which is
//! the whole part if that is one run of ranks. Any other part is passed down a tree of its members.

use bytemuck::{Pod, Zeroable};
use trunkline_framework::{RankList, Run};

use crate::raw::Result;
use crate::raw::group_comm::GroupComm;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
struct Choice {
    color: u64,
    key: i32,
    /// `NOBODY` if it has no colour.
    rank: u32,
}

const NOBODY: u32 = u32::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Assignment {
    first_run: Run,
    runs: u32,
    /// The rank that sends the runs, if there are several.
    sender: u32,
}

/// The ranks that have given this one's `color`, ordered by key and then by rank.
pub(super) async fn sort_by_color(
    members: &GroupComm,
    color: Option<u64>,
    key: i32,
) -> Result<RankList> {
    let rank = members.rank_and_size().0 as u32;
    let own = Choice {
        color: color.unwrap_or(0),
        key,
        rank: color.map_or(NOBODY, |_| rank),
    };
    let (assignments, irregular) = assign(members.gather(own).await?);
    let assignment = members.scatter(assignments).await?;

    let mut runs = vec![assignment.first_run; assignment.runs as usize];
    for part in irregular {
        match part[0].first {
            first if first == rank => runs = part,
            first => members.send(first as usize, &part).await?,
        }
    }
    if runs.len() <= 1 {
        return Ok(runs.into_iter().collect());
    }
    if assignment.sender != rank {
        (members.receive(assignment.sender as usize, &mut runs)).await?;
    }
    let part: RankList = runs.iter().copied().collect();
    let node = part.position(rank).expect("it is this rank's part");
    for child in (2 * node + 1..part.len()).take(2) {
        members.send(part.get(child) as usize, &runs).await?;
    }
    Ok(part)
}

/// Each rank's assignment, and the parts that have several runs.
fn assign(mut choices: Vec<Choice>) -> (Vec<Assignment>, Vec<Vec<Run>>) {
    let (mut assignments, mut irregular) = (vec![Assignment::zeroed(); choices.len()], Vec::new());
    choices.retain(|choice| choice.rank != NOBODY);
    choices.sort_unstable();
    for part in choices.chunk_by(|one, next| one.color == next.color) {
        let ranks: RankList = part.iter().map(|choice| choice.rank).collect();
        let runs: Vec<Run> = ranks.runs().collect();
        for (node, choice) in part.iter().enumerate() {
            assignments[choice.rank as usize] = Assignment {
                first_run: runs[0],
                runs: runs.len() as u32,
                sender: node.checked_sub(1).map_or(0, |it| part[it / 2].rank),
            };
        }
        irregular.extend((runs.len() > 1).then_some(runs));
    }
    (assignments, irregular)
}
