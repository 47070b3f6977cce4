//! The description of a simulated job: its machine, where its ranks run, and its parameters.

use crate::machine::Machine;

/// Which host each rank runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mapping {
    /// Each host is filled before the next.
    Block,
    /// Ranks go round the hosts.
    Cyclic,
    /// Each rank takes any free core, by the seed. The cores that nobody takes make the hosts uneven.
    Random,
}

/// Which core of its host each rank runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// Each socket is filled before the next.
    ByCore,
    /// Ranks go round the sockets.
    BySocket,
}

/// The end of a rank, without warning.
#[derive(Clone, Copy, Debug)]
pub struct Death {
    /// Which rank dies.
    pub rank: usize,
    /// How many steps it takes first, from the start of the body. A step is the sending or receiving of
    /// a frame, a store that other ranks wait for, or the start or the end of the body.
    pub steps: u32,
}

/// A job to [`run`](Self::run).
#[derive(Clone, Debug)]
pub struct Job {
    /// What it runs on.
    pub machine: Machine,
    /// How many ranks it has.
    pub ranks: usize,
    /// How many hosts it may use.
    pub hosts: usize,
    /// The most ranks on a host.
    pub ranks_per_host: usize,
    /// Which host each rank runs on.
    pub mapping: Mapping,
    /// Which core each rank runs on.
    pub binding: Binding,
    /// Whether the launcher tells the ranks the mapping.
    pub tells_mapping: bool,
    /// Whether ranks that wait sleep at once, so that only a message or a wake-up lets them go on.
    pub sleeps: bool,
    /// The most by which a rank is delayed each time that it goes on, in nanoseconds.
    pub jitter: f64,
    /// If there are any, the job survives deaths, as with `mpirun --with-ft ulfm`.
    pub deaths: Vec<Death>,
    /// The most that the launcher takes to tell a rank of a death, in nanoseconds.
    pub verdict_delay: f64,
    /// Equal seeds give equal runs.
    pub seed: u64,
    /// MCA parameters, by name.
    pub parameters: Vec<(String, String)>,
}

/// Where a rank runs.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub host: usize,
    pub core: usize,
}

impl Job {
    /// A job that fills so many `hosts` in order, and in which nothing is random.
    pub fn new(machine: Machine, hosts: usize, ranks_per_host: usize) -> Self {
        Self {
            machine,
            ranks: hosts * ranks_per_host,
            hosts,
            ranks_per_host,
            mapping: Mapping::Block,
            binding: Binding::ByCore,
            tells_mapping: true,
            sleeps: false,
            jitter: 0.0,
            deaths: Vec::new(),
            verdict_delay: 0.0,
            seed: 0,
            parameters: Vec::new(),
        }
    }

    /// Sets an MCA parameter.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.parameters.push((name.to_owned(), value.to_string()));
        self
    }

    pub(crate) fn seats(&self) -> Vec<Seat> {
        let [.., per_socket, per_host] = self.machine.cores;
        assert!(self.ranks_per_host <= per_host && self.ranks <= self.hosts * self.ranks_per_host);
        let host_of = |rank| match self.mapping {
            Mapping::Block => rank / self.ranks_per_host,
            Mapping::Cyclic | Mapping::Random => rank % self.hosts,
        };
        let mut hosts: Vec<_> = (0..self.hosts * self.ranks_per_host).map(host_of).collect();
        if self.mapping == Mapping::Random {
            fastrand::Rng::with_seed(self.seed).shuffle(&mut hosts);
        }
        let (mut taken, sockets) = (vec![0; self.hosts], per_host / per_socket);
        let seat = |&host: &usize| {
            let place = taken[host];
            taken[host] += 1;
            let core = match self.binding {
                Binding::ByCore => place,
                Binding::BySocket => place % sockets * per_socket + place / sockets,
            };
            Seat { host, core }
        };
        hosts[..self.ranks].iter().map(seat).collect()
    }

    /// The mapping as a launcher writes it.
    pub(crate) fn process_mapping(&self, seats: &[Seat]) -> String {
        let blocks = match self.mapping {
            Mapping::Block => format!(",(0,{},{})", self.hosts, self.ranks_per_host),
            Mapping::Cyclic => format!(",(0,{},1)", self.hosts),
            Mapping::Random => seats
                .iter()
                .map(|it| format!(",({},1,1)", it.host))
                .collect(),
        };
        format!("(vector{blocks})")
    }
}
