//! Judges hosts, the pairing of their ports, and rails.

use std::{fmt, ptr};

use crate::measure::{Host, Port, Speed, View};

/// With fewer queue pairs than this, a rank cannot keep a connection to each of its usual peers.
const QUEUE_PAIRS_PER_RANK: u64 = 64;
/// An Ethernet port that is this many times slower than another is taken to be for management.
const MANAGEMENT_FACTOR: f64 = 4.0;
/// A rail should carry at least this part of its links' rate.
const LEAST_SHARE_OF_RATE: f64 = 0.5;

const CHECK_CABLE: &str = "Reseat or replace its cable, and check the speed of its switch port";

pub struct Problem {
    pub symptom: String,
    pub remedy: &'static str,
}

#[derive(Clone, Copy)]
pub struct PortAt<'a> {
    pub host: &'a Host,
    pub port: &'a Port,
}

impl<'a> PortAt<'a> {
    pub fn find(host: &'a Host, label: &str) -> Option<Self> {
        host.port(label).map(|port| Self { host, port })
    }

    fn all(host: &'a Host) -> impl Iterator<Item = Self> + Clone {
        host.ports.iter().map(move |port| Self { host, port })
    }

    fn rate_gbps(self) -> f64 {
        self.port.number("rate").unwrap_or_default()
    }

    fn is_infiniband(self) -> bool {
        self.port.text("link") == "InfiniBand"
    }

    fn slower_than(self, other: Self, relation: &str) -> Option<Problem> {
        let [own, others] = [self, other].map(|end| end.port.text("rate"));
        (self.rate_gbps() < other.rate_gbps()).then(|| Problem {
            symptom: format!("{self} runs at {own}, but its {relation} {other} at {others}"),
            remedy: CHECK_CABLE,
        })
    }
}

impl PartialEq for PortAt<'_> {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.port, other.port)
    }
}

impl fmt::Display for PortAt<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} on {}", self.port.name, self.host.name)
    }
}

