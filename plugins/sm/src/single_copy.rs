//! Copies between two processes' private memory, by both of them at once.
//!
//! The receiver reads pieces from the front while the sender, if it is inside MPI, writes pieces
//! from the back. Each piece is claimed first, so a sender that is away delays nothing.

use crate::module::{Remote, Sm};
use crate::ptracer;
use crate::ring::Outgoing;
use crate::segment::{JOBS, Job, Segment, kind};
use nix::errno::Errno;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use trunkline_plugin_sdk::{
    Endpoint, Error, Header, PeerId, Process, Rdma, Registration, Result, Scope, Sent, Sink, Token,
    Transfer,
};

const PAGE: usize = 4096;
/// Shorter copies are over before help arrives.
const LEAST_SHARED: usize = 32 << 10;
/// Larger pieces would leave one side idle for long at the end.
const LARGEST_PIECE: usize = 256 << 10;

/// The same bytes in this process and in another.
#[derive(Clone, Copy)]
struct Span {
    pid: i32,
    local: u64,
    remote: u64,
    len: usize,
}

impl Span {
    fn of(pid: i32, transfer: &Transfer) -> Self {
        Self {
            pid,
            local: transfer.local as u64,
            remote: transfer.remote,
            len: transfer.len,
        }
    }

    fn piece_len(self) -> usize {
        self.len
            .div_ceil(2)
            .min(LARGEST_PIECE)
            .max(self.len.div_ceil(u16::MAX.into()))
            .next_multiple_of(PAGE)
    }

    fn piece(self, index: u16) -> Range<usize> {
        let start = usize::from(index) * self.piece_len();
        start..self.len.min(start + self.piece_len())
    }

    /// Copies a part of the span from the other process, or to it if `write`.
    ///
    /// # Safety
    /// The side that is written must be memory that its owner has lent for this copy.
    unsafe fn copy(self, mut part: Range<usize>, write: bool) -> nix::Result<()> {
        let call = if write {
            libc::process_vm_writev
        } else {
            libc::process_vm_readv
        };
        while !part.is_empty() {
            let vector = |base: u64| libc::iovec {
                iov_base: (base + part.start as u64) as *mut _,
                iov_len: part.len(),
            };
            // SAFETY: the kernel checks both ranges, and the caller vouches for the written one.
            match Errno::result(unsafe {
                call(self.pid, &vector(self.local), 1, &vector(self.remote), 1, 0)
            })? {
                0 => return Err(Errno::EFAULT),
                copied => part.start += copied as usize,
            }
        }
        Ok(())
    }
}

/// The value of [`Job::unclaimed`].
#[derive(Clone, Copy)]
struct Unclaimed {
    generation: u32,
    front: u16,
    back: u16,
}

impl Unclaimed {
    fn word(self) -> u64 {
        u64::from(self.generation) << 32 | u64::from(self.front) << 16 | u64::from(self.back)
    }

    fn from_word(word: u64) -> Self {
        Self {
            generation: (word >> 32) as u32,
            front: (word >> 16) as u16,
            back: word as u16,
        }
    }
}

impl Job {
    /// Claims the first or the last piece that is left of this generation.
    fn claim(&self, generation: u32, last: bool) -> Option<u16> {
        let shrink = |word| {
            let left = Unclaimed::from_word(word);
            let (front, back) = (
                left.front.wrapping_add((!last).into()),
                left.back.wrapping_sub(last.into()),
            );
            (left.generation == generation && left.front < left.back).then(|| {
                Unclaimed {
                    generation,
                    front,
                    back,
                }
                .word()
            })
        };
        // Pairs with the store in `Sm::get`, which follows the reset of the counters.
        let before =
            Unclaimed::from_word(self.unclaimed.fetch_update(AcqRel, Acquire, shrink).ok()?);
        Some(if last { before.back - 1 } else { before.front })
    }

    fn has_helped(&self, pieces: u32) -> bool {
        // Pairs with the addition in `Sm::help`.
        self.helped.load(Acquire) == pieces
    }
}

/// A read of which the helper is still writing its last piece.
struct Pending {
    job: usize,
    helper_pieces: u32,
    span: Span,
    failed: bool,
    token: Token,
}

/// This process's reads.
pub struct Copies {
    pending: Vec<Pending>,
    generation: u32,
    /// A helper that shares our processor would only take turns with us.
    seek_help: bool,
}

impl Copies {
    pub fn new(process: &Process, enabled: bool, seek_help: bool) -> Self {
        if enabled && process.local_size > 1 {
            ptracer::declare_launcher();
        }
        Self {
            pending: Vec::with_capacity(JOBS),
            generation: 0,
            seek_help,
        }
    }

    #[inline(always)]
    pub fn any_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Fails the reads whose helper has died.
    pub fn abandon(&mut self, pid: i32, sink: &mut Sink<'_>) {
        for read in self.pending.extract_if(.., |read| read.span.pid == pid) {
            sink.complete(read.token, false);
        }
    }

    pub fn any_finished(&self, segment: &Segment) -> bool {
        self.pending
            .iter()
            .any(|read| segment.jobs[read.job].has_helped(read.helper_pieces))
    }
}

impl Remote {
    /// Whether the kernel lets us copy, and the pid is really this peer's.
    fn is_reachable(&mut self) -> bool {
        let Some(outlet) = &self.outlet else {
            return false;
        };
        *self.reachable.get_or_insert_with(|| {
            let mut id: PeerId = !self.id;
            let remote = outlet.segment.facts.address.load(Relaxed);
            let probe = Span {
                pid: self.pid,
                local: &raw mut id as u64,
                remote,
                len: size_of::<PeerId>(),
            };
            // SAFETY: it writes only `id`.
            let outcome = unsafe { probe.copy(0..probe.len, false) };
            if let Err(cause) = outcome {
                log::info!(
                    "no single copy with process {} ({cause}); using shared memory",
                    self.pid
                );
            }
            outcome.is_ok() && id == self.id
        })
    }
}

