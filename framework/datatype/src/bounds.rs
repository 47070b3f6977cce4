//! The size and bounds of a type map.

use crate::{Error, Result};

/// Where a type map begins and ends.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds {
    pub size: usize,
    pub lower: isize,
    pub upper: isize,
    pub true_lower: isize,
    pub true_upper: isize,
    pub align: usize,
    /// Every byte lies above the one before it in the map.
    pub ascending: bool,
    /// A marked bound was set explicitly, and overrides the data in every type made from this.
    pub lower_marked: bool,
    pub upper_marked: bool,
}

/// Narrows the result of wide arithmetic to an address.
pub(crate) fn narrow(value: i128) -> Result<isize> {
    isize::try_from(value).map_err(|_| Error::Overflow)
}

#[inline(always)]
fn add(left: isize, right: isize) -> Result<isize> {
    left.checked_add(right)
        .map_or_else(|| Err(Error::Overflow), Ok)
}

#[inline(always)]
fn multiply(left: isize, right: isize) -> Result<isize> {
    left.checked_mul(right)
        .map_or_else(|| Err(Error::Overflow), Ok)
}

impl Bounds {
    pub const EMPTY: Self = Self::dense(0, 1);

    pub const fn dense(size: usize, align: usize) -> Self {
        Self {
            size,
            lower: 0,
            upper: size as isize,
            true_lower: 0,
            true_upper: size as isize,
            align,
            ascending: true,
            lower_marked: false,
            upper_marked: false,
        }
    }

    #[inline]
    pub const fn extent(&self) -> isize {
        self.upper - self.lower
    }

    fn is_void(&self) -> bool {
        self.size == 0 && !self.lower_marked && !self.upper_marked
    }

    /// `count` copies, the first at `offset` and each `stride` after the one before.
    pub fn repeated(self, offset: isize, count: usize, stride: isize) -> Result<Self> {
        if count == 0 || self.is_void() {
            return Ok(Self::EMPTY);
        }
        if count == 1 && offset == 0 {
            return Ok(self);
        }
        let count = isize::try_from(count).map_err(|_| Error::Overflow)?;
        let (first, last) = (offset, add(offset, multiply(count - 1, stride)?)?);
        let down = |bound: isize| add(bound, first.min(last));
        let up = |bound: isize| add(bound, first.max(last));
        let has_data = self.size > 0;
        Self {
            size: multiply(self.size as isize, count)? as usize,
            lower: down(self.lower)?,
            upper: up(self.upper)?,
            true_lower: if has_data { down(self.true_lower)? } else { 0 },
            true_upper: if has_data { up(self.true_upper)? } else { 0 },
            ascending: self.ascending
                && (count == 1 || !has_data || stride >= self.true_upper - self.true_lower),
            ..self
        }
        .checked()
    }

    /// Both maps together.
    pub fn joined(self, other: Self) -> Result<Self> {
        if self.is_void() || other.is_void() {
            return Ok(if self.is_void() { other } else { self });
        }
        // Takes the side that counts, or the outer one where both do or neither does.
        let pick =
            |counts: fn(&Self) -> bool, bound: fn(&Self) -> isize, outer: fn(_, _) -> _| match (
                counts(&self),
                counts(&other),
            ) {
                (true, false) => bound(&self),
                (false, true) => bound(&other),
                _ => outer(bound(&self), bound(&other)),
            };
        Self {
            size: add(self.size as isize, other.size as isize)? as usize,
            lower: pick(|b| b.lower_marked, |b| b.lower, isize::min),
            upper: pick(|b| b.upper_marked, |b| b.upper, isize::max),
            true_lower: pick(|b| b.size > 0, |b| b.true_lower, isize::min),
            true_upper: pick(|b| b.size > 0, |b| b.true_upper, isize::max),
            align: self.align.max(other.align),
            ascending: self.ascending
                && other.ascending
                && (self.size == 0 || other.size == 0 || self.true_upper <= other.true_lower),
            lower_marked: self.lower_marked || other.lower_marked,
            upper_marked: self.upper_marked || other.upper_marked,
        }
        .checked()
    }

    pub fn resized(self, lower: isize, extent: isize) -> Result<Self> {
        Ok(Self {
            lower,
            upper: add(lower, extent)?,
            lower_marked: true,
            upper_marked: true,
            ..self
        })
    }

    /// Rounds the extent up to the strictest alignment, as a compiler pads a structure.
    pub fn padded(mut self) -> Result<Self> {
        if !self.upper_marked {
            let padding = self.extent().wrapping_neg().rem_euclid(self.align as isize);
            self.upper = add(self.upper, padding)?;
        }
        self.checked()
    }

    fn checked(self) -> Result<Self> {
        let extents = [(self.upper, self.lower), (self.true_upper, self.true_lower)];
        match extents
            .iter()
            .all(|(upper, lower)| upper.checked_sub(*lower).is_some())
        {
            true => Ok(self),
            false => Err(Error::Overflow),
        }
    }
}
