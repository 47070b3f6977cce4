//! The cost model by which collectives between hosts choose their algorithms. It is LogGP, with the
//! figures that the transports give. All ranks must choose alike, so they agree on those figures.
//!
//! Times are in nanoseconds. `cargo xtask scale` checks the choices in a simulator.

use trunkline_framework::Route;

use crate::tuning::Overrides;

/// The most that a rank holds for others, or in addition to its own buffers.
pub(crate) const STAGING_LIMIT: usize = 64 << 20;

/// A reduction reads two operands where a copy reads one, and each writes once.
const COMBINE_PER_COPY: f64 = 1.5;

/// What the ranks agree on: the lowest of each that any of them has measured or been told.
pub(crate) type Figures = [i64; 3];

/// The latency, the bandwidth in Mbit/s and the eager limit of a route.
pub(crate) fn figures_of(route: &Route) -> Option<Figures> {
    let first = route.chosen.first()?.figures;
    let rails = route.chosen.iter().map(|rail| rail.figures.bandwidth_mbps);
    let figures = [
        first.latency_ns,
        rails.fold(0, u64::saturating_add),
        first.eager_limit,
    ];
    Some(figures.map(|figure| figure.clamp(1, 1 << 40) as i64))
}

#[derive(Clone, Copy)]
pub(crate) struct Model {
    /// The one-way time of a short message between hosts.
    latency: f64,
    /// The time that each message takes of its sender, of its receiver, and of their adapters.
    gap: f64,
    per_byte: f64,
    eager_limit: usize,
    /// The one-way time of a short message within a host.
    local_latency: f64,
    copy_per_byte: f64,
    /// How many ranks of a host use its adapter at once.
    lanes: f64,
    overrides: Overrides,
}

/// How to run a broadcast or a reduction.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    /// How many ranks meet in each round; a power of two.
    pub radix: usize,
    /// Whether the data is divided among the ranks and gathered again.
    pub divides: bool,
    time: f64,
}

impl Plan {
    /// For ranks that have agreed on no model.
    pub fn binary(divides: bool) -> Self {
        Self {
            radix: 2,
            divides,
            time: 0.0,
        }
    }
}

/// The rounds of an algorithm of this `radix` on `size` ranks: the distance between the ranks that
/// meet in each, and how many they are.
pub(crate) fn digits(
    size: usize,
    radix: usize,
) -> impl DoubleEndedIterator<Item = (usize, usize)> + Clone {
    let bits = radix.ilog2();
    let digit = move |round| {
        let distance = 1usize << (round * bits);
        (distance, radix.min(size.div_ceil(distance)))
    };
    (0..size.next_power_of_two().ilog2().div_ceil(bits)).map(digit)
}

/// The power of two, from `first` to at most `last`, after which `time` stops falling; and its time.
fn cheapest(first: usize, last: usize, time: impl Fn(usize) -> f64) -> (usize, f64) {
    let mut best = (first, time(first));
    while 2 * best.0 <= last {
        match time(2 * best.0) {
            time if time < best.1 => best = (2 * best.0, time),
            _ => break,
        }
    }
    best
}

impl Model {
    /// The figures of a fast network and of the transport `sm`, for where none are known.
    pub const REMOTE: Figures = [1500, 100_000, 8 << 10];
    pub const LOCAL: Figures = [200, 80_000, 0];

    /// A rank can start `sends_per_latency` messages before the first has arrived.
    pub const fn new(
        remote: Figures,
        local: Figures,
        sends_per_latency: usize,
        overrides: Overrides,
    ) -> Self {
        Self {
            latency: remote[0] as f64,
            gap: remote[0] as f64 / sends_per_latency as f64,
            per_byte: 8000.0 / remote[1] as f64,
            eager_limit: remote[2] as usize,
            local_latency: local[0] as f64,
            copy_per_byte: 8000.0 / local[1] as f64,
            lanes: 1.0,
            overrides,
        }
    }

    /// The model for each of so many ranks of a host that send at once.
    pub fn shared_by(self, lanes: usize) -> Self {
        Self {
            lanes: lanes as f64,
            ..self
        }
    }

    /// The model for data that takes so many `messages` one after the other.
    pub fn with_messages(self, messages: usize) -> Self {
        Self {
            gap: self.gap * messages as f64,
            latency: self.latency * messages as f64,
            ..self
        }
    }

