//! What looks wrong in a report. Each sentence says what is off, for which ranks, and the remedy.
//!
//! Missing figures and the ranks' own warnings come first. The rest is ordered by the time that it
//! is estimated to cost.

mod balance;
mod messages;
mod names;
mod placement;
mod processors;
mod times;
mod transports;

use crate::Report;
use times::Times;

/// For each kind of event: what the ranks did, and the remedy.
const EVENTS: [(&str, &str, &str); 4] = [
    (
        "death",
        "died",
        "The job went on, so the figures cover different spans of time for different ranks.",
    ),
    (
        "failover",
        "lost a link",
        "Unless the peer died, check that network's cables, switches and firewall, or leave it \
         out with btl_tcp_if_exclude or btl_openib_if_exclude.",
    ),
    (
        "damage",
        "received damaged data",
        "Check the hardware of that rail, and keep --mca pml csum until it is mended, so that such \
         data is sent again.",
    ),
    (
        "budget",
        "outgrew the budget for unexpected messages",
        "Post receives earlier, or raise pml_ob1_unexpected_budget.",
    ),
];

impl Report {
    /// Replaces `advice` with what follows from the other fields, in time linear in the pairs.
    pub fn advise(&mut self) {
        let times = Times::new(self);
        let mut findings = self.slow_transports(times.as_ref());
        match &times {
            Some(times) => {
                findings.extend(self.parted_neighbours(times));
                findings.extend(self.short_of_processors(times));
                findings.extend(self.imbalance(times));
            }
            None => findings.extend(
                self.oversubscription()
                    .into_iter()
                    .chain(self.uneven_waits()),
            ),
        }
        findings.extend(self.tiny_messages(times.as_ref()));
        findings.sort_by(|one, other| other.cost.total_cmp(&one.cost));
        self.advice = (self.without_figures().into_iter())
            .chain(self.warnings())
            .chain(findings.into_iter().map(|finding| finding.text))
            .collect();
    }

    fn without_figures(&self) -> Option<String> {
        let unmeasured = (0..self.ranks.len()).filter(|&index| !self.ranks[index].measured);
        Some(format!(
            "There are no figures for {}. A rank has none if it never calls Trunkline's MPI_Init, \
             or if its host is lost: check that the program uses this library, and how it ended.",
            self.name(unmeasured)?
        ))
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        EVENTS.iter().filter_map(|(kind, what, remedy)| {
            let events = self.events.iter().filter(|event| event.kind == *kind);
            let first = events.clone().next()?.text.trim_end_matches('.');
            let who = self.subject(events.map(|event| event.rank as usize))?;
            Some(format!(
                "{who} {what}. The first warning was \"{first}\". {remedy}"
            ))
        })
    }
}
