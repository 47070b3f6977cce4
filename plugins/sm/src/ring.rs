//! A lock-free queue of frames with one reader. A fast box is a ring with one [`Writer`], and the
//! FIFO is one that many write with [`Ring::push_shared`].
//!
//! A frame takes one slot, a cache line whose stamp is written last. A payload that does not fit
//! beside the header goes to a second ring of lines, so stale payload never looks like a stamp.

use crate::sync::{AtomicU64, Padded, Witness};
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use trunkline_copier::{prefetch, prefetch_to_write};
use trunkline_plugin_sdk::{Header, PeerId};

const LINE: usize = 64;
/// The payload that fits in a slot. In a shared ring the writer's id takes the last word of it.
const INLINE: usize = 40;
const SHARED_INLINE: usize = INLINE - size_of::<PeerId>();
/// Each noted claim flips this bit of the claimed line count, which so tells whether it succeeded.
const NOTED: u32 = 1 << 31;
/// Marks a recall, whose word has the reader's note and its slot below this.
const RECALLED: u64 = 1 << 63;
/// A writer takes the slot this far ahead from the reader's cache, so that a burst never waits for it.
const WRITE_AHEAD: u32 = 8;
/// After a payload of at most so many lines, the reader polls those of the next together with its
/// slot, so that the two arrive at once. With more, it would get in the writer's way.
const POLLED_LINES: u32 = 2;

#[repr(C, align(64))]
struct Slot {
    /// The slot's position plus one in the low half; the kind and the length in the high half.
    stamp: AtomicU64,
    header: UnsafeCell<Header>,
    inline: UnsafeCell<[u8; INLINE]>,
    witness: Witness,
}

/// `SLOTS` and `LINES` are powers of two. All-zero memory is an empty ring.
#[repr(C)]
pub struct Ring<const SLOTS: usize, const LINES: usize> {
    /// How far the writers of a shared ring have claimed. In any other, the reader's recall.
    claimed: Padded<AtomicU64>,
    /// How far the reader has finished, published in batches.
    consumed: Padded<AtomicU64>,
    slots: [Slot; SLOTS],
    lines: UnsafeCell<[[u8; LINE]; LINES]>,
    witnesses: [Witness; LINES],
}

// SAFETY: the positions and stamps give each slot and line to one side at a time.
unsafe impl<const SLOTS: usize, const LINES: usize> Sync for Ring<SLOTS, LINES> {}

/// Counts of slots and lines since the start, which wrap around.
#[derive(Clone, Copy, Default)]
struct Position {
    slot: u32,
    line: u32,
}

impl Position {
    #[inline(always)]
    fn from_word(word: u64) -> Self {
        Self {
            slot: word as u32,
            line: (word >> 32) as u32,
        }
    }

    #[inline(always)]
    fn word(self) -> u64 {
        u64::from(self.line) << 32 | u64::from(self.slot)
    }
}

/// How many of a ring's lines are in use. Its reader and its writer must agree on that.
#[derive(Clone, Copy)]
struct Extent {
    /// A power of two, with room for the largest payload.
    lines: u32,
    mask: u32,
}

impl Extent {
    const fn of(lines: usize) -> Self {
        let (lines, mask) = (lines as u32, lines as u32 - 1);
        Self { lines, mask }
    }

    #[inline(always)]
    fn lines(self) -> usize {
        self.lines as usize
    }

    #[inline(always)]
    fn index(self, position: u32) -> usize {
        (position & self.mask) as usize
    }
}

/// A frame that the reader has not released yet.
pub struct Frame<'a> {
    pub kind: u8,
    pub header: Header,
    pub payload: &'a [u8],
    /// The writer, in a shared ring.
    pub from: PeerId,
    end: Position,
}

impl<const SLOTS: usize, const LINES: usize> Ring<SLOTS, LINES> {
    /// The largest payload. With it, a writer that finds no room is owed a publication.
    pub const MAX_PAYLOAD: usize = LINES * LINE / 4;
    /// The same for a small ring, which uses a quarter of its lines and so touches fewer pages.
    pub const MAX_SMALL_PAYLOAD: usize = Self::MAX_PAYLOAD / 4;
    const WHOLE: Extent = Extent::of(LINES);

    fn extent(is_small: bool) -> Extent {
        Extent::of(if is_small { LINES / 4 } else { LINES })
    }