    /// A round in which so many `ranks` each send `len` bytes to every other.
    fn round(&self, ranks: usize, len: usize) -> f64 {
        let (peers, gap) = ((ranks - 1) as f64, self.gap);
        let sending = peers * self.lanes * gap.max(len as f64 * self.per_byte);
        let eager = (self.latency - gap + sending).max(2.0 * peers * gap);
        match len > self.eager_limit {
            true => eager + 2.0 * (self.latency + (peers - 1.0) * gap),
            false => eager,
        }
    }

    /// Rounds that each move all `len` bytes, and do `work` for each byte that arrives.
    fn whole(&self, size: usize, radix: usize, len: usize, work: f64) -> f64 {
        let round = |(_, ranks)| self.round(ranks, len) + ((ranks - 1) * len) as f64 * work;
        digits(size, radix).map(round).sum()
    }

    /// Rounds that gather or scatter `total` bytes, of which each rank has a share.
    fn spread(&self, size: usize, radix: usize, total: usize) -> f64 {
        let round = |(distance, ranks)| self.round(ranks, total / size * distance);
        digits(size, radix).map(round).sum()
    }

    fn best_radix(&self, size: usize, time: impl Fn(usize) -> f64) -> (usize, f64) {
        match self.overrides.radix {
            Some(radix) => (radix, time(radix)),
            None => cheapest(2, size.next_power_of_two(), time),
        }
    }

    fn plan(&self, size: usize, len: usize, work: f64, limit: Option<usize>) -> Plan {
        let plan = |divides, (radix, time)| Plan {
            radix,
            divides,
            time,
        };
        let whole = self.best_radix(size, |radix| self.whole(size, radix, len, work));
        // Dividing doubles the rounds, which only saves time if the bytes take more than a gap.
        let is_short = (len as f64) * (self.per_byte * self.lanes + work) < self.gap;
        if limit.map_or(is_short, |limit| len <= limit) {
            return plan(false, whole);
        }
        let divided = |radix| 2.0 * self.spread(size, radix, len) + len as f64 * work;
        match self.best_radix(size, divided) {
            divided if limit.is_some() || divided.1 < whole.1 => plan(true, divided),
            _ => plan(false, whole),
        }
    }

    fn combine_per_byte(&self) -> f64 {
        COMBINE_PER_COPY * self.copy_per_byte
    }

    pub fn bcast(&self, size: usize, len: usize) -> Plan {
        self.plan(size, len, 0.0, self.overrides.bcast_tree_limit)
    }

    /// In how many segments a broadcast goes to so many `hosts`, each of which copies one segment while
    /// the next arrives.
    pub fn bcast_segments(&self, hosts: usize, len: usize) -> usize {
        let time = |segments: usize| {
            let (sent, copied) = (
                self.bcast(hosts, len / segments).time,
                (len / segments) as f64 * self.copy_per_byte,
            );
            sent + (segments - 1) as f64 * (sent.max(copied) + self.latency) + copied
        };
        match len as f64 * self.copy_per_byte > self.latency {
            true => cheapest(1, len, time).0,
            false => 1,
        }
    }

    pub fn reduction(&self, size: usize, len: usize) -> Plan {
        let limit = self.overrides.reduce_whole_limit;
        self.plan(size, len, self.combine_per_byte(), limit)
    }

    /// The radix of a barrier, or of a scan of `len` bytes.
    pub fn radix_for_whole(&self, size: usize, len: usize) -> usize {
        let time = |radix| self.whole(size, radix, len, self.combine_per_byte());
        self.best_radix(size, time).0
    }

    /// The radix of a gather, a scatter or an allgather of `total` bytes.
    pub fn radix_for_spread(&self, size: usize, total: usize) -> usize {
        let time = |radix| self.spread(size, radix, total);
        self.best_radix(size, time).0
    }

    /// Whether the latencies of a ring are lost in the time that blocks of `len` bytes take. A ring
    /// then wins, since its messages cross no other's path.
    pub fn suits_ring(&self, len: usize) -> bool {
        len as f64 * self.per_byte > 16.0 * self.round(2, len).min(3.0 * self.latency)
    }

    /// The longest block for which a message of its own costs more than copying it on the way.
    pub fn relay_limit(&self) -> usize {
        let limit = 2.0 * self.gap / (self.per_byte + self.copy_per_byte);
        self.overrides.relay_limit.unwrap_or(limit as usize)
    }

