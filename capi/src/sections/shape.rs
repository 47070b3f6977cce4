//! Where the bytes of an array section lie.

use trunkline::raw::datatype::{Constructor, Run};
use trunkline::raw::{Class, Datatype, Error, Result};

/// So many repetitions, `step` bytes apart.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dimension {
    count: usize,
    step: isize,
}

/// A run of adjacent bytes, repeated in each dimension; the first varies fastest. A *position*
/// counts the section's bytes in that order, without the gaps.
pub struct Shape {
    run: usize,
    dimensions: Vec<Dimension>,
}

impl Shape {
    pub fn new(element_size: usize, given: &[Dimension]) -> Self {
        let (mut run, mut dimensions) = (element_size, Vec::<Dimension>::new());
        for &next in given.iter().filter(|dimension| dimension.count > 1) {
            match dimensions.last_mut() {
                None if next.step == run as isize => run *= next.count,
                Some(last) if next.step == last.step * last.count as isize => {
                    last.count *= next.count
                }
                _ => dimensions.push(next),
            }
        }
        Self { run, dimensions }
    }

    /// The number of bytes between one gap and the next.
    pub fn run(&self) -> usize {
        self.run
    }

    pub fn size(&self) -> usize {
        (self.dimensions.iter()).fold(self.run, |size, dimension| size * dimension.count)
    }

    /// The distance from the first byte to that at `position`.
    fn locate(&self, position: usize) -> isize {
        let (mut index, mut offset) = (position / self.run, (position % self.run) as isize);
        for Dimension { count, step } in &self.dimensions {
            offset += (index % count) as isize * step;
            index /= count;
        }
        offset
    }

    /// Visits the position and the distance of every `N`th byte. `N` must divide the run.
    #[inline(always)]
    pub fn for_each<const N: usize>(&self, mut visit: impl FnMut(usize, isize)) {
        let single = Dimension { count: 1, step: 0 };
        let Dimension { count, step } = self.dimensions.first().copied().unwrap_or(single);
        for row in (0..self.size()).step_by(self.run * count) {
            let (mut position, mut offset) = (row, self.locate(row));
            for _ in 0..count {
                for word in 0..self.run / N {
                    visit(position + word * N, offset + (word * N) as isize);
                }
                position += self.run;
                offset += step;
            }
        }
    }

    /// A datatype of which one element is each of so many `partitions` of `count` elements.
    pub fn partition(&self, partitions: usize, count: usize, of: &Datatype) -> Result<Datatype> {
        let (start, len) = of.span(count.saturating_mul(partitions));
        let (end, size) = (start.saturating_add_unsigned(len), self.size());
        if start < 0 || end as usize > size {
            let complaint = format!(
                "it has {size} bytes, but the count and datatype reach from {start} to {end}; they apply to the section's elements alone"
            );
            return Err(Error::new(Class::Buffer, complaint));
        }
        let first = self.select(count, of)?;
        if partitions == 1 {
            return Ok(first);
        }
        // All partitions have one datatype, so the gaps must fall alike in each.
        let stride = count as isize * of.extent();
        let last = self.dimensions.last().map_or(size, |last| last.count);
        let slice = size / last;
        if stride % slice as isize != 0 {
            let complaint = format!(
                "each partition must span a multiple of {slice} bytes, one step of its last subscript, but spans {stride}"
            );
            return Err(Error::new(Class::UnsupportedOperation, complaint));
        }
        Ok(first.resized(0, self.locate(stride as usize))?)
    }

    /// The bytes at the positions that `count` elements name, in their order.
    fn select(&self, count: usize, of: &Datatype) -> Result<Datatype> {
        let len = count * of.size();
        // Accumulating needs the basic type, which can be kept unless a gap divides an element.
        let basic = of.uniform().map(Datatype::from);
        let basic = basic
            .filter(Datatype::is_contiguous)
            .unwrap_or(Datatype::BYTE);
        let unit = |is_whole| if is_whole { &basic } else { &Datatype::BYTE };
        if of.is_contiguous() && of.true_lower_bound() == 0 {
            return self.prefix(len, unit(self.run.is_multiple_of(basic.size())));
        }
        let mut blocks = Vec::new();
        for Run { offset, len } in of.layout().runs(0, len) {
            let (mut position, end) = (offset as usize, offset as usize + len);
            while position < end {
                let len = (self.run - position % self.run).min(end - position);
                blocks.push((len, self.locate(position)));
                position += len;
            }
        }
        let unit = unit(blocks.iter().all(|(len, _)| len % basic.size() == 0));
        blocks.iter_mut().for_each(|(len, _)| *len /= unit.size());
        Ok(Datatype::hindexed(blocks, unit)?)
    }

    /// The first `len` bytes: whole steps of the last dimension, then of the one before, and so on.
    fn prefix(&self, len: usize, unit: &Datatype) -> Result<Datatype> {
        let repeat = |count, stride, of: &Datatype| {
            let length = 1;
            of.derive(Constructor::Hvector {
                count,
                length,
                stride,
            })
        };
        let mut slice = match self.run / unit.size() {
            1 => unit.clone(),
            count => Datatype::contiguous(count, unit)?,
        };
        let mut parts = Vec::new();
        let mut add = |position, part| parts.push((1, self.locate(position), part));
        if let rest @ 1.. = len % self.run {
            add(len - rest, Datatype::contiguous(rest / unit.size(), unit)?);
        }
        for &Dimension { count, step } in &self.dimensions {
            let rest = len % (slice.size() * count);
            if let steps @ 1.. = rest / slice.size() {
                add(len - rest, repeat(steps, step, &slice)?);
            }
            if len < slice.size() * count {
                break;
            }
            slice = repeat(count, step, &slice)?;
        }
        if len == self.size() {
            // It is derived, since a section with gaps has a dimension.
            return Ok(slice);
        }
        Ok(Datatype::structure(parts.into_iter().rev())?)
    }
}
