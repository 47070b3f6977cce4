//! Many modules in one process, whose turns a test chooses.

use super::*;
use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use trunkline_plugin_sdk::abi::{self, Bytes, ErrorInfo, SinkTable, Status};

type Frames = Vec<(PeerId, Header, Vec<u8>)>;

unsafe extern "C" fn deliver(frames: *mut (), from: PeerId, header: Header, data: Bytes) -> u32 {
    // SAFETY: the module passes the sink's context and lends the payload.
    let (frames, data) = unsafe { (&mut *frames.cast::<Frames>(), data.as_slice()) };
    frames.push((from, header, data.to_vec()));
    [abi::FLOW_CONTINUE, abi::FLOW_ENOUGH][header.low as usize % 2]
}

extern "C" fn place(_: *mut (), _: PeerId, _: Header, _: usize) -> *mut u8 {
    std::ptr::null_mut()
}

extern "C" fn placed(_: *mut (), _: PeerId, _: Header, _: usize) {}

extern "C" fn complete(_: *mut (), _: u64, _: Status) {}

extern "C" fn failed(_: *mut (), _: PeerId, _: *const ErrorInfo) {}

/// The ranks of one host, and what each has sent to each and is yet to arrive.
struct Host {
    ranks: Vec<Sm>,
    under_way: FxHashMap<(PeerId, usize), VecDeque<(u64, usize)>>,
    sent: u64,
}

impl Host {
    fn new(size: u32) -> Self {
        static JOBS: AtomicU64 = AtomicU64::new(0);
        let job = u64::from(std::process::id()) << 32 | JOBS.fetch_add(1, Relaxed) << 24;
        let settings = Settings {
            single_copy: false,
            use_proc: true,
            fragment: 16 << 10,
        };
        let start = |rank| {
            let process = Process {
                id: job | u64::from(rank),
                host: 0,
                secret: [0; 32],
                flags: 0,
                local_size: size,
            };
            let mut module = Sm::new(&process, settings).unwrap();
            module.idle_period_ends += 3600 * IDLE_PERIOD;
            module
        };
        Self {
            ranks: (0..size).map(start).collect(),
            under_way: FxHashMap::default(),
            sent: 0,
        }
    }

    /// Returns whether there was room.
    fn send(&mut self, from: usize, to: usize, len: usize) -> bool {
        let (process, address) = (&self.ranks[to].process.clone(), self.ranks[to].address());
        let (sender, addresses) = (&mut self.ranks[from], &[&address[..]]);
        let link = sender.add_peer(&Peer { process, addresses }).unwrap();
        self.sent += 1;
        let (low, high) = (self.sent, 0);
        let (header, payload) = (Header { low, high }, vec![low as u8; len]);
        let sent = sender.send_inline(link.endpoint, header, &payload, SendFlags(0));
        let is_sent = sent.unwrap() == Sent::Done;
        let under_way = self.under_way.entry((sender.process.id, to)).or_default();
        under_way.extend(is_sent.then_some((low, len)));
        is_sent
    }

    /// Makes one thorough poll, and checks what arrives. Returns whether anything happened.
    fn poll(&mut self, rank: usize) -> bool {
        let mut frames = Frames::new();
        let table = SinkTable {
            size: size_of::<SinkTable>() as u32,
            context: (&raw mut frames).cast(),
            deliver,
            place,
            placed,
            complete,
            failed,
        };
        // SAFETY: the frames outlive the sink, and are left alone while that is in use.
        let events = self.ranks[rank].progress(&mut unsafe { Sink::from_raw(&table) }, true);
        for (from, header, data) in frames {
            let expected = self.under_way.get_mut(&(from, rank)).unwrap().pop_front();
            assert_eq!(Some((header.low, data.len())), expected);
            assert!(data == vec![header.low as u8; data.len()], "wrong data");
        }
        events.unwrap() > 0
    }

    fn settle(&mut self) {
        // Answering a recall is no event.
        for _ in 0..2 {
            while (0..self.ranks.len()).fold(false, |busy, rank| self.poll(rank) | busy) {}
        }
        assert!(self.under_way.values().all(VecDeque::is_empty));
    }

    fn end_period(&mut self, rank: usize) {
        let Sm {
            receiver, peers, ..
        } = &mut self.ranks[rank];
        receiver.recall_idle(&peers.exchange.doorbell);
    }

    fn has_fast_box(&self, from: usize, to: usize) -> bool {
        (self.ranks[to].receiver.writers()).any(|it| it == self.ranks[from].process.id)
    }

    /// The memory that the kernel has given to a rank's segment.
    fn resident(&self, rank: usize) -> u64 {
        let file = std::fs::metadata(format!("/proc/self/fd/{}", self.ranks[rank].key as u32));
        512 * std::os::unix::fs::MetadataExt::blocks(&file.unwrap())
    }