/// The rate of a rail's slower end.
pub fn rate_gbps([near, far]: [PortAt<'_>; 2]) -> f64 {
    near.rate_gbps().min(far.rate_gbps())
}

pub fn of_host(host: &Host) -> Vec<Problem> {
    if host.ports.is_empty() {
        let reasons = host.unusable.join("; ");
        return vec![Problem {
            symptom: format!("{} has no usable port: {reasons}", host.name),
            remedy: "Put that right; `ibv_devinfo` must show a port that is PORT_ACTIVE",
        }];
    }
    let of_ports = PortAt::all(host).flat_map(|at| [slower_than_sibling(at), few_queue_pairs(at)]);
    let of_memory = [low_lock_limit(host), no_cache(host)];
    of_ports.chain(of_memory).flatten().collect()
}

fn slower_than_sibling(at: PortAt<'_>) -> Option<Problem> {
    let siblings = PortAt::all(at.host).filter(|it| it.is_infiniband() == at.is_infiniband());
    let fastest = siblings.max_by(|one, other| one.rate_gbps().total_cmp(&other.rate_gbps()))?;
    let is_for_management =
        !at.is_infiniband() && at.rate_gbps() * MANAGEMENT_FACTOR <= fastest.rate_gbps();
    (at.slower_than(fastest, "sibling")).filter(|_| !is_for_management)
}

fn few_queue_pairs(at: PortAt<'_>) -> Option<Problem> {
    let (most, ranks) = (at.port.number("connections")? as u64, at.host.processors);
    let needed = ranks * QUEUE_PAIRS_PER_RANK;
    (most < needed).then(|| Problem {
        symptom: format!(
            "{at} has {most} queue pairs, and a full host of {ranks} ranks needs at least {needed}"
        ),
        remedy: "Raise the driver's or the firmware's limit, such as log_num_qp of mlx4, or run \
                 fewer ranks on a host. Peers without a connection are served by slower datagrams",
    })
}

/// A rank may want to register all of its share of the host's memory.
fn low_lock_limit(host: &Host) -> Option<Problem> {
    let limit = host.lock_limit?;
    (limit < host.memory / host.processors).then(|| Problem {
        symptom: format!(
            "a rank on {} may lock only {} KiB of memory",
            host.name,
            limit / 1024
        ),
        remedy: "Set memlock to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity \
                 for the service that starts ranks, such as slurmd or sshd",
    })
}

fn no_cache(host: &Host) -> Option<Problem> {
    let mut methods = host.ports.iter().map(|port| port.text("registration"));
    let method = methods.find(|method| method.starts_with("no cache"))?;
    Some(Problem {
        symptom: format!(
            "{} registers each large message afresh: {method}",
            host.name
        ),
        remedy: "Leave btl_openib_registration at its default, and allow the system call \
                 userfaultfd, which containers often forbid",
    })
}

/// Finds the ports that should have a partner and have none. A host may have more than the other.
pub fn of_pairing(hosts: &[Host; 2], views: &[View; 2], rails: &[[PortAt<'_>; 2]]) -> Vec<Problem> {
    let is_paired = |at: &PortAt<'_>| rails.iter().flatten().any(|end| end == at);
    let unpaired = |side: usize| PortAt::all(&hosts[side]).filter(|at| !is_paired(at));
    let mut problems = Vec::new();
    if unpaired(1).next().is_some() {
        problems.extend(unpaired(0).map(|at| {
            let reason = (views[0].rejected.iter()).find(|(label, _)| *label == at.port.label);
            let reason = reason.map_or("its partner has no way back", |(_, reason)| reason);
            Problem {
                symptom: format!("{at} has no partner on {}: {reason}", hosts[1].name),
                remedy: "Give both ports the same link layer, subnet and partition, or leave them \
                         out with btl_openib_if_exclude",
            }
        }));
    }
    for [host, other] in [[&hosts[0], &hosts[1]], [&hosts[1], &hosts[0]]] {
        problems.extend(PortAt::all(other).filter_map(|twin| {
            let start = format!("{} ", twin.port.name);
            let reason = (host.unusable.iter()).find(|reason| reason.starts_with(&start))?;
            Some(Problem {
                symptom: format!("{twin} is usable, but on {}, {reason}", host.name),
                remedy: "Put that right, or leave the port out with btl_openib_if_exclude",
            })
        }));
    }
    problems
}

pub fn of_rail(ends: [PortAt<'_>; 2], speed: &Result<Speed, String>) -> Vec<Problem> {
    let [near, far] = ends;
    let [near_mtu, far_mtu] = ends.map(|end| end.port.text("mtu"));
    let mtu = (near_mtu != far_mtu).then(|| Problem {
        symptom: format!("{near} has an MTU of {near_mtu}, but {far} of {far_mtu}"),
        remedy: "Give both the larger one, since the rail uses the smaller. RoCE's follows the \
                 interface's MTU, and is 4096 from 4200 on",
    });
    let traffic = match speed {
        Ok(speed) => low_bandwidth(ends, speed.bandwidth_mbps / 1e3),
        Err(cause) => Some(Problem {
            symptom: format!("{near} cannot exchange data with {far}: {cause}"),
            remedy: if near.is_infiniband() {
                "Check with `ibping` that both ports are cabled to the same fabric. Give separate \
                 fabrics different subnet prefixes"
            } else {
                "Check with `ping` that the two addresses reach each other with packets of the full \
                 MTU, and that the switches pass UDP port 4791 in the ports' traffic class"
            },
        }),
    };
    let rate = (near.slower_than(far, "partner")).or_else(|| far.slower_than(near, "partner"));
    [mtu, rate, traffic].into_iter().flatten().collect()
}

fn low_bandwidth(ends: [PortAt<'_>; 2], gbps: f64) -> Option<Problem> {
    let ([near, far], rate) = (ends, rate_gbps(ends));
    (gbps < rate * LEAST_SHARE_OF_RATE).then(|| Problem {
        symptom: format!("{near} sends only {gbps:.1} of {rate} Gbit/s to {far}"),
        remedy: "Repeat this on idle hosts. Then check the adapters' PCIe links with `lspci -vv`, \
                 the ports' error counters, and on RoCE that the traffic class is lossless",
    })
}
