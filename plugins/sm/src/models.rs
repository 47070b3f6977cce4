//! Model checks of the rings, the sleep protocol and the recall of fast boxes. A missed
//! wake-up shows as a deadlock.

use crate::fast_box::Taken;
use crate::ring::{Outgoing, Reader, Ring, Writer};
use crate::segment::kind;
use crate::sleep::{Sleeper, Waiters};
use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;
use std::sync::atomic::Ordering::Relaxed;
use trunkline_plugin_sdk::Header;

type SmallRing = Ring<2, 8>;

/// Like a datagram socket: a ring stays until it is heard.
#[derive(Default)]
struct Doorbell(Mutex<bool>, Condvar);

impl Doorbell {
    fn ring(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }

    fn wait(&self) {
        let mut rung = self.0.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.1.wait(rung).unwrap();
        }
    }
}

struct Segment {
    ring: SmallRing,
    sleeper: Sleeper,
    waiters: Waiters<2>,
    /// The reader's, then each writer's.
    doorbells: [Doorbell; 3],
}

impl Segment {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            ring: Ring::new(),
            sleeper: Sleeper::default(),
            waiters: Waiters::new(),
            doorbells: Default::default(),
        })
    }

    /// Sends frames of these lengths, and sleeps when there is no room.
    fn send(&self, id: u64, lengths: &[usize], shared: bool) {
        let mut writer = Writer::new(&self.ring, false);
        for (number, &len) in (0..).zip(lengths) {
            let (low, high) = (id, number);
            let frame = Outgoing::new(0, Header { low, high }, len);
            let fill = |payload: &mut [u8]| payload.fill((16 * id + number) as u8);
            while !(if shared {
                self.ring.push_shared(id, frame, fill)
            } else {
                writer.push(frame, fill)
            }) {
                assert!(self.waiters.join(id));
                if !(if shared {
                    self.ring.has_shared_room()
                } else {
                    writer.has_room()
                }) {
                    self.doorbells[id as usize].wait();
                }
            }
            if self.sleeper.take(false) {
                self.doorbells[0].ring();
            }
        }
    }

    /// Receives `count` frames, checks their order and data, and sleeps when there is none.
    fn receive(&self, count: usize, shared: bool) {
        let mut reader = Reader::new(&self.ring, false);
        let (mut expected, mut next_waiter, mut owes_wakes) = ([0; 3], 0, false);
        let ring = |id| self.doorbells[id as usize].ring();
        while expected.iter().sum::<u64>() < count as u64 {
            let Some(frame) = reader.peek(shared) else {
                if owes_wakes {
                    owes_wakes = self.waiters.wake_some(&mut next_waiter, 1, ring);
                    continue;
                }
                self.sleeper.announce();
                if reader.is_empty() {
                    self.doorbells[0].wait();
                }
                self.sleeper.withdraw();
                continue;
            };
            let Header {
                low: id,
                high: number,
            } = frame.header;
            assert_eq!(number, expected[id as usize]);
            assert!(!shared || frame.from == id);
            assert!(
                frame
                    .payload
                    .iter()
                    .all(|&byte| byte == (16 * id + number) as u8)
            );
            expected[id as usize] += 1;
            if reader.release(frame) {
                owes_wakes = self.waiters.wake_some(&mut next_waiter, 1, ring);
            }
        }
    }
}

fn check(preemptions: usize, writers: &'static [&'static [usize]]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let segment = Segment::new();
        let shared = writers.len() > 1;
        let start = |(id, lengths): (u64, &&'static [usize])| {
            let (segment, lengths) = (segment.clone(), *lengths);
            thread::spawn(move || segment.send(id, lengths, shared))
        };
        let threads: Vec<_> = (1..).zip(writers).map(start).collect();
        segment.receive(writers.iter().map(|lengths| lengths.len()).sum(), shared);
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn one_writer_reuses_slots_and_nobody_oversleeps() {
    check(2, &[&[8, 40, 0]]);
}

#[test]
fn one_writer_wraps_around_the_lines() {
    check(2, &[&[41, 128, 128, 128, 128]]);
}

#[test]
fn two_writers_share_a_fifo() {
    check(2, &[&[8], &[33]]);
}

