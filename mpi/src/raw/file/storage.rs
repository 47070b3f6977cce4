//! One process's access to a POSIX file, with sieving of small pieces.
//!
//! A sieved write reads a stretch of the file, changes its own pieces and writes the stretch back.
//! That would undo a neighbour's write in between, so where sieving is possible *every* write
//! locks its range. On network file systems, where locks are slow or absent, writes are not sieved.
//!
//! On NFS they still lock. Its client otherwise writes back whole cached pages, and with them stale
//! copies of the bytes that other hosts wrote beside its own. Taking a lock also makes it
//! check its cache, so reads lock too unless the file is open for reading only.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sys::statfs::{self, FsType};
use trunkline_datatype::Buffer;

use super::tiling::Extent;
use crate::raw::mutex::lock;

/// The most that is staged in memory at once.
const STAGE: usize = 512 << 10;
/// Copying this many bytes costs about as much as a system call.
pub(super) const SMALL_PIECE: usize = 8 << 10;

const FIRST_BYTE: Extent = Extent { start: 0, len: 1 };

const LOCAL_FILE_SYSTEMS: [FsType; 6] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
];

/// An open file.
#[derive(Debug)]
pub(super) struct Storage {
    pub file: File,
    readable: bool,
    writable: bool,
    local: bool,
    nfs: bool,
    /// The kernel's locks belong to the descriptor, so they do not keep threads apart.
    threads: Mutex<()>,
}

/// A locked range of a file.
pub(super) struct Lock<'a> {
    file: &'a File,
    range: Extent,
    _threads: MutexGuard<'a, ()>,
}

fn set_lock(file: &File, kind: libc::c_int, range: Extent) -> io::Result<()> {
    let request = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: range.start as _,
        l_len: range.len as _,
        l_pid: 0,
    };
    loop {
        match fcntl(file, FcntlArg::F_OFD_SETLKW(&request)) {
            Err(Errno::EINTR) => {}
            result => return Ok(result.map(drop)?),
        }
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // If this fails, closing the file still releases the lock.
        let _ = set_lock(self.file, libc::F_UNLCK, self.range);
    }
}

/// Successive extents that one system call serves.
struct Batch {
    /// From the first extent's start to the last one's end.
    span: Extent,
    count: usize,
    bytes: usize,
}

impl Batch {
    /// Takes one extent and, if `merge`, those that follow it closely.
    fn next(mut extents: impl Iterator<Item = Extent>, merge: bool) -> Option<Self> {
        let first = extents.next()?;
        let mut batch = Self {
            span: first,
            count: 1,
            bytes: first.len,
        };
        if !merge || first.len > SMALL_PIECE {
            return Some(batch);
        }
        for extent in extents {
            let end = batch.span.end();
            if extent.start < end
                || extent.end() > (end + SMALL_PIECE as u64).min(first.start + STAGE as u64)
            {
                break;
            }
            batch.span = Extent::between(first.start, extent.end());
            batch.count += 1;
            batch.bytes += extent.len;
        }
        Some(batch)
    }
}

impl Storage {
    /// As in ROMIO, a `prefix` of the file's name decides whether it is taken to be on NFS.
    pub fn new(file: File, prefix: Option<&str>) -> Self {
        let kind = statfs::fstatfs(&file).map(|about| about.filesystem_type());
        let flags = fcntl(&file, FcntlArg::F_GETFL).map(OFlag::from_bits_truncate);
        let nfs = match prefix {
            Some("nfs:") => true,
            Some("ufs:") => false,
            _ => kind == Ok(statfs::NFS_SUPER_MAGIC),
        };
        Self {
            nfs,
            readable: flags.is_ok_and(|flags| !flags.contains(OFlag::O_WRONLY)),
            writable: flags.is_ok_and(|flags| flags.intersects(OFlag::O_ACCMODE)),
            local: kind.is_ok_and(|kind| LOCAL_FILE_SYSTEMS.contains(&kind)),
            threads: Mutex::new(()),
            file,
        }
    }

    pub fn size(&self) -> io::Result<u64> {
        let _lock = self.lock_for_reading(FIRST_BYTE);
        Ok(self.file.metadata()?.len())
    }

    /// Makes this process's writes durable, and those that other hosts made durable visible.
    pub fn sync(&self) -> io::Result<()> {
        match self.file.sync_data() {
            // Devices such as /dev/null have nothing to synchronise.
            Err(error) if error.kind() != io::ErrorKind::InvalidInput => return Err(error),
            _ => {}
        }
        if !self.local {
            // NFS revalidates its cache when a lock is taken; systems without locks need none.
            let _ = self.lock(FIRST_BYTE, !self.readable);
        }
        Ok(())
    }

    /// Reports the write errors that a network file system holds back until a close.
    pub fn flush(&self) -> io::Result<()> {
        Ok(nix::unistd::close(self.file.try_clone()?)?)
    }

