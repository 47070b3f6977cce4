//! Random datatypes, each with its type map written out as the standard defines it.

use fastrand::Rng;
use trunkline_datatype::{
    Constructor, Datatype, Distribution, Order, Partition, Predefined, Slice,
};

/// A type map in full.
#[derive(Clone, Default)]
pub struct Model {
    /// The displacement and size of each basic element.
    pub entries: Vec<(isize, usize)>,
    /// The lower and upper bound of each element that was placed, and whether they are markers.
    bounds: Vec<(isize, isize, bool)>,
}

impl Model {
    pub fn bounds(&self) -> (isize, isize) {
        let marked = self.is_marked();
        let counted = || self.bounds.iter().filter(|bound| bound.2 == marked);
        let lower = counted().map(|bound| bound.0).min().unwrap_or(0);
        (lower, counted().map(|bound| bound.1).max().unwrap_or(0))
    }

    pub fn extent(&self) -> isize {
        self.bounds().1 - self.bounds().0
    }

    /// The displacement of every byte in the stream of `count` elements.
    pub fn stream(&self, count: usize) -> Vec<isize> {
        let mut all = Self::default();
        all.place(self, 0, count);
        all.entries
            .iter()
            .flat_map(|&(at, size)| at..at + size as isize)
            .collect()
    }

    fn is_marked(&self) -> bool {
        self.bounds.iter().any(|bound| bound.2)
    }

    fn place(&mut self, old: &Self, start: isize, count: usize) {
        let (lower, upper) = old.bounds();
        for at in (0..count as isize).map(|index| start + index * (upper - lower)) {
            self.entries
                .extend(old.entries.iter().map(|&(inner, size)| (at + inner, size)));
            if !old.bounds.is_empty() {
                self.bounds.push((at + lower, at + upper, old.is_marked()));
            }
        }
    }

    /// The elements of an array of `sizes` for which `owns(dimension, index)` always holds.
    fn array(
        old: &Self,
        sizes: &[usize],
        order: Order,
        owns: impl Fn(usize, usize) -> bool,
    ) -> Self {
        let mut dimensions: Vec<_> = (0..sizes.len()).collect();
        if order == Order::C {
            dimensions.reverse();
        }
        let (mut model, total) = (Self::default(), sizes.iter().product::<usize>());
        for element in 0..total {
            let mut rest = element;
            let owned = dimensions.iter().all(|&dimension| {
                let index = rest % sizes[dimension];
                rest /= sizes[dimension];
                owns(dimension, index)
            });
            model.place(old, element as isize * old.extent(), owned.into());
        }
        model.bounds = vec![(0, total as isize * old.extent(), true)];
        model
    }
}

fn basic(rng: &mut Rng) -> (Datatype, Model) {
    use Predefined::*;
    let named = [Byte, Short, Int, Double, Integer16, ShortInt, DoubleInt][rng.usize(..7)];
    let (entries, extent) = match named {
        ShortInt => (vec![(0, 2), (4, 4)], 8),
        DoubleInt => (vec![(0, 8), (8, 4)], 16),
        _ => (vec![(0, named.size())], named.size() as isize),
    };
    (
        named.into(),
        Model {
            entries,
            bounds: vec![(0, extent, false)],
        },
    )
}

fn structure(rng: &mut Rng, depth: usize) -> (Datatype, Model) {
    let (mut model, mut fields) = (Model::default(), Vec::new());
    for _ in 0..rng.usize(..4) {
        let (datatype, old) = random(rng, depth - 1);
        let (length, at) = (rng.usize(..3), rng.isize(-40..80));
        model.place(&old, at, length);
        fields.push((length, at, datatype));
    }
    if let (Some(align), false) = (
        model.entries.iter().map(|entry| entry.1).max(),
        model.is_marked(),
    ) {
        let (lower, extent) = (model.bounds().0, model.extent() as usize);
        model.bounds = vec![(
            lower,
            lower + extent.next_multiple_of(align) as isize,
            false,
        )];
    }
    (Datatype::structure(fields).unwrap(), model)
}

fn subarray(rng: &mut Rng, old: &Model, order: Order) -> (Constructor, Model) {
    let slices: Vec<_> = (0..rng.usize(1..4))
        .map(|_| {
            let size = rng.usize(1..5);
            let start = rng.usize(..size);
            Slice {
                size,
                start,
                subsize: rng.usize(1..=size - start),
            }
        })
        .collect();
    let sizes: Vec<_> = slices.iter().map(|slice| slice.size).collect();
    let model = Model::array(old, &sizes, order, |dimension, index| {
        let Slice { start, subsize, .. } = slices[dimension];
        (start..start + subsize).contains(&index)
    });
    (Constructor::Subarray { slices, order }, model)
}