    #[cfg(loom)]
    pub fn new() -> Self {
        let slot = |_| Slot {
            stamp: AtomicU64::new(0),
            header: UnsafeCell::default(),
            inline: UnsafeCell::new([0; INLINE]),
            witness: Witness::default(),
        };
        Self {
            claimed: Padded::default(),
            consumed: Padded::default(),
            slots: std::array::from_fn(slot),
            lines: UnsafeCell::new([[0; LINE]; LINES]),
            witnesses: std::array::from_fn(|_| Witness::default()),
        }
    }

    /// Stands in for zeroing its memory.
    #[cfg(loom)]
    pub fn clear(&self) {
        let stamps = self.slots.iter().map(|slot| &slot.stamp);
        (stamps.chain([&self.claimed.0, &self.consumed.0])).for_each(|it| it.store(0, Relaxed));
        let slots = self.slots.iter().map(|slot| &slot.witness);
        slots.chain(&self.witnesses).for_each(Witness::write);
    }

    /// Where a frame at `at` ends, if it has `lines` lines. They never wrap around.
    #[inline(always)]
    fn after(at: Position, lines: usize, extent: Extent) -> Position {
        let left = extent.lines() - extent.index(at.line);
        let skipped = if lines > left { left } else { 0 };
        Position {
            slot: at.slot.wrapping_add(1),
            line: at.line.wrapping_add((skipped + lines) as u32),
        }
    }

    #[inline(always)]
    fn fits(end: Position, consumed: Position, extent: Extent) -> bool {
        end.slot.wrapping_sub(consumed.slot) as usize <= SLOTS
            && end.line.wrapping_sub(consumed.line) <= extent.lines
    }

    #[inline(always)]
    fn consumed(&self) -> Position {
        // Pairs with the store in `Reader::publish`.
        Position::from_word(self.consumed.0.load(Acquire))
    }

    #[inline(always)]
    fn slot(&self, position: u32) -> &Slot {
        &self.slots[position as usize % SLOTS]
    }

    #[inline(always)]
    fn line(&self, position: u32, extent: Extent) -> *const u8 {
        (self.lines.get().cast::<u8>()).wrapping_add(extent.index(position) * LINE)
    }

    /// The `lines` lines before `end`.
    #[inline(always)]
    fn lines_before(
        &self,
        end: Position,
        lines: usize,
        extent: Extent,
        touch: fn(&Witness),
    ) -> *mut u8 {
        let first = extent.index(end.line.wrapping_sub(lines as u32));
        self.witnesses
            .iter()
            .skip(first)
            .take(if cfg!(loom) { lines } else { 0 })
            .for_each(touch);
        self.lines.get().cast::<u8>().wrapping_add(first * LINE)
    }

    /// Writes the claimed frame that ends at `end`, and publishes it.
    #[inline(always)]
    fn write(
        &self,
        end: Position,
        extent: Extent,
        outgoing: Outgoing,
        from: Option<PeerId>,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let Outgoing { kind, header, len } = outgoing;
        let slot = self.slot(end.slot.wrapping_sub(1));
        let inline = slot.inline.get().cast::<u8>();
        let payload = match lines_for(len, from.is_some()) {
            0 => inline,
            lines => self.lines_before(end, lines, extent, Witness::write),
        };
        slot.witness.write();
        // SAFETY: the claim makes the slot and its lines ours until the stamp is stored, and
        // `lines_for` chose a place with room for `len` bytes.
        unsafe {
            fill(std::slice::from_raw_parts_mut(payload, len));
            *slot.header.get() = header;
            if let Some(from) = from {
                inline.add(SHARED_INLINE).cast::<PeerId>().write(from);
            }
        }
        // Pairs with the load in `Reader::peek`.
        slot.stamp.store(
            u64::from(kind) << 56 | (len as u64) << 32 | u64::from(end.slot),
            Release,
        );
    }

    /// Adds a frame to a ring that has several writers. Returns false if there is no room.
    pub fn push_shared(
        &self,
        from: PeerId,
        outgoing: Outgoing,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let end = self.claim(outgoing.len, |end| end);
        end.map(|end| self.write(end, Self::WHOLE, outgoing, Some(from), fill))
            .is_some()
    }

