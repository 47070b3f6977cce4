//! The description of a simulated machine. All times are in nanoseconds.

/// Hosts of one kind, and the network between them.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// How many cores share a last-level cache, a NUMA node, a socket and a host.
    pub cores: [usize; 4],
    /// How long a store takes to reach a core that waits for it, if the nearest thing that the two
    /// cores share is each of those.
    pub handoff: [f64; 4],
    /// What a core takes to copy a byte. A reduction takes one and a half times as long.
    pub copy_per_byte: f64,
    /// The least that a copy or a reduction takes, however short it is.
    pub operation: f64,
    /// What a message within a host takes of its sender, and again of its receiver.
    pub local_overhead: f64,
    /// What one copy from another process takes besides its bytes.
    pub system_call: f64,
    /// LogGP's L: the time that a message is on the wire.
    pub latency: f64,
    /// LogGP's o and g: what a message takes of its sender, of its receiver, and of each one's adapter.
    /// The ranks of a host share one adapter.
    pub overhead: f64,
    /// LogGP's G: what each byte takes of an adapter.
    pub per_byte: f64,
    /// The longest message that is sent before its receive is posted. Longer ones move by RDMA.
    pub eager_limit: u64,
}

/// The bytes of a cache line.
pub(crate) const LINE: usize = 64;
pub(crate) const COMBINE_PER_COPY: f64 = 1.5;

impl Machine {
    /// Two sockets of 128 cores, on a network of 200 Gbit/s with a one-way time of 1.5 µs.
    pub const CLUSTER: Self = Self {
        cores: [8, 32, 128, 256],
        handoff: [40.0, 100.0, 130.0, 220.0],
        copy_per_byte: 0.1,
        operation: 3.0,
        local_overhead: 50.0,
        system_call: 500.0,
        latency: 1000.0,
        overhead: 250.0,
        per_byte: 0.04,
        eager_limit: 12 << 10,
    };

    pub(crate) fn handoff_between(&self, one: usize, other: usize) -> f64 {
        let level = (self.cores.iter()).position(|cores| one / cores == other / cores);
        self.handoff[level.expect("a host has both cores")]
    }

    /// How soon after each other a core can fetch lines that do not depend on each other.
    pub(crate) fn line_gap(&self) -> f64 {
        LINE as f64 * self.copy_per_byte
    }

    /// The one-way time of a short message between hosts.
    pub(crate) fn one_way(&self) -> f64 {
        self.latency + 2.0 * self.overhead
    }
}
