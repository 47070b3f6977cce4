//! Lists what is measured. A set is one table of the report, and each of its jobs measures some of
//! its cases, which are the rows.

use anyhow::{Result, ensure};

use crate::applications::APPLICATIONS;
use crate::cases::{self, Case};
use crate::library::Transport;
use crate::network::{Network, RAILS};
use crate::options::Options;
use crate::program::{Program, RATE, WALL_TIME};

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

    fn calls(ranks: usize, transport: Transport, cases: &str) -> Self {
        Self::new(Program::Calls, ranks, transport, Case::list(cases))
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
    /// Whether the summary has a row for it.
    pub is_summarised: bool,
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
            is_summarised: false,
            note: None,
        }
    }

    fn summarised(self) -> Self {
        Self {
            is_summarised: true,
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
fn pair(name: &'static str, title: &'static str, transport: Transport, cases: &str) -> Set {
    Set::new(name, title, [Job::calls(2, transport, cases)])
}

/// Every family of calls. Each has its own job, so that a peer that fails in one still runs the others.
fn wide(name: &'static str, title: &'static str, ranks: usize, transport: Transport) -> Set {
    let mut lists = vec![cases::MESSAGES, cases::COLLECTIVES, cases::PRIVATE_WINDOWS];
    lists.extend((transport != Transport::Tcp).then_some(cases::MAPPED_WINDOWS));
    lists.extend((transport == Transport::Sm).then_some(cases::LOCAL));
    let mut threaded = Case::list(cases::THREADED);
    (threaded.iter_mut()).for_each(|case| case.label += ", `MPI_THREAD_MULTIPLE`");
    let jobs = (lists.into_iter().map(|it| Job::calls(ranks, transport, it))).chain([Job::new(
        Program::ThreadedCalls,
        ranks,
        transport,
        threaded,
    )]);
    let jobs: Vec<_> = jobs.map(|job| job.peers_within(12)).collect();
    Set::new(name, title, jobs).summarised()
}

fn applications() -> Set {
    let jobs = APPLICATIONS.map(|it| {
        let case = Case::named("seconds", it.label);
        Job::new(Program::Packaged(it), 2, Transport::Sm, vec![case])
    });
    Set::new("applications", "Applications, two ranks (s)", jobs).summarised()
}

fn overlap(title: &'static str, transport: Transport) -> Set {
    let cases = [
        (
            "receive",
            "A send of 1 MiB to a rank that has posted its receive",
        ),
        (
            "send",
            "A receive of 1 MiB from a rank that has started its send",
        ),
        (
            "allreduce",
            "An allreduce of 1 MiB that the other rank has started",
        ),
        ("window", "Lock, accumulate and unlock in a created window"),
    ];
    let cases = cases.map(|(id, label)| Case::named(id, label));
    let job = Job::new(Program::Overlap, 2, transport, cases.into());
    Set::new("overlap", title, [job]).rounds(3)
}

fn instructions() -> Set {
    let cases = cases::COUNTED.map(|(id, label)| Case::named(id, label));
    let job = Job::new(Program::Counts, 1, Transport::Sm, cases.into());
    let title = "Instructions of small calls over shared memory";
    Set::new(cases::COUNTED_SET, title, [job.peers_within(60)]).rounds(1)
}

fn imb(title: &'static str, transport: Transport) -> Set {
    let job = Job::new(Program::Imb, 2, transport, Case::list(cases::IMB));
    Set::new("imb", title, [job]).rounds(3)
}

fn checksums(title: &'static str, transport: Transport) -> Set {
    let job = Job::calls(2, transport, cases::TWO_RANKS).without_peers();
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

fn recovery() -> Set {
    let victims = [("last", "the last"), ("first", "rank 0")];
    let jobs = [3, 8, 32].into_iter().flat_map(|ranks| {
        victims.map(|(id, victim)| {
            let case = Case::named(id, format!("{ranks} ranks, of which {victim} dies"));
            Job::new(Program::Recovery, ranks, Transport::Default, vec![case])
        })
    });
    let title = "From a death to a shrunken communicator (ms)";
    Set::new("recovery", title, Vec::from_iter(jobs))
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
    use Program::{Footprint, Joined, Solver, Threads};
    use Transport::{Default, Sm, SmAndTcp, Tcp};

    let crowded = Job::calls(8, Default, cases::CROWDED).peers_within(8);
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
    let sweep = (3..=23).step_by(2).map(|it| format!("oneway:{} ", 1 << it));
    let sweep: String = sweep.collect();
    let threads = Case::named("threads", "Stream of 8 B, per message");

    vec![
        wide("wide-sm", "Wide set over shared memory (µs)", 2, Sm),
        wide("wide-tcp", "Wide set over TCP loopback (µs)", 2, Tcp),
        wide("wide-crowded", "Wide set with eight ranks (µs)", 8, Default),
        applications(),
        pair(
            "sm",
            "Basic set over shared memory (µs)",
            Sm,
            cases::TWO_RANKS,
        )
        .summarised(),
        pair(
            "tcp",
            "Basic set over TCP loopback (µs)",
            Tcp,
            cases::TWO_RANKS,
        )
        .summarised(),
        Set::new("crowded", "Basic set with eight ranks (µs)", [crowded]).summarised(),
        instructions(),
        overlap("While the partner computes, shared memory (µs)", Sm),
        overlap("While the partner computes, TCP loopback (µs)", Tcp),
        Set::new(
            "threads",
            "Two threads in each of two ranks (µs)",
            [Job::new(Threads, 2, Sm, vec![threads])],
        ),
        Set::new("startup", "Starting and ending a job (s)", [startup]),
        Set::new("solver", "Conjugate gradients (s)", solver),
        Set::new("joined", "8 B one way between jobs (µs)", [joined]),
        Set::new("idle", "Processor time of a rank that waits 3 s (s)", idle).rounds(1),
        Set::new(
            "scale",
            "Scale: halos with two neighbours",
            scale("neighbours"),
        )
        .rounds(1)
        .note("Memory is the proportional set size."),
        Set::new("scale", "Scale: an all-to-all of 1 KiB", scale("alltoall")).rounds(1),
        pair("sweep", "Sizes over shared memory (µs)", Sm, &sweep).rounds(7),
        pair("sweep", "Sizes over TCP loopback (µs)", Tcp, &sweep).rounds(7),
        imb("IMB-MPI1 over shared memory (µs)", Sm),
        imb("IMB-MPI1 over TCP loopback (µs)", Tcp),
        checksums("Checksums over shared memory (µs)", Sm),
        checksums("Checksums over TCP loopback (µs)", Tcp),
        rails("Striping over equal rails (Mbit/s)", [500, 500]),
        rails("Striping over rails of 1:4 (Mbit/s)", [200, 800]),
        hosts(),
        recovery(),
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
        for set in &mut sets {
            choose(set, &options.cases)?;
        }
    }
    Ok(sets)
}

/// Replaces a set's cases of [`Program::Calls`] by the `wanted` ones, in one job.
fn choose(set: &mut Set, wanted: &[String]) -> Result<()> {
    let Some(job) = set.jobs.iter().find(|job| job.program == Program::Calls) else {
        return Ok(());
    };
    let mut cases = Vec::new();
    for text in wanted {
        let before = cases.len();
        if text.contains(':') {
            cases.push(Case::parse(text)?);
        }
        let usual = set.jobs.iter().filter(|it| it.program == job.program);
        let is_named = |case: &&Case| case.id.split([':', '/']).next() == Some(text);
        cases.extend(usual.flat_map(|it| &it.cases).filter(is_named).cloned());
        ensure!(
            cases.len() > before,
            "{text:?} is neither a case of the set nor NAME:SIZE"
        );
    }
    set.jobs = vec![Job {
        cases,
        ..job.clone()
    }];
    Ok(())
}
