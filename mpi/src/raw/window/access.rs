//! Puts, gets and atomic updates.
//!
//! # Safety
//! The buffers given to these calls must stay valid, and be left alone, until the access is
//! complete here: until a flush, the end of the epoch, or the end of [`Window::completion`].

use std::sync::Arc;

use trunkline_datatype::{Buffer, Builtin, Datatype, Op, Predefined};
use trunkline_framework::{Access, is_counting, progress, tick};

use super::attachments::span;
use super::op_queue::OpQueue;
use super::origin::Origin;
use super::rdma::remote::Change;
use super::shared_lock::{Holders, SharedLock, died_holding};
use super::update::{Update, packed};
use super::win::{Backend, Flavor, Route, Window};
use super::wire::{Header, Opcode};
use crate::raw::error::fail;
use crate::raw::{PROC_NULL, Result};

/// A target buffers the operands of one operation from each origin, so longer updates are split.
const LONGEST_UPDATE: usize = 2 << 20;

/// The elements that an access names in a rank's part of a window.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The rank, or [`PROC_NULL`].
    pub rank: i32,
    /// Where they start, in that rank's units.
    pub displacement: isize,
    /// How many there are.
    pub count: usize,
    /// Their type.
    pub datatype: &'a Datatype,
}

/// A target that was checked, and is not empty.
struct Place<'a> {
    rank: usize,
    route: Route<'a>,
    address: usize,
    target: &'a Target<'a>,
    /// The elements, if the rank's memory is addressable here.
    buffer: Buffer,
}

