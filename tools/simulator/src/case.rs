//! One collective call, with data by which every element of its result is checked.
//!
//! All operands and blocks are windows onto one read-only table, so they take no memory for each rank.

use std::ops::Range;
use std::sync::LazyLock;

use memmap2::{Mmap, MmapMut};
use trunkline::raw::{Blocks, Buffer, Collective, Datatype, Op, Operands, Request, Root};
use trunkline::{Communicator, Result};

use crate::heap::uncounted;

/// A collective. Those that end in `v` have listed blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[expect(missing_docs, reason = "they are MPI's names")]
pub enum Kind {
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Gatherv,
    Scatterv,
    Allgatherv,
    Alltoallv,
}

impl Kind {
    /// Whether the whole data has a block for each rank.
    pub fn has_blocks(self) -> bool {
        use Kind::*;
        !matches!(self, Barrier | Bcast | Reduce | Allreduce | Scan | Exscan)
    }

    fn is_listed(self) -> bool {
        matches!(
            self,
            Self::Gatherv | Self::Scatterv | Self::Allgatherv | Self::Alltoallv
        )
    }
}

/// How a collective is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Form {
    /// It returns when it is done.
    Blocking,
    /// It returns a request.
    Nonblocking,
    /// Its request is made first, and started for each call.
    Persistent,
}

/// What a reduction computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// The sum of doubles, which are whole numbers.
    Sum,
    /// The exclusive or of integers.
    Xor,
    /// The composition of linear functions, which does not commute.
    Compose,
}

/// A collective and its arguments.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// The collective.
    pub kind: Kind,
    /// The elements, of 8 bytes, of each operand or block.
    pub count: usize,
    /// The root, if there is one.
    pub root: usize,
    /// How it is called.
    pub form: Form,
    /// What a reduction computes.
    pub operation: Operation,
    /// Whether it uses `MPI_IN_PLACE`.
    pub is_in_place: bool,
    /// Whether listed blocks and shares have from no elements to twice the count, and gaps between them.
    pub is_irregular: bool,
}

const TABLE_LEN: usize = 1 << 24;
const UNTOUCHED: u64 = u64::MAX;

/// Random doubles, whose sum over any job is exact.
static TABLE: LazyLock<Mmap> = LazyLock::new(|| {
    let (mut table, mut random) = (
        MmapMut::map_anon(8 * TABLE_LEN).unwrap(),
        fastrand::Rng::with_seed(0),
    );
    let used = bytemuck::cast_slice_mut(&mut table);
    used.fill_with(|| random.u64(..1 << 35) as f64);
    table.make_read_only().unwrap()
});

fn window(start: usize, len: usize) -> &'static [u64] {
    &bytemuck::cast_slice(&TABLE)[start..start + len]
}

/// The high half of each, made odd, is its factor, and the low half its summand.
fn compose(left: u64, right: u64) -> u64 {
    let factor = |function: u64| (function >> 32) as u32 | 1;
    let summand = factor(left)
        .wrapping_mul(right as u32)
        .wrapping_add(left as u32);
    u64::from(factor(left).wrapping_mul(factor(right))) << 32 | u64::from(summand)
}

impl Operation {
    fn operands(self, input: *const u64, output: *mut u64, count: usize) -> Operands {
        let function = |left: *const u8, right: *mut u8, count, _: &Datatype| {
            for index in 0..count {
                // SAFETY: both are operands of so many integers.
                unsafe {
                    let (left, right) = (
                        left.cast::<u64>().add(index),
                        right.cast::<u64>().add(index),
                    );
                    right.write(compose(left.read(), right.read()));
                }
            }
        };
        let reducer = match self {
            Self::Sum => Op::SUM.reducer(&Datatype::DOUBLE),
            Self::Xor => Op::BXOR.reducer(&Datatype::UINT64),
            Self::Compose => Op::user(false, function).reducer(&Datatype::UINT64),
        };
        Operands {
            input: input.cast(),
            output: output.cast(),
            count,
            reducer: reducer.expect("it is defined"),
        }
    }

    /// The `elements` of the result over the first so many `ranks`.
    fn result(self, ranks: usize, elements: Range<usize>) -> Vec<u64> {
        let fold = |function: fn(u64, u64) -> u64| {
            let result = |start| window(start, ranks).iter().copied().reduce(function);
            elements.clone().filter_map(result).collect()
        };
        match self {
            Self::Xor => fold(|left, right| left ^ right),
            Self::Compose => fold(compose),
            Self::Sum => {
                let terms: &[f64] =
                    bytemuck::cast_slice(window(elements.start, ranks + elements.len()));
                let mut sum: f64 = terms[..ranks].iter().sum();
                let slide = |index: usize| {
                    let next = sum - terms[index] + terms[index + ranks];
                    std::mem::replace(&mut sum, next).to_bits()
                };
                (0..elements.len()).map(slide).collect()
            }
        }
    }
}

/// What a rank is to receive: where each piece lies in its output, and where in the table it comes from.
type Pieces = Vec<(Range<usize>, usize)>;

