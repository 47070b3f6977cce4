//! Lists what is measured. A set is one table of the report, and each of its jobs measures some of
//! its cases, which are the rows.

use anyhow::{Result, ensure};

use crate::library::Transport;
use crate::network::{Network, RAILS};
use crate::options::Options;
use crate::program::{Program, RATE, WALL_TIME};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The case that is compared with the machine's floor.
pub const SMALLEST_MESSAGE: &str = "oneway:8";

const TWO_RANKS: [(&str, usize); 14] = [
    ("oneway", 8),
    ("oneway", KIB),
    ("oneway", 16 * KIB),
    ("oneway", 256 * KIB),
    ("oneway", 8 * MIB),
    ("stream", 8),
    ("bulk", MIB),
    ("strided", 64 * KIB),
    ("match", 8),
    ("allreduce", 8),
    ("allreduce", MIB),
    ("barrier", 0),
    ("bcast", 64 * KIB),
    ("alltoall", 4 * KIB),
];
const CROWDED: [(&str, usize); 5] = [
    ("barrier", 0),
    ("allreduce", 8),
    ("allreduce", MIB),
    ("bcast", 64 * KIB),
    ("alltoall", 4 * KIB),
];
const EXTENDED: [(&str, usize); 7] = [
    ("iallreduce", 8),
    ("iallreduce", MIB),
    ("put", 8),
    ("put", MIB),
    ("get", 8),
    ("get", MIB),
    ("write", MIB),
];
const IMB: [(&str, usize); 5] = [
    ("pingpong", 8),
    ("pingpong", 16 * KIB),
    ("pingpong", MIB),
    ("allreduce", 8),
    ("allreduce", MIB),
];

/// One row of a table.
#[derive(Clone)]
pub struct Case {
    /// What the program calls it.
    pub id: String,
    pub label: String,
    pub bytes: usize,
}

impl Case {
    pub fn named(id: &str, label: impl Into<String>) -> Self {
        Self {
            id: id.to_owned(),
            label: label.into(),
            bytes: 0,
        }
    }

    fn sized((name, bytes): (&str, usize)) -> Self {
        let size = size_label(bytes);
        let label = match name {
            "oneway" => format!("{size} one way, written and read"),
            "pingpong" => format!("{size} one way"),
            "stream" | "bulk" => format!("Stream of {size}, per message"),
            "strided" => format!("Strided {size} one way"),
            "match" => "Match among 8,192 receives, per message".to_owned(),
            "barrier" => "Barrier".to_owned(),
            "allreduce" => format!("Allreduce of {size}"),
            "iallreduce" => format!("Non-blocking allreduce of {size}"),
            "bcast" => format!("Broadcast of {size}"),
            "alltoall" => format!("All-to-all of {size}"),
            "put" => format!("Put of {size} and fence"),
            "get" => format!("Get of {size} and fence"),
            "write" => format!("Collective file write of {size} a rank"),
            _ => format!("{name} {size}"),
        };
        Self {
            id: format!("{name}:{bytes}"),
            label,
            bytes,
        }
    }
}

pub fn size_label(bytes: usize) -> String {
    match bytes {
        MIB.. if bytes.is_multiple_of(MIB) => format!("{} MiB", bytes / MIB),
        KIB.. if bytes.is_multiple_of(KIB) => format!("{} KiB", bytes / KIB),
        _ => format!("{bytes} B"),
    }
}

/// Cases that one job measures together.
#[derive(Clone)]
pub struct Job {
    pub program: Program,
    pub ranks: usize,
    pub transport: Transport,
    pub cases: Vec<Case>,
    /// Peers that spin would otherwise take minutes with more ranks than cores.
    pub peer_deadline_seconds: u32,
    pub with_peers: bool,
    /// `None` is this host alone.
    pub network: Option<Network>,
}

impl Job {
    fn new(program: Program, ranks: usize, transport: Transport, cases: Vec<Case>) -> Self {
        Self {
            program,
            ranks,
            transport,
            cases,
            peer_deadline_seconds: 20,
            with_peers: true,
            network: None,
        }
    }

    fn sized(
        program: Program,
        ranks: usize,
        transport: Transport,
        cases: &[(&str, usize)],
    ) -> Self {
        Self::new(
            program,
            ranks,
            transport,
            cases.iter().copied().map(Case::sized).collect(),
        )
    }

    fn without_peers(self) -> Self {
        Self {
            with_peers: false,
            ..self
        }
    }

