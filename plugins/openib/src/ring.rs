//! A ring into which a busy peer writes small frames by RDMA, and which its reader polls.
//!
//! Such a write raises no event, so a reader that wants to sleep must be sure to get one. It writes
//! a new sleep number into the writer's memory, and then reads how many slots the writer has
//! filled. The writer publishes that count and then looks at the number, so each frame is either
//! counted or followed by a wake-up. Every shared counter is one byte, which cannot be torn.

use crate::slot::{self, WORDS};
use crate::verbs::sys::*;
use crate::verbs::{Device, Mapping};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering, fence};
use std::{io, slice};
use trunkline_plugin_sdk::Header;

const SLOTS: u8 = 64;
const SLOT_LEN: usize = 8 * WORDS;
const RING_LEN: usize = SLOTS as usize * SLOT_LEN;
/// The offsets of the counters in the writer's memory, each on a cache line of its own.
const CONSUMED: usize = 0;
const SLEEP_NUMBER: usize = 64;
const WRITTEN: usize = 128;

/// Memory of the peer's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Place {
    pub address: u64,
    pub key: u32,
}

impl Place {
    fn of(memory: &Mapping) -> Self {
        Self {
            address: memory.base() as u64,
            key: memory.pinned.remote_key(),
        }
    }

    fn at(self, offset: usize) -> Self {
        Self {
            address: self.address + offset as u64,
            ..self
        }
    }
}

/// # Safety
/// `offset` must lie within the mapping.
#[inline(always)]
unsafe fn counter(memory: &Mapping, offset: usize) -> &AtomicU8 {
    // SAFETY: the caller vouches for the offset, and the processor accesses the byte only thus.
    unsafe { AtomicU8::from_ptr(memory.base().add(offset)) }
}

/// The sending end.
pub struct Writer {
    /// The longest payload plus one, or 0 until the reader has granted its ring.
    limit: usize,
    written: u8,
    /// The latest sleep number for which the reader has been woken.
    woken: u8,
    ring: u64,
    request: ibv_send_wr,
    piece: ibv_sge,
    staged: [AtomicU64; WORDS],
    counters: Mapping,
}

// SAFETY: the request points only into the writer itself, and only while it is being posted.
unsafe impl Send for Writer {}

impl Writer {
    pub fn new(device: &Device) -> io::Result<Self> {
        let access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        Ok(Self {
            limit: 0,
            written: 0,
            woken: 0,
            ring: 0,
            request: ibv_send_wr {
                opcode: IBV_WR_RDMA_WRITE,
                num_sge: 1,
                ..Default::default()
            },
            piece: ibv_sge::default(),
            staged: [0; WORDS].map(AtomicU64::new),
            counters: Mapping::new(device, WRITTEN + 1, access)?,
        })
    }

    pub fn counters(&self) -> Place {
        Place::of(&self.counters)
    }

    /// Starts to use a ring, with writes of at most `max_inline` bytes.
    pub fn open(&mut self, ring: Place, max_inline: usize) {
        (self.ring, self.request.key_or_queue) = (ring.address, ring.key);
        self.limit = (max_inline - slot::OVERHEAD).min(slot::MOST_PAYLOAD) + 1;
    }

    pub fn is_open(&self) -> bool {
        self.limit > 0
    }

    #[inline(always)]
    fn counter<const OFFSET: usize>(&self) -> &AtomicU8 {
        const { assert!(OFFSET <= WRITTEN) };
        // SAFETY: the mapping reaches to `WRITTEN`.
        unsafe { counter(&self.counters, OFFSET) }
    }

    #[inline(always)]
    pub fn takes(&self, payload: usize) -> bool {
        let consumed = self.counter::<CONSUMED>().load(Ordering::Relaxed);
        payload < self.limit && self.written.wrapping_sub(consumed) < SLOTS
    }

    /// The request that writes a frame which the ring [`takes`](Self::takes), if it is posted inline.
    #[inline(always)]
    pub fn stage(&mut self, sequence: u8, header: Header, payload: &[u8]) -> &mut ibv_send_wr {
        self.piece.length = slot::encode(&self.staged, sequence, header, payload) as u32;
        self.piece.addr = self.staged.as_ptr() as u64;
        self.request.sg_list = &self.piece;
        self.request.target = self.ring + u64::from(self.written % SLOTS) * SLOT_LEN as u64;
        &mut self.request
    }

