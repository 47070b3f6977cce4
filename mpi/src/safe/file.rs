//! Files that the ranks of a communicator open together.

use std::path::Path;

use super::profile::{Kind, Profiled, Subject};
use super::{Communicator, Element};
pub use crate::raw::file::{AccessMode, Place, Whence};
use crate::raw::file::{Direction, Elements};
use crate::raw::{self, Datatype, Info, Result};

/// A file that all ranks of a communicator have open.
///
/// Offsets count the elements of the [view](Self::set_view), which at first is every byte. Finish
/// with [`close`](Self::close): dropping a file only lets go of this rank's descriptor.
///
/// ```
/// use trunkline::{AccessMode, File, Place};
///
/// trunkline::run(|world| {
///     let path = std::env::temp_dir().join("trunkline-squares.dat");
///     let mode = AccessMode::READ_WRITE | AccessMode::CREATE | AccessMode::DELETE_ON_CLOSE;
///     let file = File::open(world, path, mode)?;
///
///     // The ranks' values alternate in the file, and reach it in one large write.
///     file.interleave::<u64>(0, 1)?;
///     file.write_all(Place::Own, &[1u64, 4, 9])?;
///
///     let mut tail = [0u64; 5];
///     assert_eq!(file.read(Place::At(1), &mut tail)?, 2);
///     assert_eq!(tail[..2], [4, 9]);
///     file.close()
/// })?;
/// # Ok::<(), trunkline::Error>(())
/// ```
pub struct File {
    raw: raw::File,
    /// Also keeps MPI running, and the file on this thread.
    communicator: Communicator,
}

impl File {
    /// Opens the file at `path`. Collective.
    #[track_caller]
    pub fn open(
        communicator: &Communicator,
        path: impl AsRef<Path>,
        mode: AccessMode,
    ) -> Result<Self> {
        let _call = Profiled::on_comm(&"MPI_File_open", &communicator.raw, Kind::File, 0);
        let raw = raw::File::open(&communicator.raw, path.as_ref(), mode, &Info::new())?;
        Ok(Self {
            raw,
            communicator: communicator.clone(),
        })
    }

    /// Closes the file, and reports any write that failed late. Collective.
    #[track_caller]
    pub fn close(self) -> Result<()> {
        let _call = self.profiled(&"MPI_File_close", 0);
        self.raw.close()
    }

    /// The untyped file, for hints, atomic mode and data representations.
    pub fn as_raw(&self) -> &raw::File {
        &self.raw
    }

    /// Makes this rank see only the `T`s of `filetype`, repeated from the byte `displacement`.
    /// Collective.
    #[track_caller]
    pub fn set_view<T: Element>(&self, displacement: i64, filetype: &Datatype) -> Result<()> {
        let _call = self.profiled(&"MPI_File_set_view", 0);
        filetype.commit();
        self.raw
            .set_view(Some(displacement), &T::datatype(), filetype, "native")
    }

    /// Sets the view in which the ranks own `block` elements each, in turn. Collective.
    #[track_caller]
    pub fn interleave<T: Element>(&self, displacement: i64, block: usize) -> Result<()> {
        let (rank, size) = (self.communicator.rank(), self.communicator.size());
        let block = Datatype::contiguous(block, &T::datatype())?;
        let round = Datatype::contiguous(size, &block)?.extent();
        let own = Datatype::hindexed(vec![(1, rank as isize * block.extent())], &block)?;
        self.set_view::<T>(displacement, &own.resized(0, round)?)
    }

    /// Reads until `data` is full or the file ends, and returns the number of whole elements.
    #[track_caller]
    pub fn read<T: Element>(&self, place: Place, data: &mut [T]) -> Result<usize> {
        let _call = self.profiled(&"MPI_File_read", size_of_val(data));
        with_elements(data.as_mut_ptr(), data.len(), |data| {
            // SAFETY: the slice is writable, and any bytes make a valid `Element`.
            unsafe { self.raw.access(Direction::Read, place, data) }
        })
    }

    /// Like [`read`](Self::read), but collective, which lets the ranks merge small pieces.
    #[track_caller]
    pub fn read_all<T: Element>(&self, place: Place, data: &mut [T]) -> Result<usize> {
        let _call = self.profiled(&"MPI_File_read_all", size_of_val(data));
        with_elements(data.as_mut_ptr(), data.len(), |data| {
            // SAFETY: as in `read`.
            unsafe { self.raw.access_all(Direction::Read, place, data) }
        })
    }

    /// Writes all of `data`.
    #[track_caller]
    pub fn write<T: Element>(&self, place: Place, data: &[T]) -> Result<()> {
        let _call = self.profiled(&"MPI_File_write", size_of_val(data));
        let written = with_elements(data.as_ptr().cast_mut(), data.len(), |data| {
            // SAFETY: a write only reads the slice.
            unsafe { self.raw.access(Direction::Write, place, data) }
        });
        written.map(drop)
    }

    /// Like [`write`](Self::write), but collective, which lets the ranks merge small pieces.
    #[track_caller]
    pub fn write_all<T: Element>(&self, place: Place, data: &[T]) -> Result<()> {
        let _call = self.profiled(&"MPI_File_write_all", size_of_val(data));
        let written = with_elements(data.as_ptr().cast_mut(), data.len(), |data| {
            // SAFETY: as in `write`.
            unsafe { self.raw.access_all(Direction::Write, place, data) }
        });
        written.map(drop)
    }

    /// Moves this rank's own pointer.
    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        self.raw.seek(offset, whence)
    }

    /// The offset of this rank's own pointer.
    pub fn position(&self) -> i64 {
        self.raw.position()
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> Result<i64> {
        self.raw.size()
    }

    /// Truncates or extends the file to `size` bytes. Collective.
    #[track_caller]
    pub fn set_size(&self, size: i64) -> Result<()> {
        let _call = self.profiled(&"MPI_File_set_size", 0);
        self.raw.set_size(size)
    }

    /// Makes all ranks' writes durable and visible. Collective.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        let _call = self.profiled(&"MPI_File_sync", 0);
        self.raw.sync()
    }

    #[track_caller]
    fn profiled(&self, name: &'static &'static str, bytes: usize) -> Profiled {
        Profiled::new(
            name,
            || Subject(Kind::File, self.raw.profile_label()),
            bytes,
        )
    }
}

/// Runs `access` on `count` values at `base`, and turns its bytes into a number of values.
fn with_elements<T: Element>(
    base: *mut T,
    count: usize,
    access: impl FnOnce(Elements) -> Result<usize>,
) -> Result<usize> {
    let datatype = &T::datatype();
    let bytes = access(Elements {
        base: base.cast(),
        count,
        datatype,
    })?;
    Ok(bytes.checked_div(datatype.size()).unwrap_or(count))
}