    fn across(self, network: Network) -> Self {
        Self {
            network: Some(network),
            ..self.without_peers()
        }
    }

    fn peers_within(self, peer_deadline_seconds: u32) -> Self {
        Self {
            peer_deadline_seconds,
            ..self
        }
    }
}

/// One table.
#[derive(Clone)]
pub struct Set {
    /// What `--set` calls it; tables may share one.
    pub name: &'static str,
    pub title: &'static str,
    pub jobs: Vec<Job>,
    pub max_rounds: u32,
    /// Targets for the ratios to the fastest peer.
    pub mean_target: Option<f64>,
    pub worst_target: Option<f64>,
    /// A target that is not a ratio.
    pub note: Option<&'static str>,
}

impl Set {
    pub fn new(name: &'static str, title: &'static str, jobs: impl Into<Vec<Job>>) -> Self {
        let (jobs, max_rounds) = (jobs.into(), u32::MAX);
        Self {
            name,
            title,
            jobs,
            max_rounds,
            mean_target: None,
            worst_target: None,
            note: None,
        }
    }

    fn targets(self, mean_target: Option<f64>, worst_target: Option<f64>) -> Self {
        Self {
            mean_target,
            worst_target,
            ..self
        }
    }

    fn rounds(self, max_rounds: u32) -> Self {
        Self { max_rounds, ..self }
    }

    fn note(self, note: &'static str) -> Self {
        Self {
            note: Some(note),
            ..self
        }
    }
}

/// A set of one job of two ranks.
fn pair(
    name: &'static str,
    title: &'static str,
    program: Program,
    transport: Transport,
    cases: &[(&str, usize)],
) -> Set {
    Set::new(name, title, [Job::sized(program, 2, transport, cases)])
}

fn checksums(title: &'static str, transport: Transport) -> Set {
    let job = Job::sized(Program::Core, 2, transport, &TWO_RANKS).without_peers();
    Set::new("csum", title, [job]).note("Here a ratio is csum's time over ob1's.")
}

fn rails(title: &'static str, rates: [u32; 2]) -> Set {
    let uses = [
        (
            RAILS[0].to_owned(),
            format!("The rail of {} Mbit/s alone", rates[0]),
        ),
        (
            RAILS[1].to_owned(),
            format!("The other, of {} Mbit/s, alone", rates[1]),
        ),
        (RAILS.join(","), "Both".to_owned()),
    ];
    let jobs = uses.map(|(used, label)| {
        Job::new(
            Program::Stream,
            2,
            Transport::Default,
            vec![Case::named(RATE, label)],
        )
        .across(Network::Rails { rates, used })
    });
    Set::new("rails", title, jobs).rounds(1)
}

fn hosts() -> Set {
    let jobs = [4, 16, 64].map(|count| {
        let case = Case::named(WALL_TIME, format!("{count} hosts"));
        Job::new(Program::Footprint, count, Transport::Default, vec![case]).across(Network::Plain)
    });
    Set::new("hosts", "Starting and ending a job over ssh (s)", jobs)
        .rounds(3)
        .note("The hosts are network namespaces, and share this machine's cores.")
}

