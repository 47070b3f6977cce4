//! `--explain`: merges what every rank says about its peers into a few paragraphs.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::ops::Range;

use trunkline_bootstrap::ranges;

use crate::protocol::HostId;

/// More pairs of rank sets than this under one description are only counted.
const MAX_HEADINGS: usize = 8;

type Ranks = Vec<Range<u32>>;

#[derive(Default)]
pub struct Explanation {
    /// For each description, each rank's peers.
    texts: HashMap<String, BTreeMap<u32, Ranks>>,
    ranks_done: usize,
}

impl Explanation {
    pub fn add(&mut self, rank: u32, peers: Ranks, text: String) {
        let by_rank = self.texts.entry(text).or_default();
        by_rank.entry(rank).or_default().extend(peers);
    }

    /// Returns how many ranks have said everything.
    pub fn on_rank_done(&mut self) -> usize {
        self.ranks_done += 1;
        self.ranks_done
    }

    /// The report so far, given each rank's host. It is then forgotten.
    pub fn take(&mut self, hosts: &[HostId]) -> String {
        let mut texts: Vec<_> = std::mem::take(self).texts.into_iter().collect();
        if texts.is_empty() {
            return String::new();
        }
        texts.sort_by_key(|(text, by_rank)| {
            let first = by_rank.first_key_value();
            (
                first.map(|(&rank, peers)| (rank, peers.first().map(|r| r.start))),
                text.clone(),
            )
        });
        let mut neighbours = HashMap::<HostId, Ranks>::new();
        for (rank, host) in (0..).zip(hosts) {
            let ranks = neighbours.entry(*host).or_default();
            match ranks.last_mut() {
                Some(last) if last.end == rank => last.end += 1,
                _ => ranks.push(rank..rank + 1),
            }
        }
        let mut report = String::new();
        for (text, by_rank) in texts {
            let mut groups = HashMap::<String, Ranks>::new();
            for (rank, peers) in by_rank {
                let same_host = &neighbours[&hosts[rank as usize]];
                let peers = name_peers(rank, &peers, same_host, hosts.len());
                groups.entry(peers).or_default().push(rank..rank + 1);
            }
            write_paragraph(&mut report, groups, &text);
        }
        report
    }
}

/// Names `peers` relative to `rank` where possible, so that different ranks give the same words.
fn name_peers(rank: u32, peers: &Ranks, same_host: &Ranks, size: usize) -> String {
    let union = |more: &[Range<u32>]| ranges::format(peers.iter().chain(more).cloned());
    let count = |ranks: &Ranks| ranks.iter().map(ExactSizeIterator::len).sum::<usize>();
    let itself = rank..rank + 1;
    let (exact, with_itself) = (union(&[]), union(std::slice::from_ref(&itself)));
    let everybody = ranges::format(std::iter::once(0..size as u32));
    let other = if exact == with_itself { "" } else { " other" };
    if exact == rank.to_string() {
        "self".to_owned()
    } else if with_itself == everybody {
        format!("every{other} rank")
    } else if with_itself == ranges::format(same_host.iter().cloned()) {
        format!("every{other} rank on the same host")
    } else if count(peers) + count(same_host) == size && union(same_host) == everybody {
        "every rank on another host".to_owned()
    } else {
        ranges::label(&exact)
    }
}

fn write_paragraph(report: &mut String, groups: HashMap<String, Ranks>, text: &str) {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, ranks)| ranks[0].start);
    let hidden = groups.len().saturating_sub(MAX_HEADINGS);
    for (peers, ranks) in groups.into_iter().take(MAX_HEADINGS) {
        let ranks = ranges::label(&ranges::format(ranks));
        let _ = writeln!(report, "{ranks} to {peers}:");
    }
    if hidden > 0 {
        let _ = writeln!(report, "and {hidden} more such groups:");
    }
    for line in text.lines() {
        let _ = writeln!(report, "  {line}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_ranks_take_six_lines() {
        let hosts: Vec<HostId> = (0..1000).map(|rank| rank / 10).collect();
        let mut explanation = Explanation::default();
        for rank in (0..1000).rev() {
            let (first, end) = (rank / 10 * 10, rank / 10 * 10 + 10);
            explanation.add(
                rank,
                std::iter::once(rank..rank + 1).collect(),
                "self".into(),
            );
            explanation.add(rank, vec![first..rank, rank + 1..end], "sm".into());
            explanation.add(rank, vec![0..first, end..1000], "tcp".into());
        }
        let report = explanation.take(&hosts);
        assert_eq!(report.lines().count(), 6, "{report}");
        assert!(report.contains("ranks 0-999 to self:\n  self\n"));
        assert!(report.contains("ranks 0-999 to every other rank on the same host:\n  sm\n"));
        assert!(report.contains("ranks 0-999 to every rank on another host:\n  tcp\n"));
        assert_eq!(explanation.take(&hosts), "");
    }
}
