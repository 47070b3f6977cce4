//! Reading and writing a file. Each access converts its data if the view's representation needs
//! that, claims a position, and then moves the bytes alone or collectively.

use std::io;

use trunkline_datatype::Buffer;
use trunkline_framework::tick;

use super::representation::{Elements, Representation};
use super::tiling::{Extent, Tiling};
use super::two_phase::Access;
use super::{AccessMode, File, View};
use crate::raw::{Class, Comm, Error, Request, Result, Status};

/// Which way data moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

/// Where in the view an access starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// At an offset, moving no pointer.
    At(i64),
    /// At this process's own pointer.
    Own,
    /// At the shared pointer; in a collective access, in the order of the ranks.
    Shared,
}

/// The bytes of an access as the file holds them.
#[derive(Default)]
struct Image {
    buffer: Buffer,
    /// The memory behind `buffer`, if that is not the program's own.
    converted: Option<Vec<u8>>,
}

impl File {
    /// Reads or writes `data` alone, and returns its packed size, which is less than asked only
    /// for a read that meets the end of the file.
    ///
    /// # Safety
    /// `data` must be readable for a write, and writable for a read.
    pub unsafe fn access(
        &self,
        direction: Direction,
        place: Place,
        data: Elements,
    ) -> Result<usize> {
        // A program may poll the file for what a peer writes once this process has served it.
        tick();
        let view = self.view();
        // SAFETY: the caller's promise, which covers the image too.
        unsafe {
            let image = self.image(&view, direction, place, data)?;
            let position = self.claim(&view, place, image.buffer.len())?;
            let moved = self.move_alone(&view.tiling, direction, position, &image.buffer);
            self.finish(&view, direction, image, moved, data)
        }
    }

    /// Like [`access`](Self::access), but collective. If it fails on one process it fails on all.
    ///
    /// # Safety
    /// As for `access`.
    pub unsafe fn access_all(
        &self,
        direction: Direction,
        place: Place,
        data: Elements,
    ) -> Result<usize> {
        let view = self.view();
        // SAFETY: the caller's promise.
        let image = unsafe { self.image(&view, direction, place, data) };
        let image = self.comm.agree(image)?;
        let len = image.buffer.len();
        let position = match place {
            Place::Shared => self.claim_in_order(&view, len),
            _ => self.claim(&view, place, len),
        };
        // A process whose place is wrong takes part with no data, and reports afterwards.
        let (image, position, checked) = match position {
            Ok(position) => (image, position, Ok(())),
            Err(error) => (Image::default(), 0, Err(error)),
        };
        // SAFETY: the caller's promise, which covers the image too.
        let outcome = unsafe {
            let moved = self.move_together(&view.tiling, direction, position, &image.buffer)?;
            checked.and_then(|()| self.finish(&view, direction, image, moved, data))
        };
        self.comm.agree(outcome)
    }

    /// A non-blocking access, collective or not. It never waits for another process, so it does
    /// its work at once and alone.
    ///
    /// # Safety
    /// As for [`access`](Self::access).
    pub unsafe fn start_access(
        &self,
        direction: Direction,
        place: Place,
        data: Elements,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        let bytes = unsafe { self.access(direction, place, data) }?;
        let done = std::future::ready(Ok(Status {
            bytes,
            ..Status::EMPTY
        }));
        // SAFETY: the future is ready and holds only a number.
        Ok(unsafe { Request::spawn_woken(Comm::NO_ID, done) })
    }

    /// Starts a split collective, which does all its work at once.
    ///
    /// # Safety
    /// As for [`access`](Self::access).
    pub unsafe fn begin_access(
        &self,
        direction: Direction,
        place: Place,
        data: Elements,
    ) -> Result<()> {
        if self.state().split.is_some() {
            let complaint = "a split collective is active on this file; end it first";
            return Err(self.decline(Error::new(Class::Io, complaint)));
        }
        // SAFETY: the caller's promise.
        let bytes = unsafe { self.access_all(direction, place, data) }?;
        self.state().split = Some(bytes);
        Ok(())
    }

    /// Ends the split collective, and returns the size of its data.
    pub fn end_access(&self) -> Result<usize> {
        let bytes = self.state().split.take();
        bytes.ok_or_else(|| Error::new(Class::Io, "no split collective was begun on this file"))
    }

