//! Gives advice on ranks that exchange much and were placed on different hosts.
//!
//! It tries other ways to fill the same hosts, each given as an order of the ranks.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::times::{Finding, Times};
use crate::profile::{Kind, Site};
use crate::units::percent;
use crate::{Pair, Report};

/// A message costs about as much as this many bytes.
const MESSAGE_BYTES: f64 = 4096.0;
/// The part of the traffic between hosts that another placement must keep within them.
const LEAST_GAIN: f64 = 0.4;
/// The share of the run that this must save.
const LEAST_SAVING: f64 = 0.05;
/// A rank file is advised only if it leaves this part of what a simple policy would.
const RANK_FILE_GAIN: f64 = 0.75;

fn weight(pair: &Pair) -> f64 {
    pair.bytes as f64 + MESSAGE_BYTES * pair.messages as f64
}

impl Report {
    pub(super) fn parted_neighbours(&self, times: &Times) -> Option<Finding> {
        let ranks = self.ranks.iter().take_while(|rank| rank.world == 0);
        let mut numbers = HashMap::new();
        let hosts = Vec::from_iter(ranks.map(|rank| {
            let next = numbers.len();
            *numbers.entry(&rank.host).or_insert(next)
        }));
        if numbers.len() < 2 || !is_mostly_between_neighbours(&times.profile.sites) {
            return None;
        }
        let mut sizes = vec![0; numbers.len()];
        hosts.iter().for_each(|&host| sizes[host] += 1);
        sizes.sort_by_key(|&size| Reverse(size));
        let is_within = |pair: &&Pair| (pair.from.max(pair.to) as usize) < hosts.len();
        let pairs = self.pairs.iter().filter(is_within);
        let is_parted =
            |hosts: &[usize], it: &Pair| hosts[it.from as usize] != hosts[it.to as usize];
        let crossing = |hosts: &[usize]| -> f64 {
            pairs
                .clone()
                .filter(|it| is_parted(hosts, it))
                .map(weight)
                .sum()
        };

        let in_order = Vec::from_iter(0..hosts.len());
        let mut in_turn = in_order.clone();
        in_turn.sort_by_key(|rank| rank % sizes.len());
        let in_groups = by_heaviest_pairs(pairs.clone().collect(), hosts.len(), sizes[0]);
        let candidates = [
            (
                in_order,
                1.0,
                "Fill each host with consecutive ranks, with mpirun --map-by slot or srun --distribution=block",
            ),
            (
                in_turn,
                1.0,
                "Give the hosts a rank each in turn, with mpirun --map-by node or srun --distribution=cyclic",
            ),
            (
                in_groups,
                RANK_FILE_GAIN,
                "Put the heaviest pairs of the report on one host each, with mpirun --rankfile or by numbering the ranks differently",
            ),
        ];
        let candidates = candidates.map(|(order, handicap, remedy)| {
            let better = fill(&order, &sizes);
            (crossing(&better), handicap, better, remedy)
        });
        let (then, _, better, remedy) =
            (candidates.into_iter()).min_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)))?;
        let (now, all) = (crossing(&hosts), pairs.clone().map(weight).sum());
        let gain = percent(now - then, now) / 100.0;
        let saving = gain * times.communication;
        if gain < LEAST_GAIN || !times.matters(saving, LEAST_SAVING) {
            return None;
        }
        let mended = (pairs.clone()).filter(|it| is_parted(&hosts, it) && !is_parted(&better, it));
        let example = mended.max_by(|one, other| weight(one).total_cmp(&weight(other)))?;
        let [from, to] = [example.from, example.to].map(|at| &self.ranks[at as usize]);
        let text = format!(
            "Neighbours are placed on different hosts, such as rank {} on {} and rank {} on {}: \
             {:.0}% of the traffic crosses between hosts, where {:.0}% would do. That could save up \
             to {}. {remedy}.",
            from.rank,
            from.host,
            to.rank,
            to.host,
            percent(now, all),
            percent(then, all),
            times.describe(saving),
        );
        Some(Finding { cost: saving, text })
    }
}

/// Collectives choose their partners by host, so their pairs would move with the ranks.
fn is_mostly_between_neighbours(sites: &[Site]) -> bool {
    let lead = |site: &Site| {
        let moving = site.totals.seconds - site.totals.late_seconds;
        match site.kind {
            Kind::PointToPoint | Kind::OneSided => moving,
            Kind::Collective if site.call.contains("eighbor_") => moving,
            Kind::Collective | Kind::File => -moving,
            Kind::Other => 0.0,
        }
    };
    sites.iter().map(lead).sum::<f64>() > 0.0
}

/// Each rank's host, if hosts of these `sizes` are filled in this `order`.
fn fill(order: &[usize], sizes: &[usize]) -> Vec<usize> {
    let slots =
        (sizes.iter().enumerate()).flat_map(|(host, &size)| std::iter::repeat_n(host, size));
    let mut hosts = vec![0; order.len()];
    (order.iter().zip(slots)).for_each(|(&rank, host)| hosts[rank] = host);
    hosts
}

/// Joins the groups of the heaviest pairs while they have at most `most` ranks. The largest come first.
fn by_heaviest_pairs(mut pairs: Vec<&Pair>, ranks: usize, most: usize) -> Vec<usize> {
    pairs.sort_by(|one, other| weight(other).total_cmp(&weight(one)));
    let (mut leaders, mut sizes) = (Vec::from_iter(0..ranks), vec![1; ranks]);
    let leader_of = |leaders: &[usize], mut rank: usize| {
        while leaders[rank] != rank {
            rank = leaders[rank];
        }
        rank
    };
    for pair in pairs {
        let mut groups = [pair.from, pair.to].map(|rank| leader_of(&leaders, rank as usize));
        groups.sort_by_key(|&leader| sizes[leader]);
        let [small, large] = groups;
        if small != large && sizes[small] + sizes[large] <= most {
            leaders[small] = large;
            sizes[large] += sizes[small];
        }
    }
    let mut order = Vec::from_iter(0..ranks);
    order.sort_by_cached_key(|&rank| {
        let leader = leader_of(&leaders, rank);
        (Reverse(sizes[leader]), leader)
    });
    order
}
