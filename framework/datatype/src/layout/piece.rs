//! The tree of loops, kept as shallow as possible while it is built.

use std::sync::Arc;

/// `size` bytes of the packed stream, placed relative to `offset`.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub offset: isize,
    pub size: usize,
    pub shape: Shape,
}

/// Children are shared, so a type used many times is stored once. No child is empty.
#[derive(Debug, Clone)]
pub(crate) enum Shape {
    Block,
    /// As many copies of `body` as fill the piece.
    Loop {
        stride: isize,
        body: Arc<Piece>,
    },
    List(Arc<List>),
}

#[derive(Debug)]
pub(crate) struct List {
    pub pieces: Box<[Piece]>,
    /// Where each piece starts in the list's packed bytes.
    starts: Box<[usize]>,
}

impl List {
    /// The piece that holds packed byte `offset`, and the offset within it.
    #[inline]
    pub fn find(&self, offset: usize) -> (usize, usize) {
        if offset == 0 {
            return (0, 0);
        }
        let index = self.starts.partition_point(|&start| start <= offset) - 1;
        (index, offset - self.starts[index])
    }
}

// Offsets wrap: only their sums are addresses, and the bounds have checked those.
impl Piece {
    pub fn block(offset: isize, size: usize) -> Self {
        Self {
            offset,
            size,
            shape: Shape::Block,
        }
    }

    #[inline]
    pub fn is_block(&self) -> bool {
        matches!(self.shape, Shape::Block)
    }

    /// `count` copies, the first at `offset` and each `stride` after the one before.
    pub fn repeated(&self, offset: isize, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        if size == 0 {
            return Self::block(0, 0);
        }
        let continues = match &self.shape {
            Shape::Block => stride == self.size as isize,
            Shape::Loop {
                stride: inner,
                body,
            } => inner.checked_mul((self.size / body.size) as isize) == Some(stride),
            Shape::List(_) => false,
        };
        let shape = if count == 1 || continues {
            self.shape.clone()
        } else {
            Shape::Loop {
                stride,
                body: Arc::new(Self {
                    offset: 0,
                    ..self.clone()
                }),
            }
        };
        Self {
            offset: self.offset.wrapping_add(offset),
            size,
            shape,
        }
    }

    /// All of `pieces` in order, with adjacent blocks merged and even spacing made a loop.
    pub fn list(pieces: impl Into<Vec<Self>>) -> Self {
        let mut merged: Vec<Self> = pieces.into();
        merged.retain(|piece| piece.size > 0);
        merged.dedup_by(|next, last| {
            let adjoins = last.adjoins(next);
            last.size += if adjoins { next.size } else { 0 };
            adjoins
        });
        match &merged[..] {
            [] => return Self::block(0, 0),
            [only] => return only.clone(),
            [first, second, ..] => {
                let stride = second.offset.wrapping_sub(first.offset);
                let alike = |piece: &Self| piece.is_block() && piece.size == first.size;
                let spaced = |pair: &[Self]| pair[1].offset.wrapping_sub(pair[0].offset) == stride;
                if merged.iter().all(alike) && merged.windows(2).all(spaced) {
                    return first.repeated(0, merged.len(), stride);
                }
            }
        }
        let mut size = 0;
        let starts = merged.iter().map(|piece| {
            size += piece.size;
            size - piece.size
        });
        let list = List {
            starts: starts.collect(),
            pieces: merged.into(),
        };
        Self {
            offset: 0,
            size,
            shape: Shape::List(Arc::new(list)),
        }
    }

    fn adjoins(&self, next: &Self) -> bool {
        self.is_block()
            && next.is_block()
            && self.offset.wrapping_add_unsigned(self.size) == next.offset
    }
}