impl Case {
    /// A blocking call with the first rank as its root.
    pub fn new(kind: Kind, count: usize) -> Self {
        Self {
            kind,
            count,
            root: 0,
            form: Form::Blocking,
            operation: Operation::Sum,
            is_in_place: false,
            is_irregular: false,
        }
    }

    /// The elements that one rank gives another. The order of the two does not matter.
    fn len(&self, one: usize, other: usize) -> usize {
        match self.is_irregular && (self.kind.is_listed() || self.kind == Kind::ReduceScatter) {
            true => (one + other + one * other / 2) % 3 * self.count,
            false => self.count,
        }
    }

    /// The block that one rank gives another. An allgather gives all the block for the first rank.
    fn block(&self, from: usize, to: usize) -> (usize, usize) {
        let to = if matches!(self.kind, Kind::Allgather | Kind::Allgatherv) {
            0
        } else {
            to
        };
        (from + to * self.count, self.len(from, to))
    }

    fn pieces(&self, senders: Range<usize>, rank: usize) -> Pieces {
        let (mut end, gap) = (0, usize::from(self.is_irregular && self.kind.is_listed()));
        let piece = |sender| {
            let (start, len) = self.block(sender, rank);
            end += len + gap;
            (end - len - gap..end - gap, start)
        };
        senders.map(piece).collect()
    }

    /// The elements of the result of a reduction that `rank` gets, and from how many ranks.
    fn reduced(&self, rank: usize, size: usize) -> (Range<usize>, usize) {
        let before = || match self.is_irregular {
            true => (0..rank).map(|rank| self.len(rank, 0)).sum(),
            false => rank * self.count,
        };
        match self.kind {
            Kind::ReduceScatter => (before()..before() + self.len(rank, 0), size),
            Kind::Reduce if rank != self.root => (0..0, size),
            Kind::Scan => (0..self.count, rank + 1),
            Kind::Exscan if rank == 0 => (0..0, size),
            Kind::Exscan => (0..self.count, rank),
            _ => (0..self.count, size),
        }
    }

    /// What `rank` receives in a collective that reduces nothing.
    fn expected(&self, rank: usize, size: usize) -> Option<Pieces> {
        use Kind::*;
        Some(match self.kind {
            Barrier => Vec::new(),
            Bcast => vec![(0..self.count, self.root)],
            Gather | Gatherv if rank != self.root => Vec::new(),
            Scatter | Scatterv if rank == self.root && self.is_in_place => Vec::new(),
            Scatter | Scatterv => self.pieces(self.root..self.root + 1, rank),
            Gather | Gatherv | Allgather | Allgatherv | Alltoall | Alltoallv => {
                self.pieces(0..size, rank)
            }
            Reduce | Allreduce | ReduceScatter | Scan | Exscan => return None,
        })
    }

    fn reduction(&self, rank: usize, size: usize) -> (Vec<u64>, Collective) {
        let is_scattered = self.kind == Kind::ReduceScatter;
        let total = if is_scattered {
            self.reduced(size - 1, size).0.end
        } else {
            self.count
        };
        let is_in_place = self.is_in_place && (self.kind != Kind::Reduce || rank == self.root);
        let (mut output, input) = match is_in_place {
            true => (window(rank, total).to_vec(), None),
            false => (
                vec![UNTOUCHED; self.reduced(rank, size).0.len()],
                Some(window(rank, total)),
            ),
        };
        output.push(UNTOUCHED);
        let input = input.unwrap_or(&output).as_ptr();
        let all = self.operation.operands(input, output.as_mut_ptr(), total);
        let collective = match self.kind {
            Kind::Reduce => Collective::Reduce(all, Root::Rank(self.root as u32)),
            Kind::Allreduce => Collective::Allreduce(all),
            Kind::Scan => Collective::Scan(all),
            Kind::Exscan => Collective::Exscan(all),
            _ if !self.is_irregular => Collective::ReduceScatterBlock(all, self.count),
            _ => Collective::reduce_scatter(
                all,
                &Vec::from_iter((0..size).map(|it| self.len(it, 0))),
            ),
        };
        (output, collective)
    }