#[test]
fn two_writers_wait_for_room_in_a_fifo() {
    check(1, &[&[8, 100], &[33, 0]]);
}

/// A segment with one fast box, and rings that never fill.
struct Lender {
    fifo: Ring<8, 8>,
    fast_box: Ring<4, 8>,
    taken: Taken,
    sleeper: Sleeper,
    doorbell: Doorbell,
}

impl Lender {
    /// Sends so many frames. Before each it takes the box if it can, or answers a recall.
    fn send(&self, id: u64, frames: u64) {
        let mut writer = None::<Writer<'_, 4, 8>>;
        let push = |writer: &mut Option<Writer<'_, 4, 8>>, kind, high| {
            let frame = Outgoing::new(kind, Header { low: id, high }, 0);
            if let Some(writer) = writer {
                return assert!(writer.push(frame, |_| {}));
            }
            // A writer that the reader overtakes between its two looks finds no room.
            while !self.fifo.push_shared(id, frame, |_| {}) {
                thread::yield_now();
            }
        };
        for number in 0..frames {
            if writer.as_ref().is_some_and(|it| it.recall().is_some()) {
                push(&mut writer.take(), kind::LEAVE, 0);
            } else if writer.is_none() && self.taken.take(1).is_some() {
                push(&mut None, kind::JOIN, 0);
                writer = Some(Writer::new(&self.fast_box, false));
            }
            push(&mut writer, kind::DATA, number);
            if self.sleeper.take(false) {
                self.doorbell.ring();
            }
        }
    }

    /// Receives `count` frames in order, and recalls the box at every chance. Returns how often a
    /// writer took it.
    fn receive(&self, count: u64) -> u32 {
        let (mut fifo, mut fast_box) = (Reader::new(&self.fifo, false), None);
        let (mut expected, mut joins) = ([0; 3], 0);
        while expected.iter().sum::<u64>() < count {
            let from_fifo = fifo.peek(true).map(|it| {
                let read = (it.kind, it.header);
                fifo.release(it);
                read
            });
            let read = from_fifo.or_else(|| {
                let reader: &mut Reader<'_, 4, 8> = fast_box.as_mut()?;
                reader.recall(0);
                let frame = reader.peek(false)?;
                let read = (frame.kind, frame.header);
                reader.release(frame);
                Some(read)
            });
            match read {
                Some((kind::JOIN, _)) => {
                    assert!(fast_box.is_none());
                    (fast_box, joins) = (Some(Reader::new(&self.fast_box, false)), joins + 1);
                }
                Some((kind::LEAVE, _)) => {
                    fast_box = None;
                    self.fast_box.clear();
                    self.taken.free(0);
                }
                Some((_, Header { low: id, high })) => {
                    assert_eq!(high, expected[id as usize]);
                    expected[id as usize] += 1;
                }
                None => {
                    self.sleeper.announce();
                    if fifo.is_empty() && fast_box.as_ref().is_none_or(Reader::is_empty) {
                        self.doorbell.wait();
                    }
                    self.sleeper.withdraw();
                }
            }
        }
        joins
    }
}

/// Also checks that in some order of events the box is taken a second time.
fn check_recalls(preemptions: usize, writers: &'static [u64]) {
    let most_joins = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
    let seen = most_joins.clone();
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let lender = Arc::new(Lender {
            fifo: Ring::new(),
            fast_box: Ring::new(),
            taken: Taken::default(),
            sleeper: Sleeper::default(),
            doorbell: Doorbell::default(),
        });
        let start = |(id, &frames)| {
            let lender = lender.clone();
            thread::spawn(move || lender.send(id, frames))
        };
        let threads: Vec<_> = (1..).zip(writers).map(start).collect();
        seen.fetch_max(lender.receive(writers.iter().sum()), Relaxed);
        threads.into_iter().for_each(|it| it.join().unwrap());
    });
    assert_eq!(most_joins.load(Relaxed), 2);
}

#[test]
fn frames_stay_in_order_when_a_recall_races_with_the_writer() {
    check_recalls(2, &[3]);
}

#[test]
fn a_recalled_fast_box_passes_to_another_writer() {
    check_recalls(1, &[2, 1]);
}