    /// Like [`Self::push_shared`], for one writer at a time that may die in it. Each claim is
    /// passed to `note` before it is tried.
    pub fn push_noted(
        &self,
        from: PeerId,
        outgoing: Outgoing,
        note: impl Fn(u64),
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let end = self.claim(outgoing.len, |mut end| {
            end.line ^= NOTED;
            note(end.word());
            end
        });
        end.map(|end| self.write(end, Self::WHOLE, outgoing, Some(from), fill))
            .is_some()
    }

    /// Publishes a frame of `kind` in place of a dead writer's, if the claim that it last noted
    /// succeeded and is still open. Only the reader may call it.
    pub fn fill_abandoned(&self, noted: u64, kind: u8, len: usize) {
        let end = Position::from_word(noted);
        let claimed = Position::from_word(self.claimed.0.load(Relaxed));
        let slot = end.slot.wrapping_sub(1);
        let succeeded = claimed.line.wrapping_sub(end.line) as usize <= LINES;
        let unread = (slot.wrapping_sub(self.consumed().slot) as usize) < SLOTS;
        if succeeded && unread && self.slot(slot).stamp.load(Relaxed) as u32 != end.slot {
            let (header, len) = (Header::default(), len.min(Self::MAX_PAYLOAD));
            self.write(
                end,
                Self::WHOLE,
                Outgoing { kind, header, len },
                Some(0),
                |_| {},
            );
        }
    }

    /// Claims room in a shared ring, and returns its end as `mark` has changed it.
    #[inline(always)]
    fn claim(&self, len: usize, mark: impl Fn(Position) -> Position) -> Option<Position> {
        let mut end = Position::default();
        // The claim carries no data; `consumed` orders the reuse of the memory.
        let claim = self.claimed.0.fetch_update(Relaxed, Relaxed, |claimed| {
            end = mark(self.room_after(claimed, lines_for(len, true))?);
            Some(end.word())
        });
        claim.ok().map(|_| end)
    }

    /// Where the next frame of a shared ring would end, if it fits.
    #[inline(always)]
    fn room_after(&self, claimed: u64, lines: usize) -> Option<Position> {
        let (end, mut consumed) = (
            Self::after(Position::from_word(claimed), lines, Self::WHOLE),
            self.consumed(),
        );
        consumed.line ^= end.line.wrapping_sub(consumed.line) & NOTED;
        Self::fits(end, consumed, Self::WHOLE).then_some(end)
    }

    /// Whether a ring that has several writers would take any frame.
    pub fn has_shared_room(&self) -> bool {
        self.room_after(self.claimed.0.load(Relaxed), LINES / 4)
            .is_some()
    }
}

#[inline(always)]
fn lines_for(len: usize, shared: bool) -> usize {
    if len <= if shared { SHARED_INLINE } else { INLINE } {
        0
    } else {
        len.div_ceil(LINE)
    }
}

/// What is known of a frame before its payload is written.
#[derive(Clone, Copy)]
pub struct Outgoing {
    pub kind: u8,
    pub header: Header,
    /// At most [`Ring::MAX_PAYLOAD`].
    pub len: usize,
}

impl Outgoing {
    #[inline(always)]
    pub fn new(kind: u8, header: Header, len: usize) -> Self {
        Self { kind, header, len }
    }
}

/// The only writer of a ring.
pub struct Writer<'a, const SLOTS: usize, const LINES: usize> {
    ring: &'a Ring<SLOTS, LINES>,
    next: Position,
    /// The reader's position when we last looked.
    consumed: Position,
    extent: Extent,
}

impl<'a, const SLOTS: usize, const LINES: usize> Writer<'a, SLOTS, LINES> {
    /// Takes over a ring whose reader has published everything.
    pub fn new(ring: &'a Ring<SLOTS, LINES>, is_small: bool) -> Self {
        Self {
            ring,
            next: ring.consumed(),
            consumed: ring.consumed(),
            extent: Ring::<SLOTS, LINES>::extent(is_small),
        }
    }