    /// This rank's output, which ends with a guard, and the call.
    fn prepare(&self, rank: usize, size: usize) -> (Vec<u64>, Collective) {
        use Kind::*;
        let Some(pieces) = self.expected(rank, size) else {
            return self.reduction(rank, size);
        };
        let mut output = vec![UNTOUCHED; pieces.last().map_or(0, |(last, _)| last.end) + 1];
        let (is_root, root) = (rank == self.root, Root::Rank(self.root as u32));
        let given = |to| {
            let (start, len) = self.block(rank, to);
            window(start, len)
        };
        let mut put =
            |index: usize, data: &[u64]| output[pieces[index].0.clone()].copy_from_slice(data);
        match self.kind {
            Bcast if is_root => put(0, given(0)),
            _ if !self.is_in_place => {}
            Gather | Gatherv if is_root => put(rank, given(rank)),
            Allgather | Allgatherv => put(rank, given(0)),
            Alltoall | Alltoallv => (0..size).for_each(|to| put(to, given(to))),
            _ => {}
        }

        let base = output.as_mut_ptr();
        let room = |(piece, _): &(Range<usize>, usize)| {
            Buffer::contiguous(base.wrapping_add(piece.start).cast(), 8 * piece.len())
        };
        let uniform = |base: *const u64| Blocks::bytes(base.cast_mut().cast(), 8 * self.count);
        let received = || match self.kind.is_listed() {
            true => Blocks::Listed(pieces.iter().map(room).collect()),
            false => uniform(base),
        };
        let sent = |receivers: usize| match self.kind.is_listed() {
            true => Blocks::Listed((0..receivers).map(|to| Buffer::of(given(to))).collect()),
            false => uniform(window(rank, receivers * self.count).as_ptr()),
        };
        let own = |to, is_in_place: bool| (!is_in_place).then(|| Buffer::of(given(to)));
        let collective = match self.kind {
            Bcast => Collective::Bcast(room(&pieces[0]), root),
            Gather | Gatherv => Collective::Gather(
                own(self.root, self.is_in_place && is_root),
                received(),
                root,
            ),
            Scatter | Scatterv => Collective::Scatter(
                sent(usize::from(is_root) * size),
                pieces.first().map(room),
                root,
            ),
            Allgather | Allgatherv => Collective::Allgather(own(0, self.is_in_place), received()),
            Alltoall | Alltoallv => {
                Collective::Alltoall((!self.is_in_place).then(|| sent(size)), received())
            }
            _ => Collective::Barrier,
        };
        (output, collective)
    }

    fn is_right(&self, output: &[u64], rank: usize, size: usize) -> bool {
        let Some(pieces) = self.expected(rank, size) else {
            let (elements, ranks) = self.reduced(rank, size);
            return output.starts_with(&self.operation.result(ranks, elements))
                && output.ends_with(&[UNTOUCHED]);
        };
        let mut end = 0;
        let is_intact = |(piece, start): &(Range<usize>, usize)| {
            let gap = std::mem::replace(&mut end, piece.end)..piece.start;
            output[gap].iter().all(|&it| it == UNTOUCHED)
                && output[piece.clone()] == *window(*start, piece.len())
        };
        pieces.iter().all(is_intact) && output[end..] == [UNTOUCHED]
    }

    /// Has `driver` make the call, with the function that it is given, and checks the result. A call in
    /// place may be made only once.
    ///
    /// # Panics
    /// If the call fails, or its result is wrong.
    pub fn drive<R>(&self, comm: &Communicator, driver: impl FnOnce(&mut dyn FnMut()) -> R) -> R {
        let fail = |cause| panic!("{self:?} fails on rank {}: {cause}", comm.rank());
        let outcome = self.try_drive(comm, |call| Ok(driver(&mut || call().unwrap_or_else(fail))));
        outcome.expect("the driver has succeeded")
    }

    /// Like [`drive`](Self::drive), but the result is checked only if `driver` succeeds.
    ///
    /// # Panics
    /// If that result is wrong.
    pub fn try_drive<R>(
        &self,
        comm: &Communicator,
        driver: impl FnOnce(&mut dyn FnMut() -> Result<()>) -> Result<R>,
    ) -> Result<R> {
        let (rank, size, comm) = (comm.rank(), comm.size(), comm.as_raw());
        let (output, collective) = uncounted(|| self.prepare(rank, size));
        // SAFETY: the output outlives the request, and is read only after the last call has ended.
        let persistent = || unsafe { comm.persistent_collective(collective.clone()) }.unwrap();
        let mut request = (self.form == Form::Persistent).then(persistent);
        let result = driver(&mut || match (&mut request, self.form) {
            (Some(request), _) => request.start().and_then(|()| request.wait().map(drop)),
            // SAFETY: as above.
            (_, Form::Blocking) => unsafe { comm.collective(&collective) },
            // SAFETY: as above.
            _ => unsafe { comm.start_collective(collective.clone()) }
                .and_then(|mut it| it.wait().map(drop)),
        });
        let has_failed = result.is_err();
        drop(request);
        uncounted(move || {
            assert!(
                has_failed || self.is_right(&output, rank, size),
                "{self:?} is wrong on rank {rank} of {size}"
            );
            drop((output, collective));
        });
        result
    }

    /// Makes all the `cases` non-blocking calls that are under way together, and checks the results of
    /// those that succeed.
    ///
    /// # Panics
    /// If one of them is wrong.
    pub fn overlap(cases: &[Self], comm: &Communicator) -> Result<()> {
        let (rank, size) = (comm.rank(), comm.size());
        let start = |case: &Self| {
            let (output, collective) = case.prepare(rank, size);
            // SAFETY: the output is kept, and left alone, until the request has ended.
            (
                unsafe { comm.as_raw().start_collective(collective) }.unwrap(),
                output,
            )
        };
        let started: Vec<_> = cases.iter().map(start).collect();
        let finish = |(case, (mut request, output)): (&Self, (Request, Vec<u64>))| {
            request.wait()?;
            assert!(
                case.is_right(&output, rank, size),
                "{case:?} is wrong on rank {rank} of {size}"
            );
            Ok(())
        };
        (cases.iter().zip(started).rev().map(finish)).fold(Ok(()), Result::and)
    }
}