fn darray(rng: &mut Rng, old: &Model, order: Order) -> (Constructor, Model) {
    let (mut partitions, mut owners, mut rank) = (Vec::new(), Vec::new(), 0);
    for _ in 0..rng.usize(1..3) {
        let (size, processes, given) = (rng.usize(1..9), rng.usize(1..4), rng.usize(1..4));
        let even = size.div_ceil(processes);
        let (distribution, block, length, processes) = match rng.usize(..5) {
            0 => (Distribution::None, None, size, 1),
            1 => (Distribution::Block, None, even, processes),
            2 => (
                Distribution::Block,
                Some(even + given),
                even + given,
                processes,
            ),
            3 => (Distribution::Cyclic, None, 1, processes),
            _ => (Distribution::Cyclic, Some(given), given, processes),
        };
        let coordinate = rng.usize(..processes);
        rank = rank * processes + coordinate;
        owners.push((length, coordinate));
        partitions.push(Partition {
            size,
            distribution,
            block,
            processes,
        });
    }
    let sizes: Vec<_> = partitions.iter().map(|partition| partition.size).collect();
    let model = Model::array(old, &sizes, order, |dimension, index| {
        let (length, coordinate) = owners[dimension];
        index / length % partitions[dimension].processes == coordinate
    });
    (
        Constructor::Darray {
            rank,
            partitions,
            order,
        },
        model,
    )
}

/// A type with at most `depth` nested constructors.
pub fn random(rng: &mut Rng, depth: usize) -> (Datatype, Model) {
    match rng.usize(..8) {
        _ if depth == 0 => return basic(rng),
        0 => return basic(rng),
        1 | 2 => return structure(rng, depth),
        _ => {}
    }
    let (datatype, old) = random(rng, depth - 1);
    let many = if old.entries.len() < 3 { 20 } else { 4 };
    let (count, length, stride) = (
        rng.usize(..many),
        rng.usize(..many / 2 + 1),
        rng.isize(-3..12),
    );
    let blocks: Vec<_> = (0..rng.usize(..5))
        .map(|_| (rng.usize(..4), rng.isize(-4..12)))
        .collect();
    let displacements: Vec<_> = blocks.iter().map(|block| block.1).collect();
    let alike: Vec<_> = displacements.iter().map(|&at| (length, at)).collect();
    let spaced: Vec<_> = (0..count as isize)
        .map(|index| (length, index * stride))
        .collect();
    let order = [Order::C, Order::Fortran][rng.usize(..2)];
    let placed = |blocks: &[(usize, isize)], unit: isize| {
        let mut model = Model::default();
        for &(length, at) in blocks {
            model.place(&old, at * unit, length);
        }
        model
    };
    let (constructor, model) = match rng.usize(..11) {
        0 => (Constructor::Contiguous { count }, placed(&[(count, 0)], 1)),
        1 => (
            Constructor::Vector {
                count,
                length,
                stride,
            },
            placed(&spaced, old.extent()),
        ),
        2 => (
            Constructor::Hvector {
                count,
                length,
                stride,
            },
            placed(&spaced, 1),
        ),
        3 => (
            Constructor::Indexed {
                blocks: blocks.clone(),
            },
            placed(&blocks, old.extent()),
        ),
        4 => (
            Constructor::Hindexed {
                blocks: blocks.clone(),
            },
            placed(&blocks, 1),
        ),
        5 => (
            Constructor::IndexedBlock {
                length,
                displacements,
            },
            placed(&alike, old.extent()),
        ),
        6 => (
            Constructor::HindexedBlock {
                length,
                displacements,
            },
            placed(&alike, 1),
        ),
        7 => subarray(rng, &old, order),
        8 => darray(rng, &old, order),
        9 => (Constructor::Dup, old.clone()),
        _ => {
            let (lower, extent) = (rng.isize(-8..8), rng.isize(-8..60));
            let bounds = vec![(lower, lower + extent, true)];
            (
                Constructor::Resized { lower, extent },
                Model {
                    bounds,
                    ..old.clone()
                },
            )
        }
    };
    (datatype.derive(constructor).unwrap(), model)
}
