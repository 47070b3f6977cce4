//! `--explain`: merges what every rank says about its peers into a few paragraphs.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Range;

use trunkline_bootstrap::{MAX_FULLY_EXPLAINED, ranges};

use crate::protocol::HostId;
use crate::range_set::RangeSet;

/// More pairs of rank sets than this under one description are only counted.
const MAX_HEADINGS: usize = 8;
/// Further descriptions are only counted.
const MAX_PARAGRAPHS: usize = 32;
/// Further descriptions are not even kept.
const MAX_TEXTS: usize = 4096;
/// A list of ranks is cut after this many characters.
const LONGEST_LIST: usize = 200;

type Ranks = Vec<Range<u32>>;

/// The ranks that gave one description.
struct Paragraph {
    /// Its lowest rank and that rank's first peer, by which paragraphs are sorted.
    first: (u32, Option<u32>),
    /// For each name of a set of peers, the ranks that have those.
    groups: HashMap<String, RangeSet<u32>>,
}

#[derive(Default)]
pub struct Explanation {
    paragraphs: HashMap<String, Paragraph>,
    /// The ranks with a description that was not kept.
    others: RangeSet<u32>,
    ranks_done: usize,
    is_sample: bool,
}

impl Explanation {
    /// `hosts` gives each rank's host.
    pub fn add(&mut self, rank: u32, peers: Ranks, text: String, hosts: &[HostId]) {
        if self.paragraphs.len() >= MAX_TEXTS && !self.paragraphs.contains_key(&text) {
            return self.others.add(rank);
        }
        let first = (rank, peers.first().map(|run| run.start));
        let groups = HashMap::new();
        let paragraph = (self.paragraphs.entry(text)).or_insert(Paragraph { first, groups });
        paragraph.first = paragraph.first.min(first);
        self.is_sample = hosts.len() > MAX_FULLY_EXPLAINED as usize;
        let name = match self.is_sample {
            true => name_sample(rank, &peers, hosts),
            false => name_peers(rank, &peers, hosts),
        };
        paragraph.groups.entry(name).or_default().add(rank);
    }

    /// Returns how many ranks have said everything.
    pub fn on_rank_done(&mut self) -> usize {
        self.ranks_done += 1;
        self.ranks_done
    }

    /// The report so far, which is then forgotten.
    pub fn take(&mut self) -> String {
        let Self {
            paragraphs,
            mut others,
            is_sample,
            ..
        } = std::mem::take(self);
        let mut paragraphs = Vec::from_iter(paragraphs);
        paragraphs.sort_by(|a, b| (a.1.first, &a.0).cmp(&(b.1.first, &b.0)));
        let mut report = String::new();
        for (place, (text, Paragraph { groups, .. })) in paragraphs.into_iter().enumerate() {
            if place < MAX_PARAGRAPHS {
                write_paragraph(&mut report, groups, &text);
            } else {
                (groups.values().flat_map(RangeSet::runs)).for_each(|run| others.insert(run));
            }
        }
        if !others.runs().is_empty() {
            let _ = writeln!(
                report,
                "and further choices on {}",
                others.label(LONGEST_LIST)
            );
        }
        if is_sample {
            report += "in a job of this size, each rank has looked at only a sample of its peers\n";
        }
        report
    }
}

/// Names the kind of `peers`, which stand for many others.
fn name_sample(rank: u32, peers: &Ranks, hosts: &[HostId]) -> String {
    let others = || peers.iter().cloned().flatten().filter(|&peer| peer != rank);
    let is_near = |peer: u32| hosts.get(peer as usize) == hosts.get(rank as usize);
    match (others().any(is_near), others().all(is_near)) {
        (false, true) => "self",
        (true, true) => "ranks on the same host",
        (false, false) => "ranks on other hosts",
        (true, false) => "ranks on any host",
    }
    .to_owned()
}

/// Names `peers` relative to `rank` where possible, so that different ranks give the same words.
fn name_peers(rank: u32, peers: &Ranks, hosts: &[HostId]) -> String {
    let (size, own) = (hosts.len(), hosts.get(rank as usize));
    let near = (0..).zip(hosts).filter(|&(_, host)| Some(host) == own);
    let same_host = &RangeSet::from_iter(near.map(|(rank, _)| rank..rank + 1)).runs();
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
        RangeSet::from_iter(peers.iter().cloned()).label(LONGEST_LIST)
    }
}

fn write_paragraph(report: &mut String, groups: HashMap<String, RangeSet<u32>>, text: &str) {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(_, ranks)| ranks.runs()[0].start);
    let hidden = groups.len().saturating_sub(MAX_HEADINGS);
    for (peers, ranks) in groups.into_iter().take(MAX_HEADINGS) {
        let ranks = ranks.label(LONGEST_LIST);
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
                &hosts,
            );
            explanation.add(rank, vec![first..rank, rank + 1..end], "sm".into(), &hosts);
            explanation.add(rank, vec![0..first, end..1000], "tcp".into(), &hosts);
        }
        let report = explanation.take();
        assert_eq!(report.lines().count(), 6, "{report}");
        assert!(report.contains("ranks 0-999 to self:\n  self\n"));
        assert!(report.contains("ranks 0-999 to every other rank on the same host:\n  sm\n"));
        assert!(report.contains("ranks 0-999 to every rank on another host:\n  tcp\n"));
        assert_eq!(explanation.take(), "");
    }
}