    /// Waits for a lock on `range`. A holder never communicates, so this cannot deadlock.
    pub fn lock(&self, range: Extent, write: bool) -> io::Result<Lock<'_>> {
        let _threads = lock(&self.threads);
        let kind = if write { libc::F_WRLCK } else { libc::F_RDLCK };
        set_lock(&self.file, kind, range)?;
        Ok(Lock {
            file: &self.file,
            range,
            _threads,
        })
    }

    /// The lock that a write to `range` needs outside atomic mode, if any.
    pub fn lock_for_writing(&self, range: Extent) -> io::Result<Option<Lock<'_>>> {
        let lock = (self.local || self.nfs).then(|| self.lock(range, true));
        lock.transpose().map_err(|error| match error.raw_os_error() {
            Some(libc::ENOLCK) if self.nfs => io::Error::other(format!(
                "{error}; start NFS's lock service or, if only one host writes, put `ufs:` before the file's name"
            )),
            _ => error,
        })
    }

    /// Likewise for a read. The standard asks for none, so it is no error if there is none to have.
    pub fn lock_for_reading(&self, range: Extent) -> Option<Lock<'_>> {
        (self.nfs && self.writable).then(|| self.lock(range, !self.readable).ok())?
    }

    /// Fills `out` from `start`, and returns how much of it lay before the end of the file.
    pub fn read_at(&self, out: &mut [u8], start: u64) -> io::Result<usize> {
        let mut done = 0;
        while done < out.len() {
            match self.file.read_at(&mut out[done..], start + done as u64) {
                Ok(0) => break,
                Ok(read) => done += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(done)
    }

    /// Makes `stage` a copy of `span`, with zeros past the end of the file, whose place it returns.
    fn load(&self, stage: &mut Vec<u8>, span: Extent) -> io::Result<usize> {
        stage.resize(span.len, 0);
        let read = self.read_at(stage, span.start)?;
        stage[read..].fill(0);
        Ok(read)
    }

    /// Reads `extents` into `data` until the file ends, and returns the number of bytes.
    ///
    /// # Safety
    /// `data` must be writable and as long as the extents together.
    pub unsafe fn read(
        &self,
        mut extents: impl Iterator<Item = Extent> + Clone,
        data: &Buffer,
    ) -> io::Result<usize> {
        let (mut done, mut stage, mut packed) = (0, Vec::new(), Vec::new());
        while let Some(Batch { span, count, bytes }) = Batch::next(extents.clone(), true) {
            let (batch, wanted) = (extents.by_ref().take(count), done + bytes);
            if count > 1 {
                let held = self.load(&mut stage, span)?;
                packed.clear();
                for extent in batch {
                    let at = (extent.start - span.start) as usize;
                    packed.extend_from_slice(&stage[at.min(held)..held.min(at + extent.len)]);
                }
                // SAFETY: the caller's promise; `packed` is no longer than the batch.
                unsafe { data.unpack(done, &packed) };
                done += packed.len();
            } else {
                batch.for_each(drop);
                // SAFETY: the caller's promise.
                done += unsafe { self.read_extent(span, data, done, &mut stage) }?;
            }
            if done < wanted {
                break;
            }
        }
        Ok(done)
    }

    /// Reads one extent into `data` from `position`.
    unsafe fn read_extent(
        &self,
        extent: Extent,
        data: &Buffer,
        position: usize,
        stage: &mut Vec<u8>,
    ) -> io::Result<usize> {
        if let Some(base) = data.as_contiguous() {
            // SAFETY: the caller vouches for that part of `data`.
            let out = unsafe { std::slice::from_raw_parts_mut(base.add(position), extent.len) };
            return self.read_at(out, extent.start);
        }
        let mut done = 0;
        while done < extent.len {
            let len = STAGE.min(extent.len - done);
            let read = self.load(stage, Extent::new(extent.start + done as u64, len))?;
            // SAFETY: as above.
            unsafe { data.unpack(position + done, &stage[..read]) };
            done += read;
            if read < len {
                break;
            }
        }
        Ok(done)
    }

    /// Writes all of `data` to `extents`, under the lock of [`Self::lock_for_writing`] or a stronger.
    ///
    /// # Safety
    /// `data` must be readable and as long as the extents together.
    pub unsafe fn write(
        &self,
        mut extents: impl Iterator<Item = Extent> + Clone,
        data: &Buffer,
    ) -> io::Result<()> {
        let (mut done, mut stage, mut packed) = (0, Vec::new(), Vec::new());
        let sieves = self.local && self.readable;
        while let Some(Batch { span, count, bytes }) = Batch::next(extents.clone(), sieves) {
            let batch = extents.by_ref().take(count);
            if count > 1 {
                self.load(&mut stage, span)?;
                // SAFETY: the caller's promise.
                let mut source = unsafe { bytes_of(data, done, bytes, &mut packed) };
                for extent in batch {
                    let (piece, rest) = source.split_at(extent.len);
                    stage[(extent.start - span.start) as usize..][..extent.len]
                        .copy_from_slice(piece);
                    source = rest;
                }
                self.file.write_all_at(&stage, span.start)?;
            } else {
                batch.for_each(drop);
                let step = data.as_contiguous().map_or(STAGE, |_| bytes);
                for at in (0..bytes).step_by(step) {
                    // SAFETY: the caller's promise.
                    let piece =
                        unsafe { bytes_of(data, done + at, step.min(bytes - at), &mut packed) };
                    self.file.write_all_at(piece, span.start + at as u64)?;
                }
            }
            done += bytes;
        }
        Ok(())
    }
}

/// `len > 0` packed bytes of `data` from `position`: in place if possible, or else in `stage`.
unsafe fn bytes_of<'a>(
    data: &'a Buffer,
    position: usize,
    len: usize,
    stage: &'a mut Vec<u8>,
) -> &'a [u8] {
    // SAFETY: the caller vouches that this part of `data` is readable.
    unsafe {
        if let Some(base) = data.as_contiguous() {
            return std::slice::from_raw_parts(base.add(position), len);
        }
        stage.resize(len, 0);
        data.pack(position, stage);
    }
    stage
}
