//! One-sided communication.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::element::{readable, writable};
use super::envelope::raw_rank;
use super::profile::{Kind, Profiled};
use super::{Communicator, Element, Operator};
use crate::raw::{self, LockKind, Result, Target};

/// An array on each rank, which every rank can read and update without its owner's part.
///
/// Others may change it at any time, so it is only ever copied, never borrowed. It must be
/// [freed](Self::free) by all ranks together; dropping it leaks it.
///
/// ```
/// trunkline::run(|world| {
///     let mut window = world.window::<u64>(1)?;
///     window.fenced(|epoch| epoch.accumulate(&[5], &trunkline::Operator::SUM, 0, 0))?;
///     let mut total = [0];
///     window.locked(0, trunkline::LockKind::Shared, |epoch| epoch.get(&mut total, 0, 0))?;
///     assert_eq!(total, [5 * world.size() as u64]);
///     window.free()
/// })
/// .unwrap();
/// ```
#[must_use = "a window must be freed"]
pub struct Window<'comm, T> {
    raw: ManuallyDrop<raw::Window>,
    borrows: PhantomData<(&'comm Communicator, *mut T)>,
}

impl Communicator {
    /// A window with `len` zeroed elements on this rank. Collective.
    #[track_caller]
    pub fn window<T: Element>(&self, len: usize) -> Result<Window<'_, T>> {
        let _call = Profiled::on_comm(&"MPI_Win_allocate", &self.raw, Kind::OneSided, 0);
        let raw = raw::Window::allocate(
            &self.raw,
            len.saturating_mul(size_of::<T>()),
            size_of::<T>(),
        )?;
        Ok(Window {
            raw: ManuallyDrop::new(raw),
            borrows: PhantomData,
        })
    }
}

impl<T: Element> Window<'_, T> {
    /// Runs `body`, which may access every rank, between two fences. Collective.
    #[track_caller]
    pub fn fenced<'env, R>(
        &mut self,
        body: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let call = profiled(&"MPI_Win_fence", &self.raw, 0);
        self.raw.fence(false)?;
        drop(call);
        self.epoch(body, &"MPI_Win_fence", |window| window.fence(true))
    }

    /// Runs `body`, which may access `rank`, under a lock.
    #[track_caller]
    pub fn locked<'env, R>(
        &mut self,
        rank: usize,
        kind: LockKind,
        body: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let call = profiled(&"MPI_Win_lock", &self.raw, 0);
        self.raw.lock(kind, raw_rank(rank), false)?;
        drop(call);
        self.epoch(body, &"MPI_Win_unlock", |window| {
            window.unlock(raw_rank(rank))
        })
    }

    /// Closes the window and frees its memory. Collective.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        let _call = profiled(&"MPI_Win_free", &self.raw, 0);
        ManuallyDrop::into_inner(self.raw).free()
    }

    #[track_caller]
    fn epoch<'env, R>(
        &self,
        body: impl FnOnce(&Epoch<'_, 'env, T>) -> Result<R>,
        name: &'static &'static str,
        close: impl FnOnce(&raw::Window) -> Result<()>,
    ) -> Result<R> {
        const PANIC_STATUS: i32 = 101;
        let epoch = Epoch {
            window: &self.raw,
            borrows: PhantomData,
        };
        let Ok(value) = catch_unwind(AssertUnwindSafe(|| body(&epoch))) else {
            raw::abort(
                PANIC_STATUS,
                "a panic left an epoch whose accesses still use its buffers",
            );
        };
        let _call = profiled(name, &self.raw, 0);
        let closed = close(&self.raw);
        value.and_then(|value| closed.map(|()| value))
    }
}

/// The accesses of one epoch. They complete, and their slices are given back, when it ends.
pub struct Epoch<'window, 'env, T> {
    window: &'window raw::Window,
    /// Invariant, so that `'env` cannot shrink to admit a shorter borrow.
    borrows: PhantomData<*mut (&'env (), T)>,
}

impl<'env, T: Element> Epoch<'_, 'env, T> {
    /// Copies `data` into `rank`'s array from `index` on.
    #[track_caller]
    pub fn put(&self, data: &'env [T], rank: usize, index: usize) -> Result<()> {
        let _call = profiled(&"MPI_Put", self.window, size_of_val(data));
        // SAFETY: the epoch ends while `data` is borrowed.
        Self::at(rank, index, data.len(), |target| unsafe {
            self.window.put(&readable(data), target)
        })
    }

    /// Fills `room` from `rank`'s array, from `index` on.
    #[track_caller]
    pub fn get(&self, room: &'env mut [T], rank: usize, index: usize) -> Result<()> {
        let _call = profiled(&"MPI_Get", self.window, size_of_val(room));
        // SAFETY: the epoch ends while `room` is borrowed, and any bytes are valid elements.
        Self::at(rank, index, room.len(), |target| unsafe {
            self.window.get(&writable(room), target)
        })
    }

    /// Atomically combines `data` into `rank`'s array. The operator must be one of the constants.
    #[track_caller]
    pub fn accumulate(
        &self,
        data: &'env [T],
        operator: &Operator<T>,
        rank: usize,
        index: usize,
    ) -> Result<()> {
        let _call = profiled(&"MPI_Accumulate", self.window, size_of_val(data));
        // SAFETY: as in `put`.
        Self::at(rank, index, data.len(), |target| unsafe {
            self.window
                .accumulate(&readable(data), None, target, &operator.raw)
        })
    }

    /// Like [`accumulate`](Self::accumulate) for one element, but waits for its previous value.
    #[track_caller]
    pub fn fetch_and_update(
        &self,
        value: T,
        operator: &Operator<T>,
        rank: usize,
        index: usize,
    ) -> Result<T> {
        let _call = profiled(&"MPI_Fetch_and_op", self.window, size_of::<T>());
        let (operand, mut previous) = ([value], [value]);
        // SAFETY: the access is awaited before the arrays go.
        Self::at(rank, index, 1, |target| unsafe {
            let result = writable(&mut previous);
            self.window
                .accumulate(&readable(&operand), Some(&result), target, &operator.raw)?;
            self.window.await_accesses(target.rank)
        })?;
        Ok(previous[0])
    }

    fn at(
        rank: usize,
        index: usize,
        count: usize,
        access: impl FnOnce(&Target) -> Result<()>,
    ) -> Result<()> {
        let displacement = index.try_into().unwrap_or(isize::MAX);
        access(&Target {
            rank: raw_rank(rank),
            displacement,
            count,
            datatype: &T::datatype(),
        })
    }
}

#[inline(always)]
#[track_caller]
fn profiled(name: &'static &'static str, window: &raw::Window, bytes: usize) -> Profiled {
    Profiled::on_comm(name, window.comm(), Kind::OneSided, bytes)
}