    /// Whether a binomial tree is better for the blocks of a gather or a scatter than a message for each.
    pub fn relays_for_root(&self, size: usize, len: usize) -> bool {
        len <= self.relay_limit() && self.spread(size, 2, size * len) < self.round(size, len)
    }

    /// The times of an all-to-all of blocks of `len` bytes: pairwise, and by Bruck's algorithm.
    fn alltoall(&self, size: usize, len: usize) -> (f64, f64) {
        let copies = (size * len) as f64 * self.copy_per_byte;
        let rounds = digits(size, 2).count() as f64;
        let relayed = rounds * (self.round(2, size / 2 * len) + copies) + 2.0 * copies;
        (self.round(size, len), relayed)
    }

    /// Whether Bruck's algorithm is the better one.
    pub fn relays_alltoall(&self, size: usize, len: usize) -> bool {
        let (pairwise, relayed) = self.alltoall(size, len);
        (self.overrides.relay_limit).map_or(relayed < pairwise, |limit| len <= limit)
    }

    fn best_leaders(&self, most: usize, time: impl Fn(usize) -> f64) -> usize {
        (self.overrides.leaders).map_or_else(|| cheapest(1, most, time).0, |set| set.min(most))
    }

    fn sliced_reduction(&self, hosts: usize, leaders: usize, len: usize) -> f64 {
        let slice = len / leaders;
        let sharing = if leaders > 1 {
            8.0 * self.local_latency
        } else {
            0.0
        };
        let copies = (2 * slice) as f64 * self.copy_per_byte;
        self.shared_by(leaders).reduction(hosts, slice).time + copies + sharing
    }

    /// How many ranks of each host, at `most`, take a slice of a reduction to the other hosts.
    pub fn leaders_for_reduction(&self, hosts: usize, most: usize, len: usize) -> usize {
        self.best_leaders(most, |leaders| self.sliced_reduction(hosts, leaders, len))
    }

    /// Whether in a reduce-scatter one leader sends each host its elements sooner than so many
    /// `leaders` run an allreduce. No host gets more than the `longest` share of the `len` bytes.
    pub fn reduces_to_owners(
        &self,
        hosts: usize,
        leaders: usize,
        len: usize,
        longest: usize,
    ) -> bool {
        let received = hosts * longest;
        let work = received as f64 * (self.copy_per_byte + self.combine_per_byte());
        let is_sooner =
            self.round(hosts, longest) + work < self.sliced_reduction(hosts, leaders, len);
        received <= STAGING_LIMIT && is_sooner && (leaders == 1 || self.overrides.leaders.is_none())
    }

    /// The same for an all-to-all of blocks of `len` bytes among `ranks` on each host.
    pub fn leaders_for_alltoall(
        &self,
        hosts: usize,
        ranks: usize,
        most: usize,
        len: usize,
    ) -> usize {
        /// How often a leader copies what it relays.
        const COPIES: f64 = 5.0;
        self.best_leaders(most, |leaders| {
            let bundle = ranks * ranks.div_ceil(leaders) * len;
            let (pairwise, relayed) = self.shared_by(leaders).alltoall(hosts, bundle);
            pairwise.min(relayed) + COPIES * (hosts * bundle) as f64 * self.copy_per_byte
        })
    }

    /// Whether so many short `messages` through one host's adapter take longer than collecting them at
    /// the leaders, which first tell each other the lengths in `rounds` more rounds.
    pub fn bundles(&self, messages: usize, hosts: usize, rounds: usize) -> bool {
        let bundled = hosts as f64 * self.gap + rounds as f64 * self.latency;
        let is_forced = self.overrides.leaders.is_some();
        is_forced || messages as f64 * self.gap > bundled + 16.0 * self.local_latency
    }

    /// Whether one rank combines operands of `len` bytes from all sooner than `ranks` on each of the
    /// `hosts` can exchange theirs.
    pub fn centralises(&self, hosts: usize, ranks: usize, len: usize) -> bool {
        let work = self.per_byte + 2.0 * self.copy_per_byte + self.combine_per_byte();
        let total = hosts * ranks * len;
        let central = 2.0 * self.whole(hosts, 2, 0, 0.0) + total as f64 * work;
        let is_forced = self.overrides.leaders.is_some();
        len <= self.relay_limit()
            && total <= STAGING_LIMIT
            && (is_forced || central < self.shared_by(ranks).whole(hosts, 2, len, 0.0))
    }
}