    /// Checks that the access is allowed, and converts the data of a write.
    unsafe fn image(
        &self,
        view: &View,
        direction: Direction,
        place: Place,
        data: Elements,
    ) -> Result<Image> {
        if place != Place::Shared {
            self.refuse_if(AccessMode::SEQUENTIAL)?;
        }
        match direction {
            Direction::Write => self.refuse_if(AccessMode::READ_ONLY)?,
            Direction::Read => self.refuse_if(AccessMode::WRITE_ONLY)?,
        }
        if let Representation::Native = view.representation {
            return Ok(Image {
                buffer: data.buffer(),
                converted: None,
            });
        }
        let mut bytes = vec![0; data.count * view.representation.in_file(data.datatype)?.size()];
        if direction == Direction::Write {
            // SAFETY: the caller vouches for `data`.
            unsafe { view.representation.encode(data, &mut bytes) }?;
        }
        Ok(Image {
            buffer: Buffer::of_mut(&mut bytes),
            converted: Some(bytes),
        })
    }

    /// Converts the data of a read, and gives the access's size in memory.
    unsafe fn finish(
        &self,
        view: &View,
        direction: Direction,
        image: Image,
        moved: io::Result<usize>,
        data: Elements,
    ) -> Result<usize> {
        let moved = moved.map_err(self.failure(match direction {
            Direction::Read => "read",
            Direction::Write => "write",
        }))?;
        match (image.converted, direction) {
            (None, _) => Ok(moved),
            (Some(_), Direction::Write) => Ok(data.buffer().len()),
            // SAFETY: the caller vouches for `data`, and `bytes` is its representation.
            (Some(mut bytes), Direction::Read) => unsafe {
                view.representation.decode(&mut bytes[..moved], data)
            },
        }
    }

    /// Finds where an access of `len` bytes starts, and moves its pointer past it.
    fn claim(&self, view: &View, place: Place, len: usize) -> Result<usize> {
        let position = match place {
            Place::At(offset) => view.position_of(offset)?,
            Place::Shared => self.move_shared(|position| position.saturating_add(len))?,
            Place::Own => {
                let pointer = &mut self.state().pointer;
                std::mem::replace(pointer, pointer.saturating_add(len))
            }
        };
        view.check(position, len).map(|()| position)
    }

    fn claim_in_order(&self, view: &View, len: usize) -> Result<usize> {
        let lengths = self.comm.allgather(len)?;
        let start = self
            .comm
            .ask_root(|| self.claim(view, Place::Shared, lengths.iter().sum()))?;
        let position = start + lengths[..self.comm.rank()].iter().sum::<usize>();
        view.check(position, len).map(|()| position)
    }

    unsafe fn move_alone(
        &self,
        tiling: &Tiling,
        direction: Direction,
        position: usize,
        data: &Buffer,
    ) -> io::Result<usize> {
        let (len, writes) = (data.len(), direction == Direction::Write);
        if len == 0 {
            return Ok(0);
        }
        let range = match tiling.ascends(position, len) {
            true => tiling.hull(position, len),
            false => Extent::between(0, i64::MAX as u64),
        };
        let _lock = match (self.is_atomic(), writes) {
            (true, _) => Some(self.storage.lock(range, writes)?),
            (false, true) => self.storage.lock_for_writing(range)?,
            (false, false) => self.storage.lock_for_reading(range),
        };
        let extents = tiling.extents(position, len);
        // SAFETY: the caller vouches for `data`, and the extents are as long as it.
        unsafe {
            match direction {
                Direction::Read => self.storage.read(extents, data),
                Direction::Write => self.storage.write(extents, data).map(|()| len),
            }
        }
    }

    /// The outer result is that of communicating, and the inner that of the file.
    unsafe fn move_together(
        &self,
        tiling: &Tiling,
        direction: Direction,
        position: usize,
        data: &Buffer,
    ) -> Result<io::Result<usize>> {
        let (comm, storage, hints) = (&self.comm, &self.storage, self.state().hints);
        let access = Access {
            comm,
            storage,
            tiling,
            position,
            data,
        };
        let merges = hints.merges != 0 && comm.size() > 1 && !self.is_atomic();
        let plan = if merges { access.plan(&hints)? } else { None };
        // SAFETY: the caller vouches for `data`.
        unsafe {
            Ok(match (plan, direction) {
                (None, _) => self.move_alone(tiling, direction, position, data),
                (Some(plan), Direction::Write) => access.write(&plan)?.map(|()| data.len()),
                (Some(plan), Direction::Read) => access.read(&plan)?,
            })
        }
    }
}
