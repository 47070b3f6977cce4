//! The format of a frame in a ring, by which its reader knows that all of it has arrived.
//!
//! Verbs does not promise in which order the bytes of an RDMA write land. But a slot is zero until
//! it is written, so each of its bytes is either zero or final. The first word holds what the rest
//! lacks to add up to [`FULL`], and any byte that is missing leaves the sum below that.

use std::sync::atomic::{AtomicU64, Ordering, fence};
use trunkline_plugin_sdk::Header;

pub const WORDS: usize = 32;
/// The first word, and the host's header.
pub const OVERHEAD: usize = 8 + Header::LEN;
pub const MOST_PAYLOAD: usize = 8 * WORDS - OVERHEAD;
const FULL: u64 = (1 << 48) - 1;

#[inline(always)]
fn weight(word: u64) -> u64 {
    (word >> 32) + (word & 0xffff_ffff)
}

/// Encodes a frame of at most [`MOST_PAYLOAD`] bytes, and returns how many bytes must be written.
///
/// Atomic stores keep the loop from being vectorised, which costs a short frame more than it saves.
#[inline(always)]
pub fn encode(slot: &[AtomicU64; WORDS], sequence: u8, header: Header, payload: &[u8]) -> usize {
    let label = u64::from(sequence) << 8 | payload.len() as u64;
    let mut sum = label;
    // The sum is taken of the copy, since a window's memory may change meanwhile.
    let mut put = |place: &AtomicU64, word| {
        place.store(word, Ordering::Relaxed);
        sum += weight(word);
    };
    put(&slot[1], header.low);
    put(&slot[2], header.high);
    let mut rest = payload;
    for place in &slot[3..] {
        let Some((word, others)) = rest.split_first_chunk() else {
            if !rest.is_empty() {
                let word = (rest.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte));
                put(place, word.to_le());
            }
            break;
        };
        put(place, u64::from_ne_bytes(*word));
        rest = others;
    }
    slot[0].store(label << 48 | (FULL - sum), Ordering::Relaxed);
    OVERHEAD + payload.len()
}

/// The header and the payload's length, if the frame with this number is whole in the slot.
#[inline(always)]
pub fn decode(slot: &[AtomicU64; WORDS], sequence: u8) -> Option<(Header, usize)> {
    let first = slot[0].load(Ordering::Relaxed);
    let (label, len) = (first >> 48, (first >> 48) as u8 as usize);
    if first == 0 || label >> 8 != u64::from(sequence) {
        return None;
    }
    let words = slot.get(1..3 + len.div_ceil(8))?;
    let sum: u64 = words
        .iter()
        .map(|it| weight(it.load(Ordering::Relaxed)))
        .sum();
    if (first & FULL) + label + sum != FULL {
        return None;
    }
    // Pairs with the adapter's writes, which the sum has shown to be complete.
    fence(Ordering::Acquire);
    let [low, high] = [1, 2].map(|index| slot[index].load(Ordering::Relaxed));
    Some((Header { low, high }, len))
}

/// Zeroes a slot that has held a payload of `len` bytes.
#[inline(always)]
pub fn clear(slot: &[AtomicU64; WORDS], len: usize) {
    (slot.iter().take(3 + len.div_ceil(8))).for_each(|word| word.store(0, Ordering::Relaxed));
}

#[test]
fn a_frame_is_read_only_once_all_its_bytes_have_landed_in_whatever_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let slot = [const { AtomicU64::new(0) }; WORDS];
    for round in 0..3000 {
        let mut byte = || [0, 255, random.u8(..)][round % 3];
        let payload: Vec<_> = (0..round / 3 % (MOST_PAYLOAD + 1))
            .map(|_| byte())
            .collect();
        let header = Header::from_bytes([(); Header::LEN].map(|()| byte()));
        let (sequence, staged) = (byte(), [u64::MAX; WORDS].map(AtomicU64::new));
        let len = encode(&staged, sequence, header, &payload);
        let words = staged.map(AtomicU64::into_inner);
        let sent: &[u8] = bytemuck::cast_slice(&words);
        let mut missing: Vec<_> = (0..len).filter(|&place| sent[place] != 0).collect();
        random.shuffle(&mut missing);
        let mut landed = [0u64; WORDS];
        for place in missing {
            assert!(decode(&slot, sequence).is_none(), "round {round}");
            bytemuck::cast_slice_mut::<_, u8>(&mut landed)[place] = sent[place];
            slot[place / 8].store(landed[place / 8], Ordering::Relaxed);
        }
        assert_eq!(decode(&slot, sequence), Some((header, payload.len())));
        assert_eq!(
            bytemuck::cast_slice::<_, u8>(&landed)[OVERHEAD..len],
            payload
        );
        assert!(decode(&slot, sequence.wrapping_add(1)).is_none());
        clear(&slot, payload.len());
    }
}