impl Sm {
    /// The span of a transfer, or `None` until the peer is attached.
    fn span(&mut self, endpoint: Endpoint, transfer: &Transfer) -> Result<Option<Span>> {
        let remote = self.attached(endpoint)?;
        if remote.outlet.is_some() && !remote.is_reachable() {
            return Err(Error::declined(
                "the kernel refuses copies between these processes",
            ));
        }
        Ok(remote
            .outlet
            .is_some()
            .then(|| Span::of(remote.pid, transfer)))
    }

    /// Writes pieces of a message that a peer is reading from us.
    pub(crate) fn help(&mut self, reader: PeerId, header: Header, words: [u8; 24]) {
        let word = |index: usize| u64::from_le_bytes(words.as_chunks().0[index]);
        let remote = self
            .endpoints
            .get(&reader)
            .and_then(|&endpoint| self.remotes[endpoint as usize].as_mut());
        let Some(remote) = remote.and_then(|remote| remote.is_reachable().then_some(remote)) else {
            return;
        };
        let Some(outlet) = &remote.outlet else { return };
        let span = Span {
            pid: remote.pid,
            local: word(0),
            remote: word(1),
            len: word(2) as usize,
        };
        let job = &outlet.segment.jobs[header.low as usize % JOBS];
        while let Some(index) = job.claim(header.high as u32, true) {
            // SAFETY: the reader keeps its buffer until every claimed piece is counted.
            if unsafe { span.copy(span.piece(index), true) }.is_err() {
                job.spoiled.store(1, Relaxed);
            }
            // Pairs with the load in `Job::has_helped`.
            job.helped.fetch_add(1, Release);
        }
        if outlet.segment.sleeper.0.take(outlet.fences_for_us) {
            self.exchange.doorbell.ring(reader);
        }
    }

    /// Completes the reads whose helper has finished. Returns how many.
    #[inline(never)]
    pub(crate) fn finish_copies(&mut self, sink: &mut Sink<'_>) -> u32 {
        let jobs = &self.segment.jobs;
        let finished = self
            .copies
            .pending
            .extract_if(.., |read| jobs[read.job].has_helped(read.helper_pieces));
        let complete = |read: Pending| {
            let spoiled = jobs[read.job].spoiled.load(Relaxed) != 0;
            // SAFETY: the host lends the buffer until the token is completed.
            let whole = !read.failed
                && (!spoiled || unsafe { read.span.copy(0..read.span.len, false) }.is_ok());
            sink.complete(read.token, whole);
            1
        };
        finished.map(complete).sum()
    }
}

fn refused(cause: Errno) -> Error {
    Error::os(Scope::Operation, "cannot copy between processes", cause)
}

impl Rdma for Sm {
    unsafe fn register(&mut self, _: *mut u8, _: usize, _: bool) -> Result<Registration> {
        Ok(Registration::default())
    }

    fn deregister(&mut self, _: u64) {}

    unsafe fn get(&mut self, endpoint: Endpoint, transfer: &Transfer) -> Result<Sent> {
        let Some(span) = self.span(endpoint, transfer)? else {
            return Ok(Sent::Again);
        };
        let free = (0..JOBS).find(|&job| self.copies.pending.iter().all(|read| read.job != job));
        let Some(index) = free.filter(|_| self.copies.seek_help && span.len >= LEAST_SHARED) else {
            // SAFETY: the host lends the local range.
            return unsafe { span.copy(0..span.len, false) }
                .map(|()| Sent::Done)
                .map_err(refused);
        };
        self.copies.generation = self.copies.generation.wrapping_add(1);
        let (job, generation) = (&self.segment.jobs[index], self.copies.generation);
        let pieces = span.len.div_ceil(span.piece_len()) as u16;
        job.helped.store(0, Relaxed);
        job.spoiled.store(0, Relaxed);
        // Pairs with the update in `Job::claim`.
        job.unclaimed.store(
            Unclaimed {
                generation,
                front: 0,
                back: pieces,
            }
            .word(),
            Release,
        );
        let words = [span.remote, span.local, span.len as u64].map(u64::to_le_bytes);
        let header = Header {
            low: index as u64,
            high: generation.into(),
        };
        // Without room for the request we simply claim every piece.
        self.push(
            endpoint,
            Outgoing {
                kind: kind::HELP,
                header,
                len: 24,
            },
            |to| to.copy_from_slice(words.as_flattened()),
        )?;

        let (mut helper_pieces, mut failed) = (u32::from(pieces), false);
        while let Some(piece) = job.claim(generation, false) {
            helper_pieces -= 1;
            // SAFETY: the host lends the local range.
            failed = failed || unsafe { span.copy(span.piece(piece), false) }.is_err();
        }
        if !failed && job.has_helped(helper_pieces) && job.spoiled.load(Relaxed) == 0 {
            return Ok(Sent::Done);
        }
        self.copies.pending.push(Pending {
            job: index,
            helper_pieces,
            span,
            failed,
            token: transfer.token,
        });
        Ok(Sent::Pending)
    }

    unsafe fn put(&mut self, endpoint: Endpoint, transfer: &Transfer) -> Result<Sent> {
        let Some(span) = self.span(endpoint, transfer)? else {
            return Ok(Sent::Again);
        };
        // SAFETY: the peer has registered the remote range.
        unsafe { span.copy(0..span.len, true) }
            .map(|()| Sent::Done)
            .map_err(refused)
    }
}
