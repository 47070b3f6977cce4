//! What a seed stands for: a job, and the faults that befall it.

use std::time::Duration;

use fastrand::Rng;

use crate::adapters::Adapters;

pub const HOSTS: usize = 3;
pub const RAILS: [&str; 2] = ["eth0", "eth1"];
pub const ROUNDS: usize = 24;

const SMALL_BUDGET: (&str, &str) = ("pml_ob1_unexpected_budget", "64k");
/// Parameters that move the protocols' switches or choose other code. Each is set in some jobs.
const VARIATIONS: [(&str, &str); 9] = [
    ("pml", "csum"),
    SMALL_BUDGET,
    ("btl_sm_single_copy_mechanism", "none"),
    ("btl_sm_attach_through_proc", "0"),
    ("btl_sm_rdma_threshold", "16k"),
    ("btl_tcp_eager_limit", "4k"),
    ("btl_tcp_sndbuf", "32k"),
    ("coll_sm_setup_after", "0"),
    ("coll_many_ranks", "3"),
];

/// Calls that an adapter refuses a few times, as it does while other jobs use up its resources.
const REFUSALS: [&str; 3] = ["ibv_reg_mr 1 3", "ibv_create_qp 1 2", "ibv_create_ah 1 2"];

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// One of a host's rails drops everything, for a time or for good.
    Cut {
        host: usize,
        rail: usize,
        time: Option<Duration>,
    },
    /// All of a host's rails do.
    Isolate {
        host: usize,
        time: Option<Duration>,
    },
    /// The connections of a host's ranks and daemon are reset, several times in a row.
    Reset {
        host: usize,
        times: usize,
    },
    /// An adapter's port goes down, which its ranks are told, and comes up again.
    Flap {
        host: usize,
        rail: usize,
        time: Duration,
    },
    /// The stand-in gets the command `verb TARGET arguments` for an adapter.
    Adapter {
        host: usize,
        rail: usize,
        verb: &'static str,
        arguments: &'static str,
    },
    Stop {
        rank: usize,
        time: Duration,
    },
    KillRank {
        rank: usize,
    },
    KillDaemon {
        host: usize,
    },
    /// The daemon and the ranks of a host, at once.
    KillHost {
        host: usize,
    },
    KillLauncher,
}

impl Fault {
    /// Whether the job may end in an error.
    pub fn is_fatal(self) -> bool {
        matches!(
            self,
            Self::Isolate { time: None, .. }
                | Self::KillRank { .. }
                | Self::KillDaemon { .. }
                | Self::KillHost { .. }
                | Self::KillLauncher
        )
    }
}