    /// Adds a frame. Returns false if there is no room.
    #[inline(always)]
    pub fn push(&mut self, outgoing: Outgoing, fill: impl FnOnce(&mut [u8])) -> bool {
        let lines = lines_for(outgoing.len, false);
        let Some(end) = self.room_for(lines) else {
            return false;
        };
        self.next = end;
        self.ring.write(end, self.extent, outgoing, None, fill);
        prefetch_to_write(self.ring.slot(end.slot.wrapping_add(WRITE_AHEAD)));
        if let lines @ ..=WRITE_AHEAD = lines as u32 {
            let after_next = end.line.wrapping_add(lines);
            (0..lines).for_each(|it| {
                prefetch_to_write(self.ring.line(after_next.wrapping_add(it), self.extent))
            });
        }
        true
    }

    /// Whether the ring takes a frame whose payload fits in its slot.
    #[inline(always)]
    pub fn has_slot(&mut self) -> bool {
        self.room_for(0).is_some()
    }

    /// Where the next frame would end, if it has `lines` lines and fits.
    #[inline(always)]
    fn room_for(&mut self, lines: usize) -> Option<Position> {
        let end = Ring::<SLOTS, LINES>::after(self.next, lines, self.extent);
        if !Ring::<SLOTS, LINES>::fits(end, self.consumed, self.extent) {
            self.consumed = self.ring.consumed();
            if !Ring::<SLOTS, LINES>::fits(end, self.consumed, self.extent) {
                return None;
            }
        }
        Some(end)
    }

    /// Whether the ring would take any frame.
    pub fn has_room(&self) -> bool {
        Ring::<SLOTS, LINES>::fits(
            Ring::<SLOTS, LINES>::after(self.next, self.extent.lines() / 4, self.extent),
            self.ring.consumed(),
            self.extent,
        )
    }

    /// The note of the reader's recall, if it made one after reading every frame so far.
    pub fn recall(&self) -> Option<u8> {
        // Pairs with the store in `Reader::recall`.
        let word = self.ring.claimed.0.load(Acquire);
        (word & RECALLED != 0 && word as u32 == self.next.slot).then_some((word >> 32) as u8)
    }
}

/// The reader of a ring.
pub struct Reader<'a, const SLOTS: usize, const LINES: usize> {
    ring: &'a Ring<SLOTS, LINES>,
    next: Position,
    published: Position,
    /// How many lines the last frame had.
    lines: u32,
    extent: Extent,
    /// It publishes once it has read more than so many lines.
    batch: u32,
}

impl<'a, const SLOTS: usize, const LINES: usize> Reader<'a, SLOTS, LINES> {
    /// Continues where the last reader published.
    pub fn new(ring: &'a Ring<SLOTS, LINES>, is_small: bool) -> Self {
        let extent = Ring::<SLOTS, LINES>::extent(is_small);
        Self {
            ring,
            next: ring.consumed(),
            published: ring.consumed(),
            lines: 0,
            extent,
            batch: extent.lines / 8,
        }
    }

    /// How many frames it has released. The count wraps around.
    #[inline(always)]
    pub fn frames(&self) -> u32 {
        self.next.slot
    }

    /// Asks the only writer to leave, unless it has written more than has been released.
    pub fn recall(&self, note: u8) {
        let word = RECALLED | u64::from(note) << 32 | u64::from(self.next.slot);
        // Pairs with the load in `Writer::recall`.
        self.ring.claimed.0.store(word, Release);
    }

    /// Erases a recall that later frames have made void, before the count comes round to it again.
    pub fn erase_recall(&self) {
        self.ring.claimed.0.store(0, Relaxed);
    }

    #[inline(always)]
    fn stamp(&self) -> Option<u64> {
        // Pairs with the store in `Ring::write`.
        let stamp = self.ring.slot(self.next.slot).stamp.load(Acquire);
        (stamp as u32 == self.next.slot.wrapping_add(1)).then_some(stamp)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.stamp().is_none()
    }

