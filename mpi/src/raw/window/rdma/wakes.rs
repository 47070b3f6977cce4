//! The messages that end the sleep of a rank which waits for a lock in a table.
//!
//! A release is a silent write, so the releaser reads the table afterwards and tells the sleepers
//! whose turn it is. They need no timer then, and the watchdog can prove that they are deadlocked.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytemuck::bytes_of;
use trunkline_datatype::Buffer;
use trunkline_framework::{Guarded, Mode, PmlComm, Request, Subcontext::User};
use trunkline_framework::{flush, note_activity, wait_at_most, wait_for};

use super::super::wire::{BATCH, Header, Opcode};

/// How long a releaser stays in MPI for its messages, which may need a connection first. One that
/// takes longer is probably for a rank that has woken by itself and computes.
const DELIVERY: Duration = Duration::from_millis(100);

pub(in super::super) struct Wakes {
    pml: Arc<PmlComm>,
    received: AtomicU32,
    /// Each ends when its receiver has taken it. The request is dropped before its header.
    sent: Guarded<Vec<(Request, Box<Header>)>>,
}

impl Wakes {
    pub fn new(pml: Arc<PmlComm>) -> Self {
        Self {
            pml,
            received: AtomicU32::new(0),
            sent: Guarded::default(),
        }
    }

    /// Tells `sleepers` that `target`'s lock may be theirs, without waiting. Returns whether there
    /// were any.
    pub fn send(&self, target: usize, sleepers: impl Iterator<Item = u32>) -> bool {
        let mut has_sent = false;
        for rank in sleepers.filter(|&rank| rank < self.pml.size()) {
            let header = Box::new(Header {
                count: target,
                ..Header::new(Opcode::Wake)
            });
            let message = Buffer::of(bytes_of(&*header));
            // SAFETY: the header is kept with the request.
            let request = unsafe {
                self.pml
                    .isend(User, rank, BATCH, &message, Mode::Synchronous)
            };
            self.are_delivered();
            self.sent.with(|sent| sent.push((request, header)));
            has_sent = true;
        }
        if has_sent {
            flush();
        }
        has_sent
    }

    fn are_delivered(&self) -> bool {
        self.sent.with(|sent| {
            sent.retain_mut(|(request, _)| request.take().is_none());
            sent.is_empty()
        })
    }

    /// Waits for a moment, since the program may compute next.
    pub fn deliver(&self) {
        wait_at_most(DELIVERY, || self.are_delivered().then_some(()));
    }

    /// Waits until none is on its way.
    pub fn settle(&self) {
        wait_for(|| self.are_delivered().then_some(()));
    }

    pub fn note_received(&self) {
        self.received.fetch_add(1, SeqCst);
        note_activity();
    }

    /// A sleeper reads it before the table, and sleeps until it changes.
    pub fn received(&self) -> u32 {
        self.received.load(SeqCst)
    }
}