fn all(options: &Options) -> Vec<Set> {
    use Program::{Core, Extended, Footprint, Imb, Joined, Solver, Threads};
    use Transport::{Default, Sm, SmAndTcp, Tcp};

    let crowded = Job::sized(Core, 8, Default, &CROWDED).peers_within(8);
    let startup = Job::new(
        Footprint,
        4,
        Default,
        vec![Case::named(WALL_TIME, "Four ranks")],
    );
    let solver = [2, 8].map(|ranks| {
        let case = Case::named("seconds", format!("256 × 256 points, {ranks} ranks"));
        Job::new(Solver, ranks, Default, vec![case]).peers_within(5)
    });
    let joined = [("same-job", "Ranks of one job"), ("joined", "Joined jobs")];
    let joined = joined.map(|(id, label)| Case::named(id, label));
    let joined = Job::new(Joined, 2, Default, joined.into()).without_peers();
    let idle = [
        (Sm, "self,sm"),
        (Tcp, "self,tcp"),
        (SmAndTcp, "self,sm,tcp"),
    ]
    .map(|(transport, btl)| {
        let job = Job::new(Footprint, 2, transport, vec![Case::named("idle", btl)]);
        Job {
            with_peers: transport == Sm,
            ..job
        }
    });
    let scale = |pattern| {
        [2, 16, 64, 256].map(|ranks| {
            let memory = Case::named(pattern, format!("{ranks} ranks: MiB a rank"));
            let time = Case::named(WALL_TIME, format!("{ranks} ranks: seconds for the job"));
            let job = Job::new(Footprint, ranks, Default, vec![memory, time]);
            Job {
                with_peers: ranks <= options.peer_ranks,
                ..job.peers_within(5 + ranks as u32)
            }
        })
    };
    let sweep: Vec<_> = (3..=23)
        .step_by(2)
        .map(|power| ("oneway", 1 << power))
        .collect();

    vec![
        pair("sm", "Shared memory, two ranks (µs)", Core, Sm, &TWO_RANKS)
            .targets(Some(0.6), Some(1.05)),
        Set::new(
            "threads",
            "Two threads in each of two ranks (µs)",
            [Job::new(
                Threads,
                2,
                Sm,
                vec![Case::named("threads", "Stream of 8 B, per message")],
            )],
        )
        .targets(None, Some(1.0)),
        pair("tcp", "TCP loopback, two ranks (µs)", Core, Tcp, &TWO_RANKS)
            .targets(Some(0.75), Some(1.05)),
        Set::new("crowded", "Eight ranks (µs)", [crowded]).targets(Some(0.6), Some(1.0)),
        Set::new("startup", "Starting and ending a job (s)", [startup]).targets(None, Some(0.1)),
        Set::new("solver", "Conjugate gradients (s)", solver).targets(None, Some(1.0)),
        pair(
            "extended",
            "Non-blocking, one-sided and files, two ranks (µs)",
            Extended,
            Sm,
            &EXTENDED,
        )
        .targets(None, Some(1.1)),
        Set::new("joined", "8 B one way between jobs (µs)", [joined])
            .note("The target is 1.2 times the latency within one job."),
        Set::new("idle", "Processor time of a rank that waits 3 s (s)", idle)
            .rounds(1)
            .note("The target is 0.1 s."),
        Set::new(
            "scale",
            "Scale: halos with two neighbours",
            scale("neighbours"),
        )
        .rounds(1)
        .note("Memory is the proportional set size. The target is 10 MiB a rank."),
        Set::new("scale", "Scale: an all-to-all of 1 KiB", scale("alltoall")).rounds(1),
        pair("sweep", "Sizes over shared memory (µs)", Core, Sm, &sweep).rounds(7),
        pair("sweep", "Sizes over TCP loopback (µs)", Core, Tcp, &sweep).rounds(7),
        pair("imb", "IMB-MPI1 over shared memory (µs)", Imb, Sm, &IMB).rounds(3),
        pair("imb", "IMB-MPI1 over TCP loopback (µs)", Imb, Tcp, &IMB).rounds(3),
        checksums("Checksums over shared memory (µs)", Sm),
        checksums("Checksums over TCP loopback (µs)", Tcp),
        rails("Striping over equal rails (Mbit/s)", [500, 500]),
        rails("Striping over rails of 1:4 (Mbit/s)", [200, 800]),
        hosts(),
    ]
}

/// The sets and cases that the options ask for.
pub fn select(options: &Options) -> Result<Vec<Set>> {
    let mut sets = all(options);
    for name in &options.sets {
        ensure!(
            sets.iter().any(|set| set.name == name),
            "no set is called {name:?}; see --help"
        );
    }
    let by_default = |set: &Set| options.cases.is_empty() || matches!(set.name, "sm" | "tcp");
    sets.retain(|set| match &options.sets[..] {
        [] => by_default(set),
        names => names.iter().any(|name| name == set.name),
    });
    if !options.cases.is_empty() {
        let jobs = sets.iter_mut().flat_map(|set| &mut set.jobs);
        for job in jobs.filter(|job| matches!(job.program, Program::Core | Program::Extended)) {
            job.cases = choose(&job.cases, &options.cases)?;
        }
    }
    Ok(sets)
}

fn choose(usual: &[Case], wanted: &[String]) -> Result<Vec<Case>> {
    let mut chosen = Vec::new();
    for text in wanted {
        let before = chosen.len();
        match text.split_once(':') {
            Some((name, bytes)) => {
                chosen.extend(bytes.parse().map(|bytes| Case::sized((name, bytes))))
            }
            None => {
                let name = format!("{text}:");
                chosen.extend(
                    usual
                        .iter()
                        .filter(|case| case.id.starts_with(&name))
                        .cloned(),
                );
            }
        }
        ensure!(
            chosen.len() > before,
            "{text:?} is neither a case of the set nor NAME:BYTES"
        );
    }
    Ok(chosen)
}