    fn is_woken(&self, rank: usize) -> bool {
        self.ranks[rank].peers.exchange.doorbell.receive().is_some()
    }
}

#[test]
fn recalls_at_any_moment_lose_nothing_and_in_the_end_free_every_box() {
    for seed in 0..6 {
        let (mut host, mut random) = (
            Host::new([2, 12][seed % 2]),
            fastrand::Rng::with_seed(seed as u64),
        );
        let (talkers, mut returns) = (host.ranks.len().min(4), 0);
        for _ in 0..8000 {
            let rank = random.usize(..talkers);
            let other = (rank + random.usize(1..talkers)) % talkers;
            let had_box = host.has_fast_box(other, rank);
            match random.u8(..20) {
                0..2 => {
                    for _ in 0..random.u8(1..8) {
                        host.send(rank, other, [8, 100, 300, 16 << 10][random.usize(..4)]);
                    }
                }
                2..7 => host.end_period(rank),
                _ => _ = host.poll(rank),
            }
            returns += u32::from(had_box && !host.has_fast_box(other, rank));
        }
        assert!(returns > 10, "seed {seed}: {returns}");
        // Enough for the next question to a writer that has been asked in vain.
        for _ in 0..32 {
            host.settle();
            (0..talkers).for_each(|rank| host.end_period(rank));
        }
        for rank in 0..talkers {
            assert_eq!(
                host.ranks[rank].receiver.writers().count(),
                0,
                "seed {seed}"
            );
            assert!(host.resident(rank) < 2 * size_of::<Ring>() as u64);
        }
    }
}

#[test]
fn a_busy_peer_gets_the_box_of_an_idle_one_and_not_that_of_a_busy_one() {
    let (mut host, latecomer) = (Host::new(FAST_BOXES as u32 + 2), FAST_BOXES + 1);
    for from in 1..=latecomer {
        assert!((0..16).all(|_| host.send(from, 0, 8)));
        host.settle();
    }
    let idle = 7;
    for round in 0..60 {
        assert!(round > 16 || !host.has_fast_box(latecomer, 0));
        assert!((0..500).all(|_| host.send(latecomer, 0, 8)));
        assert!((1..latecomer).all(|from| from == idle || host.send(from, 0, 8)));
        host.settle();
    }
    assert!((1..=latecomer).all(|from| host.has_fast_box(from, 0) == (from != idle)));
}

#[test]
fn a_writer_that_is_away_keeps_its_box_and_may_write_on() {
    let mut host = Host::new(2);
    assert!((0..20).all(|_| host.send(1, 0, 300)));
    host.settle();
    for _ in 0..100 {
        host.end_period(0);
        host.poll(0);
    }
    assert!(host.send(1, 0, 300));
    host.settle();
    assert!(host.has_fast_box(1, 0));
}

#[test]
fn a_reader_of_revision_0_is_told_nothing_new() {
    let mut host = Host::new(12);
    host.ranks[0].segment.owner.revision.store(0, Relaxed);
    for from in 1..12 {
        assert!((0..20).all(|_| host.send(from, 0, 300)));
        host.settle();
        assert!(host.has_fast_box(from, 0));
    }
    assert!(!host.ranks[0].receiver.has_recallable_boxes());
}

#[test]
fn hundreds_of_blocked_senders_sleep_until_there_is_room() {
    let mut host = Host::new(400);
    for from in 1..400 {
        while host.send(from, 0, 16 << 10) {}
        let wait = host.ranks[from].arm();
        assert!(
            matches!(wait, Wait::Sleep { timeout: None, .. }),
            "{wait:?}"
        );
    }
    assert!(!(1..400).any(|from| host.is_woken(from)));
    let mut woken = 0;
    while woken == 0 && host.poll(0) {
        woken = (1..400).filter(|&from| host.is_woken(from)).count();
    }
    assert!((1..=8).contains(&woken), "{woken}");
    while host.poll(0) {}
    // None of them writes again, and the reader must not sleep for good on the rest.
    while matches!(
        host.ranks[0].arm(),
        Wait::Sleep {
            timeout: Some(WAKE_PAUSE),
            ..
        }
    ) {
        host.poll(0);
    }
    woken += (1..400).filter(|&from| host.is_woken(from)).count();
    assert_eq!(woken, 399);
}

#[test]
fn only_a_host_with_few_ranks_sleeps_with_a_membarrier() {
    let is_offered = membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
    for (size, expected) in [(8, is_offered), (9, false)] {
        let host = Host::new(size);
        let promise = host.ranks[0].segment.owner.fences_for_peers.load(Relaxed);
        assert_eq!(
            (host.ranks[0].membarrier, promise != 0),
            (expected, expected)
        );
    }
}
