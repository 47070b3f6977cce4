//! What the ranks of the large job publish, fetch, count and wait for.

use std::ops::Range;

use trunkline_bootstrap::profile::{self, ProfileTotals, RowTotals, Site, Timeline};
use trunkline_bootstrap::snapshot::{
    Cause, Collective, Communicator, Direction, Entry, History, Kind, RANK_BITS, Snapshot,
    Transfer, Wait,
};
use trunkline_bootstrap::traffic::Record;
use trunkline_symbols::CodeAddress;

pub const RANKS: u32 = 100_000;
pub const PER_HOST: u32 = 256;
pub const HOSTS: u32 = RANKS.div_ceil(PER_HOST);
/// Everybody fetches its modex entry.
pub const POPULAR: u32 = RANKS - 1;
/// The one odd rank that does not enter their barrier.
const STRAGGLER: u32 = 77_777;

/// It has 400 bytes.
pub fn modex_entry(rank: u32) -> Vec<u8> {
    rank.to_be_bytes().repeat(100)
}

/// The 26 around it in a grid that is 46 ranks wide and deep.
pub fn neighbours(rank: u32) -> impl Iterator<Item = u32> + Clone {
    let corner = rank + RANKS - (1 + 46 + 46 * 46);
    let around = (0..27).filter(|&at| at != 13);
    around.map(move |at| (corner + at % 3 + at / 3 % 3 * 46 + at / 9 * 46 * 46) % RANKS)
}

pub fn bytes(from: u32, to: u32) -> u64 {
    1 + (u64::from(from) * 7919 + u64::from(to) * 104_729) % 1_000_003
}

pub fn event(rank: u32) -> Record {
    Record::Event {
        seconds: f64::from(RANKS - rank),
        key: "lost-link".into(),
        text: format!("the link from rank {rank} over tcp:eth0 has failed"),
    }
}

/// Every rank has a site of its own, and all but one wait for half of their minute.
pub fn profile(rank: u32) -> ProfileTotals {
    const MINUTE: u64 = 60_000_000_000;
    let late = if rank == STRAGGLER { 0 } else { MINUTE / 8 };
    let row = |offset: u32| RowTotals {
        site: Site {
            call: "MPI_Waitall".into(),
            kind: profile::Kind::PointToPoint,
            stack: vec![CodeAddress {
                object: "/no/such/solver".into(),
                offset: offset.into(),
            }],
            source: None,
        },
        communicator: None,
        counts: [1000, 0, late + 1000, late],
    };
    ProfileTotals {
        duration: MINUTE,
        threads: 1,
        processors: (rank % PER_HOST).to_string(),
        timeline: Timeline {
            shift: 31,
            buckets: vec![[late / 7, 0, 0, 0, 0, 0]; 28],
        },
        rows: [1, 2, 3, 4 + rank].map(row).into(),
        ..ProfileTotals::default()
    }
}

/// Peers and their transport, for `--explain`.
pub fn explanation(rank: u32) -> [(Vec<Range<u32>>, String); 3] {
    let one = |peer| Vec::from_iter(std::iter::once(peer..peer + 1));
    let far = (rank + 4096) % RANKS;
    [(rank, "self"), (rank ^ 1, "sm"), (far, "tcp")].map(|(peer, text)| (one(peer), text.into()))
}

/// Even ranks wait for each other, each with a tag of its own. Odd ranks wait in a barrier, and
/// name `runs` of its members.
pub fn snapshot(job: u64, rank: u32, runs: u32) -> Snapshot {
    let id = |rank: u32| job << RANK_BITS | u64::from(rank % RANKS);
    let communicator = |identity, name: &str, size| Communicator {
        identity,
        name: name.into(),
        size: size as usize,
    };
    let receive = |peer| Transfer {
        direction: Direction::Receive,
        peer: Some(id(peer)),
        tag: Some(rank as i32),
        communicator: Some(communicator(u64::MAX, "MPI_COMM_WORLD", RANKS)),
        internal: false,
        bytes: Some(4096),
        matched: false,
        transport: "tcp:eth0".into(),
    };
    let history = |at| History {
        identity: u64::MAX - at,
        blocking: true,
        count: 1000,
        kinds: u64::MAX / 15 * Kind::Allreduce as u64,
    };
    let mut snapshot = Snapshot::default();
    snapshot.evidence.looked = true;
    snapshot.latest_call = Some("MPI_Waitall".into());
    snapshot.histories = (0..8).map(history).collect();
    let count = u64::from(rank != STRAGGLER);
    let cause = if rank.is_multiple_of(2) || rank == STRAGGLER {
        snapshot.pending = neighbours(rank).take(4).map(receive).collect();
        snapshot.pending_count = 26;
        Cause::Transfer(receive((rank + 2) & !1))
    } else {
        let members = (0..runs).map(|at| id(rank + 2 * at)).chain([id(1)]);
        let mut members = Vec::from_iter(members.map(|id| id..id + 1));
        trunkline_bootstrap::ranges::merge(&mut members);
        Cause::Collective(Collective {
            communicator: communicator(1, "odd", RANKS / 2),
            members,
            entry: Entry {
                kind: Kind::Barrier,
                blocking: true,
                number: 2,
                root: None,
            },
        })
    };
    if rank % 2 == 1 {
        let odd = History {
            identity: 1,
            blocking: true,
            count: 1 + count,
            kinds: 0,
        };
        snapshot
            .histories
            .insert(if rank == STRAGGLER { 0 } else { 8 }, odd);
    }
    let (call, seconds) = (None, 1.0);
    snapshot.waits.push(Wait {
        call,
        seconds,
        cause,
    });
    snapshot
}
