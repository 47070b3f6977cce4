//! Gives advice on traffic that took sockets where a faster transport could have carried it.

use std::collections::{BTreeMap, HashMap};

use super::times::{Finding, Times};
use crate::{Report, Route};

/// Reasons can differ from rank to rank; only this many get a sentence, the commonest first.
const MOST_REASONS: usize = 3;

/// The loader's reason for a component that was not selected.
const LEFT_OUT: &str = "the parameter btl leaves it out";

/// Reasons for going without openib that are normal where there is no such fabric.
const NO_FABRIC: [&str; 4] = [
    LEFT_OUT,
    "there is no RDMA device",
    "libibverbs cannot be loaded",
    "is neither InfiniBand nor RoCE",
];

/// The part of the time in sockets that a faster transport is taken to save.
const GAIN: f64 = 0.9;

/// Why a route does not use a transport.
#[derive(Clone, Copy)]
enum Unused<'a> {
    Rejected(&'a str),
    Outranked,
    NotInstalled,
}

impl Report {
    pub(super) fn slow_transports(&self, times: Option<&Times>) -> Vec<Finding> {
        let has_fabric = times.is_some_and(|times| times.profile.infiniband_hosts.len() > 1);
        let mut advice = self.explain(true, "sm", &instead_of_sm);
        let between_hosts = |used: &str, why: Unused| instead_of_openib(used, why, has_fabric);
        advice.extend(self.explain(false, "openib", &between_hosts));
        let cost = times.map_or(0.0, |times| GAIN * times.communication);
        (advice.into_iter().map(|text| Finding { cost, text })).collect()
    }

    /// For each route, the ranks that sent over it within their host, or else to other hosts.
    fn senders_by_route(&self, within_host: bool) -> Vec<Vec<usize>> {
        let mut first_ranks = HashMap::new();
        let hosts: Vec<usize> = (self.ranks.iter().enumerate())
            .map(|(index, rank)| *first_ranks.entry(&rank.host).or_insert(index))
            .collect();
        let mut by_route = vec![Vec::new(); self.routes.len()];
        for pair in self.pairs.iter().filter(|pair| pair.from != pair.to) {
            let from = pair.from as usize;
            if (hosts.get(from) == hosts.get(pair.to as usize)) == within_host
                && let Some(senders) = pair.route.and_then(|at| by_route.get_mut(at as usize))
                && senders.last() != Some(&from)
            {
                senders.push(from);
            }
        }
        by_route
    }

    /// One sentence for each reason why routes over sockets do not use the `better` transport.
    fn explain(
        &self,
        within_host: bool,
        better: &str,
        predicate: &dyn Fn(&str, Unused) -> Option<String>,
    ) -> Vec<String> {
        let mut groups = BTreeMap::<String, Vec<usize>>::new();
        let routes = self.routes.iter().zip(self.senders_by_route(within_host));
        for (route, senders) in routes.filter(|(_, senders)| !senders.is_empty()) {
            let Some(used) = route.chosen.first().map(|rail| rail.transport.as_str()) else {
                continue;
            };
            if matches!(used, "tcp" | "sctp")
                && let Some(text) = predicate(used, why_not(route, better))
            {
                groups.entry(text).or_default().extend(senders);
            }
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, senders)| std::cmp::Reverse(senders.len()));
        let others = groups.split_off(groups.len().min(MOST_REASONS));
        groups.push((
            format!("went without {better} for other reasons, which their routes give."),
            others.into_iter().flat_map(|(_, ranks)| ranks).collect(),
        ));
        (groups.into_iter())
            .filter_map(|(text, senders)| Some(format!("{} {text}", self.subject(senders)?)))
            .collect()
    }
}

fn why_not<'a>(route: &'a Route, transport: &str) -> Unused<'a> {
    let mut rejections = route.rejected.iter();
    if route.standby.iter().any(|rail| rail.transport == transport) {
        Unused::Outranked
    } else if let Some(it) = rejections.find(|it| it.name.split(':').next() == Some(transport)) {
        Unused::Rejected(&it.reason)
    } else {
        Unused::NotInstalled
    }
}

fn instead_of_sm(used: &str, why: Unused) -> Option<String> {
    let cause = match why {
        Unused::Rejected(LEFT_OUT) => {
            "The parameter btl leaves sm out: allow sm there, or leave btl unset.".to_owned()
        }
        Unused::Rejected(reason) => format!(
            "The reason for rejecting sm was \"{reason}\". Mend that, so that all ranks of a host \
             load sm and run as one user, in one container."
        ),
        Unused::Outranked => outranked("sm", used),
        Unused::NotInstalled => {
            "No sm plugin was found: check the installation with trunkline-info.".to_owned()
        }
    };
    Some(format!(
        "sent to ranks of the same host over {used}, which is much slower than shared memory. \
         {cause}"
    ))
}

/// `has_fabric` says whether the hosts are known to have InfiniBand.
fn instead_of_openib(used: &str, why: Unused, has_fabric: bool) -> Option<String> {
    let is_normal = |reason: &str| !has_fabric && NO_FABRIC.iter().any(|it| reason.contains(it));
    let cause = match why {
        Unused::Rejected(LEFT_OUT) if has_fabric => {
            "The parameter btl leaves openib out: allow openib there, or leave btl unset."
                .to_owned()
        }
        Unused::NotInstalled if has_fabric => {
            "No openib plugin was found: check the installation with trunkline-info.".to_owned()
        }
        Unused::Rejected(reason) if !is_normal(reason) => format!(
            "The reason for rejecting openib was \"{reason}\". Mend that, or give \
             --mca btl ^openib if {used} is meant."
        ),
        Unused::Outranked => outranked("openib", used),
        Unused::Rejected(_) | Unused::NotInstalled => return None,
    };
    Some(format!(
        "sent to other hosts over {used} instead of InfiniBand or RoCE. {cause}"
    ))
}

fn outranked(better: &str, used: &str) -> String {
    format!(
        "The exclusivity of {better} is below that of {used}: leave btl_{better}_exclusivity and \
         btl_{used}_exclusivity unset."
    )
}
