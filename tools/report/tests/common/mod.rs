//! Made-up jobs.

use std::collections::BTreeMap;

use trunkline_report::profile::{Function, Kind, Profile, RankProfile, Share, Site, Step, Totals};
use trunkline_report::{
    Event, Pair, Rail, Rank, Rejection, Report, Route, SizeClass, VERSION, Volume,
};

/// The routes of [`job`].
pub const WITHIN_HOST: usize = 0;
pub const BETWEEN_HOSTS: usize = 1;

pub fn rail(transport: &str, module: &str) -> Rail {
    let (latency_ns, bandwidth_mbps, exclusivity) = match transport {
        "sm" => (200, 80_000, 65_536),
        _ => (20_000, 10_000, 100),
    };
    Rail {
        transport: transport.into(),
        module: module.into(),
        latency_ns,
        bandwidth_mbps,
        exclusivity,
    }
}

pub fn rejection(name: &str, reason: &str) -> Rejection {
    Rejection {
        name: name.into(),
        reason: reason.into(),
    }
}

pub fn event(rank: u32, kind: &str, text: &str) -> Event {
    Event {
        seconds: 4.25,
        rank,
        kind: kind.into(),
        text: text.into(),
    }
}

/// A healthy job of a minute, in which `traffic` gives each pair's messages and their size.
pub fn job(
    ranks: u32,
    per_host: u32,
    mut traffic: impl FnMut(u32, u32) -> Option<(u64, u64)>,
) -> Report {
    let mut pairs = Vec::new();
    let mut sizes = BTreeMap::<u64, Volume>::new();
    for (from, to) in (0..ranks).flat_map(|from| (0..ranks).map(move |to| (from, to))) {
        let Some((messages, size)) = traffic(from, to) else {
            continue;
        };
        let bytes = messages * size;
        *sizes.entry(size.next_power_of_two()).or_default() += Volume { messages, bytes };
        let route = match from / per_host == to / per_host {
            true => WITHIN_HOST,
            false => BETWEEN_HOSTS,
        };
        pairs.push(Pair {
            from,
            to,
            messages,
            bytes,
            route: Some(route as u32),
        });
    }
    let rank = |rank| Rank {
        rank,
        host: format!("node{:02}", rank / per_host),
        measured: true,
        seconds: 60.0,
        waiting_seconds: f64::from(5 + rank * 7 % 11),
        ..Rank::default()
    };
    let class = |(up_to, Volume { messages, bytes })| SizeClass {
        up_to,
        messages,
        bytes,
    };
    Report {
        version: VERSION,
        trunkline: "0.1.0".into(),
        programs: vec![vec!["./solver".into(), "--steps=500".into()]],
        started: 1_790_000_000,
        seconds: 60.2,
        ranks: (0..ranks).map(rank).collect(),
        routes: routes(),
        pairs,
        sizes: sizes.into_iter().map(class).collect(),
        ..Report::default()
    }
}

fn routes() -> Vec<Route> {
    let no_device = rejection("openib", "there is no RDMA device in /sys/class/infiniband");
    let ethernet = vec![rail("tcp", "eth0"), rail("tcp", "eth1")];
    vec![
        Route {
            chosen: vec![rail("sm", "")],
            standby: ethernet.clone(),
            rejected: vec![no_device.clone()],
        },
        Route {
            chosen: ethernet,
            standby: vec![],
            rejected: vec![no_device, rejection("sm", "the peer is on another host")],
        },
    ]
}

/// Each rank sends to its neighbours in rank order.
pub fn chain(ranks: u32, per_host: u32) -> Report {
    job(ranks, per_host, |from, to| {
        (from.abs_diff(to) == 1).then_some((1000, 4096 * u64::from(from + 1)))
    })
}

/// Adds a profile in which each rank has a processor and spends 6 s in `MPI_Sendrecv`, until
/// `change` says otherwise.
pub fn profiled(mut report: Report, change: impl Fn(u32, &mut RankProfile)) -> Report {
    let mut totals = Totals::default();
    let rank = |rank: &Rank| {
        let mut own = RankProfile {
            rank: rank.rank,
            seconds: rank.seconds,
            mpi: Totals {
                calls: 2000,
                bytes: 1 << 23,
                seconds: 6.0,
                late_seconds: 1.0,
            },
            calling_threads: 1,
            processors: rank.rank.to_string(),
            timeline: vec![[10, 2]],
            ..RankProfile::default()
        };
        change(rank.rank, &mut own);
        own.sites = vec![Share {
            site: 0,
            totals: own.mpi,
        }];
        totals += own.mpi;
        own
    };
    let ranks = Vec::from_iter(report.ranks.iter().map(rank));
    let name = "MPI_Sendrecv".to_owned();
    report.profile = Some(Profile {
        rank_count: ranks.len() as u32,
        seconds: ranks.iter().map(|rank| rank.seconds).sum(),
        sites: vec![Site {
            call: name.clone(),
            kind: Kind::PointToPoint,
            totals,
            ..Site::default()
        }],
        functions: vec![Function { name, totals }],
        ranks,
        step_seconds: 64.0,
        timeline: vec![Step::default()],
        ..Profile::default()
    });
    report
}