    /// Follows the posting of a frame. Returns whether the reader must be woken.
    #[inline(always)]
    pub fn publish(&mut self) -> bool {
        self.written = self.written.wrapping_add(1);
        (self.counter::<WRITTEN>()).store(self.written, Ordering::Relaxed);
        // Pairs with the order of the reader's write and read on its queue pair.
        fence(Ordering::SeqCst);
        let number = self.counter::<SLEEP_NUMBER>().load(Ordering::Relaxed);
        std::mem::replace(&mut self.woken, number) != number
    }
}

/// Whether a frame would end the reader's sleep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    /// It would not.
    Polled,
    /// The question is under way, and its completion ends any sleep.
    Asked { is_woken: bool },
    /// It would, unless it is among those that the answer counts.
    Answered,
}

/// The receiving end.
pub struct Reader {
    consumed: u8,
    /// The count that the writer has been given.
    reported: u8,
    sleep_number: u8,
    pub watch: Watch,
    counters: Place,
    /// The slots, and then a byte for the writer's count.
    memory: Mapping,
}

impl Reader {
    pub fn new(device: &Device, counters: Place) -> io::Result<Self> {
        Ok(Self {
            consumed: 0,
            reported: 0,
            sleep_number: 0,
            watch: Watch::Polled,
            counters,
            memory: Mapping::new(device, RING_LEN + 1, IBV_ACCESS_REMOTE_WRITE)?,
        })
    }

    pub fn ring(&self) -> Place {
        Place::of(&self.memory)
    }

    #[inline(always)]
    fn next_slot(&self) -> &[AtomicU64; WORDS] {
        let offset = usize::from(self.consumed % SLOTS) * SLOT_LEN;
        // SAFETY: the slot lies within the mapping, and is aligned.
        unsafe { &*self.memory.base().add(offset).cast() }
    }

    pub fn has_frame(&self, sequence: u8) -> bool {
        slot::decode(self.next_slot(), sequence).is_some()
    }

    /// Lends the frame with this number to `take`, if it is next in the ring and whole.
    #[inline(always)]
    pub fn read<R>(&mut self, sequence: u8, take: impl FnOnce(Header, &[u8]) -> R) -> Option<R> {
        let slot = self.next_slot();
        let (header, len) = slot::decode(slot, sequence)?;
        // SAFETY: `decode` has checked the length, and the bytes keep their values until `clear`.
        let payload = unsafe { slice::from_raw_parts(slot[3..].as_ptr().cast(), len) };
        let outcome = take(header, payload);
        slot::clear(slot, len);
        self.consumed = self.consumed.wrapping_add(1);
        Some(outcome)
    }

    /// What to write where, if it is time to give slots back.
    #[inline]
    pub fn take_report(&mut self) -> Option<(u8, Place)> {
        (self.consumed.wrapping_sub(self.reported) >= SLOTS / 4).then(|| {
            // The slots must be zero before the writer hears of them.
            fence(Ordering::SeqCst);
            self.reported = self.consumed;
            (self.consumed, self.counters.at(CONSUMED))
        })
    }

    /// Starts the question before a sleep: what to write where, and then what to read to where.
    pub fn ask(&mut self) -> ((u8, Place), (Place, ibv_sge)) {
        self.sleep_number = self.sleep_number.wrapping_add(1);
        self.watch = Watch::Asked { is_woken: false };
        (
            (self.sleep_number, self.counters.at(SLEEP_NUMBER)),
            (self.counters.at(WRITTEN), self.memory.piece(RING_LEN, 1)),
        )
    }

    pub fn take_answer(&mut self) {
        self.watch = match self.watch {
            Watch::Asked { is_woken: false } => Watch::Answered,
            _ => Watch::Polled,
        };
    }

    pub fn take_wake_up(&mut self) {
        self.watch = match self.watch {
            Watch::Asked { .. } => Watch::Asked { is_woken: true },
            _ => Watch::Polled,
        };
    }

    /// Whether the answer counts a frame that has not been read.
    pub fn lags(&self) -> bool {
        // SAFETY: the mapping reaches to this byte.
        let written = unsafe { counter(&self.memory, RING_LEN) }.load(Ordering::Relaxed);
        written.wrapping_sub(self.consumed) as i8 > 0
    }
}