    /// The next frame. It is valid until it is passed to [`Self::release`].
    #[inline(always)]
    pub fn peek(&self, shared: bool) -> Option<Frame<'a>> {
        if (1..=POLLED_LINES).contains(&self.lines) {
            prefetch(self.ring.line(self.next.line, self.extent));
            prefetch(
                self.ring
                    .line(self.next.line.wrapping_add(self.lines - 1), self.extent),
            );
        }
        let stamp = self.stamp()?;
        let slot = self.ring.slot(self.next.slot);
        let len =
            ((stamp >> 32) as usize % (1 << 24)).min(Ring::<SLOTS, LINES>::MAX_PAYLOAD.max(INLINE));
        let lines = lines_for(len, shared);
        let end = Ring::<SLOTS, LINES>::after(self.next, lines, self.extent);
        let inline = slot.inline.get().cast::<u8>();
        let payload = if lines == 0 {
            inline
        } else {
            self.ring
                .lines_before(end, lines, self.extent, Witness::read)
        };
        slot.witness.read();
        // SAFETY: the stamp hands us the slot and its lines until we publish a later position, and
        // the length is bounded, so the payload lies within the ring.
        unsafe {
            Some(Frame {
                kind: (stamp >> 56) as u8,
                header: *slot.header.get(),
                payload: std::slice::from_raw_parts(payload, len),
                from: if shared {
                    inline.add(SHARED_INLINE).cast::<PeerId>().read()
                } else {
                    0
                },
                end,
            })
        }
    }

    /// Moves past a frame. Returns whether writers were told of new room, and so may need waking.
    #[inline(always)]
    pub fn release(&mut self, frame: Frame<'_>) -> bool {
        self.lines = frame.end.line.wrapping_sub(self.next.line);
        self.next = frame.end;
        let due = self.next.slot.wrapping_sub(self.published.slot) as usize > SLOTS / 8
            || self.next.line.wrapping_sub(self.published.line) > self.batch;
        if due {
            self.publish();
        }
        due
    }

    fn publish(&mut self) {
        self.published = self.next;
        // Pairs with the load in `Ring::consumed`.
        self.ring.consumed.0.store(self.next.word(), Release);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::cell::Cell;
    use std::collections::VecDeque;
    use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

    const VOID: u8 = 9;

    fn die() {
        resume_unwind(Box::new(()));
    }

    #[test]
    fn a_small_ring_carries_every_length_in_a_quarter_of_its_lines() {
        type Small = Ring<16, 256>;
        // SAFETY: all-zero memory is an empty ring.
        let ring: Small = unsafe { std::mem::zeroed() };
        let (mut writer, mut reader) = (Writer::new(&ring, true), Reader::new(&ring, true));
        let (mut random, mut unread) = (fastrand::Rng::with_seed(1), VecDeque::new());
        for _ in 0..5000 {
            let payload = vec![random.u8(1..); random.usize(..=Small::MAX_SMALL_PAYLOAD)];
            let frame = Outgoing::new(0, Header::default(), payload.len());
            while !writer.push(frame, |to| to.copy_from_slice(&payload)) {
                assert!(!writer.has_room());
                let frame = reader.peek(false).expect("an empty ring has room");
                assert_eq!(Some(frame.payload), unread.pop_front().as_deref());
                reader.release(frame);
            }
            unread.push_back(payload);
        }
        assert!(
            ring.lines.into_inner()[64..]
                .iter()
                .all(|it| *it == [0; LINE])
        );
    }

    /// A noting writer dies before its claim, after it, or after publishing, while another writer
    /// is halfway through the frame behind it.
    #[test]
    fn only_a_dead_writers_slot_is_filled() {
        // SAFETY: all-zero memory is an empty ring.
        let ring: Ring<16, 64> = unsafe { std::mem::zeroed() };
        let mut reader = Reader::new(&ring, false);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut frame = || Outgoing::new(0, Header::default(), random.usize(..600));
            let (doomed, other, noted) = (frame(), frame(), Cell::new(0));
            let moment = random.usize(..3);
            let _died = catch_unwind(AssertUnwindSafe(|| {
                let note = |claim| {
                    noted.set(claim);
                    (moment == 0).then(die);
                };
                ring.push_noted(1, doomed, note, |_| _ = (moment == 1).then(die))
            }));
            assert!(ring.push_shared(2, other, |payload| {
                payload.fill(2);
                ring.fill_abandoned(noted.get(), VOID, doomed.len);
                assert_eq!(reader.is_empty(), moment == 0);
            }));
            let mut read = Vec::new();
            while let Some(frame) = reader.peek(true) {
                assert!(frame.from != 2 || frame.payload == vec![2; other.len]);
                read.push((frame.kind, frame.from));
                reader.release(frame);
            }
            let expected = [&[(0, 2)][..], &[(VOID, 0), (0, 2)], &[(0, 1), (0, 2)]];
            assert_eq!(read, expected[moment]);
        }
    }
}