impl Place<'_> {
    fn header(&self, opcode: Opcode, op: Builtin) -> Header {
        Header {
            op: op as usize,
            address: self.address,
            count: self.target.count,
            ..Header::new(opcode)
        }
    }

    /// The operation for a put or a get of `len` bytes, the datatype that it needs, and its buffer.
    #[inline(always)]
    fn describe_transfer(
        &self,
        opcode: Opcode,
        local: &Buffer,
        len: usize,
    ) -> (Header, Option<&Datatype>, Buffer) {
        let mut local = local.clone();
        local.truncate(len);
        let mut header = self.header(opcode, Builtin::Replace);
        let Some(start) = self.buffer.as_contiguous() else {
            return (header, Some(self.target.datatype), local);
        };
        (header.address, header.count) = (start as usize, len);
        (header, None, local)
    }

    /// Issues a put or a get of `len` bytes.
    ///
    /// # Safety
    /// `local` must stay valid until the access is complete here.
    #[inline(never)]
    unsafe fn transfer(&self, origin: &Arc<Origin>, opcode: Opcode, local: &Buffer, len: usize) {
        let (header, datatype, local) = self.describe_transfer(opcode, local, len);
        let description = datatype.map(Datatype::serialize).unwrap_or_default();
        // SAFETY: the caller's promise.
        origin.access(self.rank, |queue| unsafe {
            queue.transfer(header, description, &local)
        });
    }

    /// Issues an update.
    ///
    /// # Safety
    /// Both buffers must stay valid until the access is complete here.
    #[inline(never)]
    unsafe fn issue(
        &self,
        origin: &Arc<Origin>,
        header: Header,
        data: &Buffer,
        result: Option<&Buffer>,
    ) {
        let issue = |header, datatype: &Datatype, data: &Buffer, result: Option<&Buffer>| {
            let description = datatype.serialize();
            // SAFETY: the caller's promise.
            origin.access(self.rank, |queue| unsafe {
                queue.issue(header, description, data, result)
            });
        };
        let len = self.buffer.len();
        let Some(element) = self.splits_into(data, result) else {
            let mut result = result.cloned();
            result.iter_mut().for_each(|result| result.truncate(len));
            return issue(header, self.target.datatype, data, result.as_ref());
        };
        let step = LONGEST_UPDATE - LONGEST_UPDATE % element.size();
        for offset in (0..len).step_by(step) {
            let len = step.min(len - offset);
            let start = |all: &Buffer| all.as_contiguous().unwrap_or_default().wrapping_add(offset);
            let piece = |all| Buffer::contiguous(start(all), len);
            let header = Header {
                address: start(&self.buffer) as usize,
                count: len / element.size(),
                ..header
            };
            issue(header, element, &piece(data), result.map(piece).as_ref());
        }
    }

    /// Starts a put or a get by one-sided operations, or returns false.
    ///
    /// # Safety
    /// As for [`transfer`](Self::transfer).
    #[inline(never)]
    unsafe fn transfer_remotely(
        &self,
        origin: &Origin,
        opcode: Opcode,
        local: &Buffer,
        len: usize,
    ) -> Result<bool> {
        let (header, datatype, local) = self.describe_transfer(opcode, local, len);
        // Long contiguous data needs no copy at either end.
        let is_contiguous = datatype.is_none() && local.as_contiguous().is_some();
        let remote = origin.remote(self.rank, |queue| {
            !(is_contiguous && queue.copies_directly(len))
        })?;
        let access = if opcode == Opcode::Put {
            Access::Write
        } else {
            Access::Read
        };
        let Some(started) = remote.and_then(|remote| {
            let elements = remote.locate(self.address, self.target.count, self.target.datatype)?;
            // SAFETY: the caller's promise, and the queue keeps the vector with the request.
            unsafe { remote.transfer(access, &elements, &local) }
        }) else {
            return Ok(false);
        };
        // SAFETY: the caller's promise.
        origin.access(self.rank, |queue| unsafe {
            queue.adopt(started, header, datatype, local)
        });
        Ok(true)
    }

    /// Completes an update by one-sided operations, or returns false.
    ///
    /// # Safety
    /// The buffers must be valid. The operands must be no longer than the place, nor that than `result`.
    #[inline(never)]
    unsafe fn update_remotely(
        &self,
        origin: &Origin,
        change: &Change,
        result: Option<&Buffer>,
    ) -> Result<bool> {
        let Some(remote) = origin.remote(self.rank, OpQueue::is_executed)? else {
            return Ok(false);
        };
        let elements = remote.locate(self.address, self.target.count, self.target.datatype);
        // SAFETY: the caller's promise.
        elements.map_or(Ok(false), |it| unsafe {
            remote.update(&it, change, result)
        })
    }

    /// The basic type of a long update whose buffers are all plain arrays of that.
    fn splits_into(&self, data: &Buffer, result: Option<&Buffer>) -> Option<&'static Datatype> {
        let mut buffers = [&self.buffer, data].into_iter().chain(result);
        let splits = data.len() > LONGEST_UPDATE
            && data.len() == self.buffer.len()
            && buffers.all(|buffer| buffer.as_contiguous().is_some());
        let element = self.target.datatype.uniform().filter(|_| splits);
        element
            .map(Predefined::datatype)
            .filter(|it| it.is_contiguous())
    }
}