#[derive(Debug)]
pub struct Event {
    /// The round of traffic that must have begun; `None` strikes while the job starts.
    pub round: Option<usize>,
    pub delay: Duration,
    pub fault: Fault,
}

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub hosts: usize,
    pub ranks: usize,
    pub parameters: Vec<(&'static str, &'static str)>,
    /// If there are any, they are the rails that faults strike.
    pub adapters: Option<Adapters>,
    /// Whether the job goes on after deaths.
    pub survives: bool,
    /// In order. Unless the job survives, only the last may be fatal.
    pub events: Vec<Event>,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let hosts = [1, 1, 2, 2, HOSTS][random.usize(..5)];
        let mut scenario = Self::calm(seed, hosts, &mut random);
        scenario.add_setbacks(&mut random);
        if random.u8(..3) == 0 {
            scenario.add_disaster(&mut random);
        }
        scenario
    }

    pub fn over_openib(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut scenario = Self::calm(seed, random.usize(2..=HOSTS), &mut random);
        let adapters = Adapters::new(&mut random);
        let btl = ["self,openib", "self,sm,openib", "self,sm,openib,tcp"][random.usize(..3)];
        // A silent path fails after about 30 ms, or after about 0.5 s.
        let timeout = ["10", "14"][random.usize(..2)];
        (scenario.parameters).extend([("btl", btl), ("btl_openib_ib_timeout", timeout)]);
        let has_spare = adapters.rails > 1 || btl.contains("tcp");
        scenario.add_adapter_setbacks(&adapters, has_spare, &mut random);
        scenario.adapters = Some(adapters);
        if random.u8(..4) == 0 {
            scenario.add_disaster(&mut random);
            (scenario.parameters).push(("btl_openib_dead_path_timeout", "4"));
        }
        scenario
    }

    /// Ranks and hosts die, but one rank of the first host never does.
    pub fn with_ulfm(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut scenario = Self::calm(seed, [1, 1, 2, HOSTS][random.usize(..4)], &mut random);
        (scenario.survives, scenario.ranks) = (true, random.usize(scenario.hosts + 1..=7));
        let (hosts, ranks) = (scenario.hosts, scenario.ranks);
        let spared = hosts * random.usize(..ranks.div_ceil(hosts));
        if hosts > 1 && random.u8(..16) == 0 {
            // With so short a limit, a setback could be fatal too.
            scenario.parameters.push(("plm_link_timeout", "1"));
            let (host, time) = (random.usize(1..hosts), None);
            scenario.add_setback(Fault::Isolate { host, time }, &mut random);
        } else if random.u8(..3) == 0 {
            scenario.add_setbacks(&mut random);
        }
        for _ in 0..random.usize(1..=3) {
            let fault = match random.u8(..if hosts == 1 { 1 } else { 5 }) {
                0..3 => Fault::KillRank {
                    rank: (spared + random.usize(1..ranks)) % ranks,
                },
                3 => Fault::KillDaemon {
                    host: random.usize(1..hosts),
                },
                _ => Fault::KillHost {
                    host: random.usize(1..hosts),
                },
            };
            // Many deaths come during the start, the end, or the recovery from another.
            let is_rank = matches!(fault, Fault::KillRank { .. });
            let round = match (random.u8(..8), scenario.events.last()) {
                (0, _) if is_rank => None,
                (1, _) => Some(ROUNDS - 1),
                (2..5, Some(last)) if last.round.is_some() => last.round,
                _ => Some(random.usize(..ROUNDS)),
            };
            let delay = Duration::from_micros(random.u64(..5000));
            scenario.events.push(Event {
                round,
                delay,
                fault,
            });
        }
        scenario.events.sort_by_key(|event| event.round);
        scenario
    }

    /// Whether some fault may end `rank`.
    pub fn dooms(&self, rank: usize) -> bool {
        self.events.iter().any(|event| match event.fault {
            Fault::KillRank { rank: victim } => victim == rank,
            Fault::KillDaemon { host }
            | Fault::KillHost { host }
            | Fault::Isolate { host, time: None } => host == rank % self.hosts,
            _ => false,
        })
    }

    fn calm(seed: u64, hosts: usize, random: &mut Rng) -> Self {
        let mut scenario = Self {
            seed,
            hosts,
            ranks: random.usize(hosts.max(2)..=5),
            parameters: vec![
                ("mpi_spin_time", "50"),
                ("mpi_yield_when_idle", "1"),
                ("btl_tcp_path_timeout", "1"),
                ("btl_tcp_connect_timeout", "1"),
            ],
            adapters: None,
            survives: false,
            events: Vec::new(),
        };
        let variations = VARIATIONS.iter().filter(|_| random.u8(..5) == 0);
        scenario.parameters.extend(variations);
        scenario
    }

    /// Adds faults that the job must survive.
    fn add_setbacks(&mut self, random: &mut Rng) {
        // Cuts for good keep to one rail, so that the other joins all hosts.
        let doomed_rail = random.usize(..RAILS.len());
        for _ in 0..random.usize(1..=4) {
            let (host, rank) = (random.usize(..self.hosts), random.usize(..self.ranks));
            let time = outage(random);
            let fault = match random.u8(..if self.hosts == 1 { 1 } else { 7 }) {
                0 => Fault::Stop { rank, time },
                1 => Fault::Cut {
                    host,
                    rail: doomed_rail,
                    time: None,
                },
                2 => Fault::Cut {
                    host,
                    rail: random.usize(..RAILS.len()),
                    time: Some(time),
                },
                3 => Fault::Isolate {
                    host,
                    time: Some(time),
                },
                _ => Fault::Reset {
                    host,
                    times: random.usize(1..=5),
                },
            };
            self.add_setback(fault, random);
        }
    }

    /// The same for adapters. A rail is lost for good only if the job `has_spare` routes.
    fn add_adapter_setbacks(&mut self, adapters: &Adapters, has_spare: bool, random: &mut Rng) {
        let doomed_rail = random.usize(..adapters.rails);
        for _ in 0..random.usize(2..=5) {
            let (host, rank) = (random.usize(..self.hosts), random.usize(..self.ranks));
            let (rail, time) = (random.usize(..adapters.rails), outage(random));
            let cut = |rail, time| Fault::Cut { host, rail, time };
            let command = |rail, verb, arguments| Fault::Adapter {
                host,
                rail,
                verb,
                arguments,
            };
            let fault = match random.u8(..if has_spare { 12 } else { 9 }) {
                0 => Fault::Stop { rank, time },
                1 | 2 => cut(rail, Some(time)),
                3 => Fault::Isolate {
                    host,
                    time: Some(time),
                },
                4 => Fault::Flap { host, rail, time },
                5 | 6 => command(rail, "break", "rc"),
                7 => command(rail, "break", "ud"),
                8 => command(rail, "fail", REFUSALS[random.usize(..REFUSALS.len())]),
                9 => command(doomed_rail, "fatal", ""),
                10 if adapters.is_infiniband => command(doomed_rail, "lid", ""),
                _ => cut(doomed_rail, None),
            };
            self.add_setback(fault, random);
        }
    }

    fn add_setback(&mut self, fault: Fault, random: &mut Rng) {
        self.events.push(Event {
            round: Some(random.usize(..ROUNDS)),
            delay: Duration::from_micros(random.u64(..5000)),
            fault,
        });
        self.events.sort_by_key(|event| event.round);
    }

    fn add_disaster(&mut self, random: &mut Rng) {
        let fault = match random.u8(..if self.hosts == 1 { 3 } else { 5 }) {
            0 => Fault::KillLauncher,
            1 | 2 => Fault::KillRank {
                rank: random.usize(..self.ranks),
            },
            3 => Fault::KillDaemon {
                host: random.usize(1..self.hosts),
            },
            _ => Fault::Isolate {
                host: random.usize(..self.hosts),
                time: None,
            },
        };
        // Without a network, starting is up to ssh and its timeouts.
        let is_early = random.u8(..4) == 0 && !matches!(fault, Fault::Isolate { .. });
        let round = (!is_early).then(|| random.usize(..ROUNDS));
        self.events.retain(|event| event.round <= round);
        self.events.push(Event {
            round,
            delay: Duration::from_micros(random.u64(..if is_early { 30_000 } else { 5000 })),
            fault,
        });
        self.parameters.extend([
            ("bml_base_reconnect_timeout", "4"),
            ("plm_link_timeout", "4"),
        ]);
    }

    pub fn has_small_budget(&self) -> bool {
        self.parameters.contains(&SMALL_BUDGET)
    }

    pub fn disaster(&self) -> Option<Fault> {
        let last = self.events.last()?.fault;
        last.is_fatal().then_some(last)
    }
}

/// From a hiccup to more than the transports' timeouts.
fn outage(random: &mut Rng) -> Duration {
    Duration::from_millis([5, 50, 300, 1600][random.usize(..4)])
}
