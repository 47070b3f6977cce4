//! A layout as a sequence of contiguous runs.

use super::Layout;
use super::piece::Shape;

/// Adjacent bytes of a layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    /// The displacement of the first byte from the base.
    pub offset: isize,
    /// The number of bytes; never zero.
    pub len: usize,
}

/// The iterator of [`Layout::runs`]. Successive runs are never adjacent.
#[derive(Debug, Clone)]
pub struct Runs<'a> {
    layout: &'a Layout,
    position: usize,
    end: usize,
    /// The rest of the block at `position`.
    current: Run,
    /// The innermost loop around that block, which spares most blocks a search.
    width: usize,
    stride: isize,
    repeats: usize,
}

impl Layout {
    /// The runs of adjacent bytes that hold `len` bytes of the stream from `offset`, in order.
    pub fn runs(&self, offset: usize, len: usize) -> Runs<'_> {
        let len = if self.size() == 0 { 0 } else { len };
        let mut runs = Runs {
            layout: self,
            position: offset,
            end: offset.saturating_add(len),
            current: Run {
                offset: self.element.offset.wrapping_add_unsigned(offset),
                len,
            },
            width: 0,
            stride: 0,
            repeats: 0,
        };
        if len > 0 && !self.is_contiguous() {
            runs.search();
        }
        runs
    }
}

impl Runs<'_> {
    /// Finds the block at `position` from the root.
    fn search(&mut self) {
        let mut piece = &self.layout.element;
        let mut skip = self.position % piece.size;
        let mut offset = self
            .layout
            .extent
            .wrapping_mul((self.position / piece.size) as isize);
        (self.stride, self.repeats) = (self.layout.extent, usize::MAX);
        loop {
            offset = offset.wrapping_add(piece.offset);
            match &piece.shape {
                Shape::Block => break,
                Shape::Loop { stride, body } => {
                    let index = skip / body.size;
                    offset = offset.wrapping_add(stride.wrapping_mul(index as isize));
                    (self.stride, self.repeats) = (*stride, piece.size / body.size - index - 1);
                    (piece, skip) = (body, skip % body.size);
                }
                Shape::List(list) => {
                    let (index, inside) = list.find(skip);
                    (piece, skip, self.repeats) = (&list.pieces[index], inside, 0);
                }
            }
        }
        self.width = piece.size;
        self.current = Run {
            offset: offset.wrapping_add_unsigned(skip),
            len: piece.size - skip,
        };
    }

    /// Takes the current block and moves to the next.
    #[inline]
    fn advance(&mut self) -> usize {
        let Run { offset, len } = self.current;
        let taken = len.min(self.end - self.position);
        self.position += taken;
        if self.repeats > 0 {
            self.repeats -= 1;
            let start = offset.wrapping_sub_unsigned(self.width - len);
            self.current = Run {
                offset: start.wrapping_add(self.stride),
                len: self.width,
            };
        } else if self.position < self.end {
            self.search();
        }
        taken
    }
}

impl Iterator for Runs<'_> {
    type Item = Run;

    #[inline]
    fn next(&mut self) -> Option<Run> {
        let mut run = Run {
            offset: self.current.offset,
            len: 0,
        };
        while self.position < self.end
            && self.current.offset == run.offset.wrapping_add_unsigned(run.len)
        {
            run.len += self.advance();
        }
        (run.len > 0).then_some(run)
    }
}