impl Window {
    /// Copies `data` to `target`.
    ///
    /// # Safety
    /// `data` must stay readable until the access is complete here.
    #[inline(always)]
    pub unsafe fn put(&self, data: &Buffer, target: &Target) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Opcode::Put, data, target) }
    }

    /// Copies `target` to `result`.
    ///
    /// # Safety
    /// `result` must stay writable until the access is complete here.
    #[inline(always)]
    pub unsafe fn get(&self, result: &Buffer, target: &Target) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer(Opcode::Get, result, target) }
    }

    /// # Safety
    /// See the module's contract.
    #[inline(always)]
    unsafe fn transfer(&self, opcode: Opcode, local: &Buffer, target: &Target) -> Result<()> {
        let Some(place) = self.locate(target)? else {
            return Ok(());
        };
        let (from, to) = match opcode {
            Opcode::Put => (local, &place.buffer),
            _ => (&place.buffer, local),
        };
        require_room(from, to)?;
        // SAFETY: the caller vouches for `local`, and the place lies in the window.
        unsafe {
            match place.route {
                Route::Remote(origin) => {
                    let len = from.len();
                    if !(self.tries_rdma(origin, &place)
                        && place.transfer_remotely(origin, opcode, local, len)?)
                    {
                        place.transfer(origin, opcode, local, len);
                    }
                }
                _ => {
                    from.copy_to(to);
                    self.count(place.rank, from.len(), opcode == Opcode::Get);
                    tick();
                }
            }
        }
        Ok(())
    }

    /// Atomically combines `data` into `target`, whose previous contents go to `result` if given.
    ///
    /// # Safety
    /// Both buffers must stay valid until the access is complete here.
    #[inline(always)]
    pub unsafe fn accumulate(
        &self,
        data: &Buffer,
        result: Option<&Buffer>,
        target: &Target,
        op: &Op,
    ) -> Result<()> {
        let Some(builtin) = op.as_builtin() else {
            fail!(Op, "a window takes only predefined operations");
        };
        let Some(place) = self.locate(target)? else {
            return Ok(());
        };
        let reducer = op.reducer(target.datatype)?;
        let data = match builtin {
            Builtin::NoOp => &Buffer::empty(),
            _ => data,
        };
        require_room(data, &place.buffer)?;
        result.map_or(Ok(()), |result| require_room(&place.buffer, result))?;
        let opcode = result.map_or(Opcode::Accumulate, |_| Opcode::FetchAndAccumulate);
        // SAFETY: the caller vouches for the buffers; the place lies in the window and is as long.
        unsafe {
            let Route::Remote(origin) = place.route else {
                let update = Update::Accumulate(&reducer, &packed(data));
                return self.update_here(&place, &update, builtin, result);
            };
            let change = Change::Accumulate(&reducer, builtin, data);
            if !(self.tries_rdma(origin, &place)
                && place.update_remotely(origin, &change, result)?)
            {
                place.issue(origin, place.header(opcode, builtin), data, result);
            }
        }
        Ok(())
    }

    /// Atomically replaces the one element of `target` by `new` if it equals `expected`. Its
    /// previous value goes to `result`.
    ///
    /// # Safety
    /// All three must hold such an element, and `result` until the access is complete here.
    pub unsafe fn compare_and_swap(
        &self,
        new: *const u8,
        expected: *const u8,
        result: *mut u8,
        target: &Target,
    ) -> Result<()> {
        let named = target.datatype.as_predefined();
        if target.count != 1 || !named.is_some_and(|it| it.is_integral()) {
            fail!(
                Type,
                "compare-and-swap takes one predefined integer, logical or byte"
            );
        }
        let Some(place) = self.locate(target)? else {
            return Ok(());
        };
        let len = place.buffer.len();
        let result = Buffer::contiguous(result, len);
        let mut operands = [0; 2 * size_of::<u128>()];
        let operands = &mut operands[..2 * len];
        // SAFETY: the caller vouches for the three elements, and the place lies in the window.
        // Two elements always make an inline operation, so `operands` is copied at once.
        unsafe {
            new.copy_to(operands.as_mut_ptr(), len);
            expected.copy_to(operands[len..].as_mut_ptr(), len);
            let (new, expected) = operands.split_at(len);
            let Route::Remote(origin) = place.route else {
                let update = Update::CompareAndSwap { new, expected };
                return self.update_here(&place, &update, Builtin::Replace, Some(&result));
            };
            let change = Change::CompareAndSwap { new, expected };
            if self.tries_rdma(origin, &place)
                && place.update_remotely(origin, &change, Some(&result))?
            {
                return Ok(());
            }
            let header = place.header(Opcode::CompareAndSwap, Builtin::Replace);
            place.issue(origin, header, &Buffer::of(operands), Some(&result));
        }
        Ok(())
    }

    /// In the other epochs the target takes part anyway, and messages cost no more.
    #[inline(always)]
    fn tries_rdma(&self, origin: &Origin, place: &Place) -> bool {
        origin.has_rdma() && self.is_passive_for(place.rank)
    }

    /// Updates memory that is addressable here.
    ///
    /// # Safety
    /// `result` must be writable, and the operands must be no longer than the place.
    #[inline(always)]
    unsafe fn update_here(
        &self,
        place: &Place,
        update: &Update,
        op: Builtin,
        result: Option<&Buffer>,
    ) -> Result<()> {
        self.count(place.rank, place.buffer.len(), false);
        match &self.backend {
            Backend::Mapped(mapped) => {
                let lock = &mapped.locks(place.rank).updates;
                let check = |lock: &SharedLock| self.require_live_holder(lock, place.rank);
                // SAFETY: the caller's promise, and the place lies in the window.
                unsafe { lock.apply(update, &place.buffer, result, self.rank(), check) }?;
                tick();
            }
            Backend::Remote { target_side, .. } => {
                let lock = match place.route {
                    Route::Mapped(mapped, slot) => &mapped.locks(slot).updates,
                    _ => target_side.updates(),
                };
                let (target, rank) = (&place.buffer, self.rank());
                // The wait for this lock must make no progress: a task could want one that this
                // rank has claimed.
                // SAFETY: as above.
                unsafe {
                    match place.route {
                        Route::Mapped(mapped, slot) if mapped.has_tables() => {
                            let kind = (op, place.target.datatype);
                            let updates =
                                target_side
                                    .exposed
                                    .updates(&self.comm.pml, Some(slot), rank);
                            updates
                                .map_or(Ok(()), |it| it.apply_now(update, kind, target, result))?;
                        }
                        _ => lock.apply_locally(update, target, result, rank),
                    }
                }
                // An atomic read of one's own memory is most likely a wait for another's update.
                match update {
                    Update::Accumulate(_, []) if place.rank == self.rank() => progress(),
                    _ => tick(),
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn require_live_holder(&self, lock: &SharedLock, target: usize) -> Result<()> {
        progress();
        lock.forget_failed(|rank| self.has_failed(rank));
        match lock.holders() {
            Holders::Writer(holder) if self.has_failed(holder) => Err(died_holding(holder, target)),
            _ => Ok(()),
        }
    }

    /// Checks a target. `None` means that there is nothing to do.
    #[inline(always)]
    fn locate<'a>(&'a self, target: &'a Target) -> Result<Option<Place<'a>>> {
        if target.rank == PROC_NULL {
            return Ok(None);
        }
        let rank = self.member(target.rank)?;
        self.require_access(rank)?;
        let (displacement, count, datatype) = (target.displacement, target.count, target.datatype);
        if count == 0 || datatype.size() == 0 {
            return Ok(None);
        }
        let route = self.route(rank);
        let segment = match route {
            Route::Mapped(mapped, slot) => mapped.segment(slot),
            Route::Own => self.own,
            Route::Remote(origin) => origin.segment(rank)?,
        };
        let address = (displacement.checked_mul(segment.unit as isize))
            .and_then(|offset| segment.base.checked_add_signed(offset));
        let inside = match (address, self.flavor) {
            (None, _) => false,
            (Some(address), Flavor::Dynamic) => self.may_be_attached(rank, address, target),
            (Some(address), _) => matches!(span(address, count, datatype),
                Some(span) if segment.base <= span.start && span.end <= segment.base + segment.len),
        };
        let Some(address) = address.filter(|_| inside) else {
            fail!(
                RmaRange,
                "{count} elements at displacement {displacement} lie outside rank {rank}'s window"
            );
        };
        let buffer = Buffer::typed(address as *mut u8, count, datatype);
        Ok(Some(Place {
            rank,
            route,
            address,
            target,
            buffer,
        }))
    }

    /// Other ranks check their own attachments.
    #[inline(never)]
    fn may_be_attached(&self, rank: usize, address: usize, target: &Target) -> bool {
        match &self.backend {
            Backend::Remote { target_side, .. } if rank == self.rank() => {
                (target_side.attached).with(|it| it.cover(address, target.count, target.datatype))
            }
            _ => span(address, target.count, target.datatype).is_some(),
        }
    }

    /// Counts a direct access for the traffic report.
    #[inline]
    fn count(&self, rank: usize, bytes: usize, fetched: bool) {
        if is_counting() {
            let peer = self.comm.pml.peer(rank as u32);
            if fetched {
                peer.count_fetched(bytes)
            } else {
                peer.count_sent(bytes)
            }
        }
    }
}

#[inline]
fn require_room(from: &Buffer, to: &Buffer) -> Result<()> {
    let (len, room) = (from.len(), to.len());
    if len > room {
        fail!(Truncate, "an access moves {len} bytes into room for {room}");
    }
    Ok(())
}
