//! Model checks of the rings and the sleep protocol. A missed wake-up shows as a deadlock.

use crate::ring::{Outgoing, Reader, Ring, Writer};
use crate::sleep::{Sleeper, Waiters};
use loom::sync::{Arc, Condvar, Mutex};
use loom::thread;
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
        let mut writer = Writer::new(&self.ring);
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
        let mut reader = Reader::new(&self.ring);
        let mut expected = [0; 3];
        while expected.iter().sum::<u64>() < count as u64 {
            let Some(frame) = reader.peek(shared) else {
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
                self.waiters
                    .wake_all(|id| self.doorbells[id as usize].ring());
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
