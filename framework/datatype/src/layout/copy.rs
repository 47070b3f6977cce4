//! The copy loops. `PACK` chooses the direction: from memory to the packed side, or back.
//!
//! Every function requires that the bytes it is asked to move are valid on both sides, and that
//! the sides do not overlap.

use std::mem::MaybeUninit;
use std::ptr;

use super::piece::{Piece, Shape};

type Bytes<const N: usize> = MaybeUninit<[u8; N]>;

/// Moves `len > 0` bytes, from byte `skip`, of copies of `body` that lie `stride` apart.
pub(super) unsafe fn repeated<const PACK: bool>(
    body: &Piece,
    stride: isize,
    base: *mut u8,
    skip: usize,
    mut packed: *mut u8,
    mut len: usize,
) {
    let (first, inside) = if skip < body.size {
        (0, skip)
    } else {
        (skip / body.size, skip % body.size)
    };
    let mut base = base.wrapping_offset(stride.wrapping_mul(first as isize));
    // SAFETY: the three steps divide the caller's range at the boundaries of copies.
    unsafe {
        if inside > 0 {
            let head = len.min(body.size - inside);
            part::<PACK>(body, base, inside, packed, head);
            (base, packed, len) = (base.wrapping_offset(stride), packed.add(head), len - head);
        }
        if body.is_block() && len >= body.size {
            let count = len / body.size;
            strided::<PACK>(
                base.wrapping_offset(body.offset),
                stride,
                packed,
                body.size,
                count,
            );
            base = base.wrapping_offset(stride.wrapping_mul(count as isize));
            (packed, len) = (packed.add(count * body.size), len - count * body.size);
        }
        while len > 0 {
            let step = len.min(body.size);
            part::<PACK>(body, base, 0, packed, step);
            (base, packed, len) = (base.wrapping_offset(stride), packed.add(step), len - step);
        }
    }
}

/// Moves `len > 0` bytes of `piece` from byte `skip`.
#[inline]
unsafe fn part<const PACK: bool>(
    piece: &Piece,
    base: *mut u8,
    skip: usize,
    mut packed: *mut u8,
    mut len: usize,
) {
    let base = base.wrapping_offset(piece.offset);
    // SAFETY: each call gets a part of the caller's range that lies within one child.
    unsafe {
        match &piece.shape {
            Shape::Block => block::<PACK>(base.wrapping_add(skip), packed, len),
            Shape::Loop { stride, body } => {
                repeated::<PACK>(body, *stride, base, skip, packed, len)
            }
            Shape::List(list) => {
                let (first, mut skip) = list.find(skip);
                for child in &list.pieces[first..] {
                    let step = len.min(child.size - skip);
                    if child.is_block() {
                        block::<PACK>(
                            base.wrapping_offset(child.offset).wrapping_add(skip),
                            packed,
                            step,
                        );
                    } else {
                        part::<PACK>(child, base, skip, packed, step);
                    }
                    (packed, len, skip) = (packed.add(step), len - step, 0);
                    if len == 0 {
                        break;
                    }
                }
            }
        }
    }
}

/// Moves one block, without a call if it is short.
#[inline(always)]
pub(super) unsafe fn block<const PACK: bool>(memory: *mut u8, packed: *mut u8, len: usize) {
    // SAFETY: each arm stays within `len` bytes.
    unsafe {
        match len {
            4..=8 => both_ends::<PACK, 4>(memory, packed, len),
            9..=16 => both_ends::<PACK, 8>(memory, packed, len),
            17..=32 => both_ends::<PACK, 16>(memory, packed, len),
            _ => exact::<PACK>(memory, packed, len),
        }
    }
}

#[inline(always)]
unsafe fn exact<const PACK: bool>(memory: *mut u8, packed: *mut u8, len: usize) {
    let (from, to) = if PACK {
        (memory, packed)
    } else {
        (packed, memory)
    };
    // SAFETY: the module's requirement.
    unsafe { ptr::copy_nonoverlapping(from, to, len) }
}

/// Moves between `N` and `2 * N` bytes as two fixed-width copies that may overlap.
#[inline(always)]
unsafe fn both_ends<const PACK: bool, const N: usize>(
    memory: *mut u8,
    packed: *mut u8,
    len: usize,
) {
    // SAFETY: `len >= N`, so both copies are inside the block.
    unsafe {
        exact::<PACK>(memory, packed, N);
        exact::<PACK>(memory.add(len - N), packed.add(len - N), N);
    }
}

/// Moves `count` whole blocks of `width` bytes that lie `stride` apart.
unsafe fn strided<const PACK: bool>(
    memory: *mut u8,
    stride: isize,
    packed: *mut u8,
    width: usize,
    count: usize,
) {
    macro_rules! each_block {
        ($copy:expr) => {
            for index in 0..count {
                $copy(
                    memory.offset(index as isize * stride),
                    packed.add(index * width),
                    width,
                )
            }
        };
    }
    // SAFETY: each arm moves exactly `width` bytes of each of the caller's blocks.
    unsafe {
        match width {
            1 => fixed::<PACK, 1>(memory, stride, packed, count),
            2 => fixed::<PACK, 2>(memory, stride, packed, count),
            4 => fixed::<PACK, 4>(memory, stride, packed, count),
            8 => fixed::<PACK, 8>(memory, stride, packed, count),
            16 => fixed::<PACK, 16>(memory, stride, packed, count),
            3 => each_block!(both_ends::<PACK, 2>),
            5..8 => each_block!(both_ends::<PACK, 4>),
            9..16 => each_block!(both_ends::<PACK, 8>),
            17..=32 => each_block!(both_ends::<PACK, 16>),
            33..=64 => each_block!(both_ends::<PACK, 32>),
            65..=128 => each_block!(both_ends::<PACK, 64>),
            _ => each_block!(exact::<PACK>),
        }
    }
}

/// Moves blocks of `N` bytes in groups, so that the packed side is accessed with wide registers.
#[inline(always)]
unsafe fn fixed<const PACK: bool, const N: usize>(
    mut memory: *mut u8,
    stride: isize,
    packed: *mut u8,
    count: usize,
) {
    const GROUP: usize = 8;
    let mut packed = packed.cast::<Bytes<N>>();
    // SAFETY: `count` blocks are visited once each, and `Bytes` has no alignment.
    unsafe {
        for _ in 0..count / GROUP {
            let slot = |index: usize| memory.offset(index as isize * stride).cast::<Bytes<N>>();
            let group = packed.cast::<[Bytes<N>; GROUP]>();
            if PACK {
                group.write(std::array::from_fn(|index| slot(index).read()));
            } else {
                for (index, value) in group.read().into_iter().enumerate() {
                    slot(index).write(value);
                }
            }
            memory = memory.wrapping_offset(stride.wrapping_mul(GROUP as isize));
            packed = packed.add(GROUP);
        }
        for index in 0..count % GROUP {
            exact::<PACK>(
                memory.offset(index as isize * stride),
                packed.add(index).cast(),
                N,
            );
        }
    }
}
