//! Copies between two processes' private memory with Cross Memory Attach, by both at once.
//!
//! The receiver reads pieces from the front while the sender, if it is inside MPI, writes pieces
//! from the back. Each piece is claimed first, so a sender that is away delays nothing.

use crate::peers::{LocalPeer, Peers};
use crate::ring::Outgoing;
use crate::segment::{SHARED_COPIES, Segment, SharedCopy, kind};
use nix::errno::Errno;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use trunkline_plugin_sdk::{
    Endpoint, Error, Header, PeerId, Result, Scope, Sent, Sink, Token, Transfer,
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
    /// The span of a transfer, or `None` until the peer is attached.
    fn of(peers: &mut Peers, endpoint: Endpoint, transfer: &Transfer) -> Result<Option<Self>> {
        let peer = peers.attached(endpoint)?;
        if peer.sender.is_none() {
            return Ok(None);
        }
        if !allows_copies(peer) {
            return Err(Error::declined(
                "the kernel refuses copies between these processes",
            ));
        }
        Ok(Some(Self {
            pid: peer.pid,
            local: transfer.local as u64,
            remote: transfer.remote,
            len: transfer.len,
        }))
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

    /// # Safety
    /// As for [`Self::copy`].
    unsafe fn copy_whole(self, write: bool) -> Result<Sent> {
        let refused = |cause| Error::os(Scope::Operation, "cannot copy between processes", cause);
        // SAFETY: the caller's promise is the same.
        unsafe { self.copy(0..self.len, write) }.map_err(refused)?;
        Ok(Sent::Done)
    }
}

impl SharedCopy {
    /// Starts a copy of so many pieces.
    fn start(&self, generation: u32, pieces: u16) {
        self.helped.store(0, Relaxed);
        self.failed.store(0, Relaxed);
        let all = u64::from(generation) << 32 | u64::from(pieces);
        // Pairs with the update in `claim`.
        self.unclaimed.store(all, Release);
    }

    /// Claims the first or the last piece that is left of this generation.
    fn claim(&self, generation: u32, last: bool) -> Option<u16> {
        let (front, back) = (|word| (word >> 16) as u16, |word| word as u16);
        let shrink = |word: u64| {
            let any_left = (word >> 32) as u32 == generation && front(word) < back(word);
            any_left.then(|| if last { word - 1 } else { word + (1 << 16) })
        };
        // Pairs with the store in `start`, which follows the reset of the counters.
        let word = self.unclaimed.fetch_update(AcqRel, Acquire, shrink).ok()?;
        Some(if last { back(word) - 1 } else { front(word) })
    }

    fn has_helped(&self, pieces: u32) -> bool {
        // Pairs with the addition in `help`.
        self.helped.load(Acquire) == pieces
    }
}

/// A read of which the helper is still writing its last piece.
struct Pending {
    slot: usize,
    helper_pieces: u32,
    span: Span,
    failed: bool,
    token: Token,
}

/// This process's reads.
pub struct SingleCopy {
    segment: &'static Segment,
    pending: Vec<Pending>,
    generation: u32,
    /// A helper that shares our processor would only take turns with us.
    seek_help: bool,
}

impl SingleCopy {
    pub fn new(segment: &'static Segment, seek_help: bool) -> Self {
        Self {
            segment,
            pending: Vec::with_capacity(SHARED_COPIES),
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

    pub fn any_finished(&self) -> bool {
        self.pending
            .iter()
            .any(|read| self.segment.copies[read.slot].has_helped(read.helper_pieces))
    }

    /// Completes the reads whose helper has finished. Returns how many.
    #[inline(never)]
    pub fn finish(&mut self, sink: &mut Sink<'_>) -> u32 {
        let copies = &self.segment.copies;
        let finished = self
            .pending
            .extract_if(.., |read| copies[read.slot].has_helped(read.helper_pieces));
        let complete = |read: Pending| {
            let helper_failed = copies[read.slot].failed.load(Relaxed) != 0;
            // SAFETY: the host lends the buffer until the token is completed.
            let whole =
                !read.failed && (!helper_failed || unsafe { read.span.copy_whole(false) }.is_ok());
            sink.complete(read.token, whole);
            1
        };
        finished.map(complete).sum()
    }

    /// Reads a peer's memory, with its help if the copy is long.
    ///
    /// # Safety
    /// The local range must stay writable until the transfer completes.
    pub unsafe fn get(
        &mut self,
        peers: &mut Peers,
        endpoint: Endpoint,
        transfer: &Transfer,
    ) -> Result<Sent> {
        let Some(span) = Span::of(peers, endpoint, transfer)? else {
            return Ok(Sent::Again);
        };
        let free =
            (0..SHARED_COPIES).find(|&slot| self.pending.iter().all(|read| read.slot != slot));
        let Some(index) = free.filter(|_| self.seek_help && span.len >= LEAST_SHARED) else {
            // SAFETY: the host lends the local range.
            return unsafe { span.copy_whole(false) };
        };
        self.generation = self.generation.wrapping_add(1);
        let (shared, generation) = (&self.segment.copies[index], self.generation);
        let pieces = span.len.div_ceil(span.piece_len()) as u16;
        shared.start(generation, pieces);
        let words = [span.remote, span.local, span.len as u64].map(u64::to_le_bytes);
        let header = Header {
            low: index as u64,
            high: generation.into(),
        };
        // Without room for the request we simply claim every piece.
        let request = Outgoing::new(kind::HELP, header, size_of_val(&words));
        peers.push(endpoint, request, |to| {
            to.copy_from_slice(words.as_flattened())
        })?;

        let (mut helper_pieces, mut failed) = (u32::from(pieces), false);
        while let Some(piece) = shared.claim(generation, false) {
            helper_pieces -= 1;
            // SAFETY: the host lends the local range.
            failed = failed || unsafe { span.copy(span.piece(piece), false) }.is_err();
        }
        if !failed && shared.has_helped(helper_pieces) && shared.failed.load(Relaxed) == 0 {
            return Ok(Sent::Done);
        }
        self.pending.push(Pending {
            slot: index,
            helper_pieces,
            span,
            failed,
            token: transfer.token,
        });
        Ok(Sent::Pending)
    }
}

/// Writes a peer's memory.
///
/// # Safety
/// The peer must have registered the remote range.
pub unsafe fn put(peers: &mut Peers, endpoint: Endpoint, transfer: &Transfer) -> Result<Sent> {
    let Some(span) = Span::of(peers, endpoint, transfer)? else {
        return Ok(Sent::Again);
    };
    // SAFETY: the caller vouches for the remote range.
    unsafe { span.copy_whole(true) }
}

/// Writes pieces of a message that a peer is reading from us.
pub fn help(peers: &mut Peers, reader: PeerId, header: Header, words: [u8; 24]) {
    let word = |index: usize| u64::from_le_bytes(words.as_chunks().0[index]);
    let Some(peer) = peers.by_id(reader) else {
        return;
    };
    let allowed = allows_copies(peer);
    let Some(sender) = peer.sender.as_ref().filter(|_| allowed) else {
        return;
    };
    let span = Span {
        pid: peer.pid,
        local: word(0),
        remote: word(1),
        len: word(2) as usize,
    };
    let shared = &sender.segment().copies[header.low as usize % SHARED_COPIES];
    while let Some(index) = shared.claim(header.high as u32, true) {
        // SAFETY: the reader keeps its buffer until every claimed piece is counted.
        if unsafe { span.copy(span.piece(index), true) }.is_err() {
            shared.failed.store(1, Relaxed);
        }
        // Pairs with the load in `SharedCopy::has_helped`.
        shared.helped.fetch_add(1, Release);
    }
    if sender.must_wake() {
        peers.exchange.doorbell.ring(reader);
    }
}

/// Whether the kernel lets us copy, and the pid is really this peer's.
fn allows_copies(peer: &mut LocalPeer) -> bool {
    let Some(sender) = &peer.sender else {
        return false;
    };
    *peer.allows_copies.get_or_insert_with(|| {
        let mut id: PeerId = !peer.id;
        let remote = sender.segment().owner.address.load(Relaxed);
        let probe = Span {
            pid: peer.pid,
            local: &raw mut id as u64,
            remote,
            len: size_of::<PeerId>(),
        };
        // SAFETY: it writes only `id`.
        let outcome = unsafe { probe.copy(0..probe.len, false) };
        if let Err(cause) = outcome {
            log::info!(
                "no single copy with process {} ({cause}); using shared memory",
                peer.pid
            );
        }
        outcome.is_ok() && id == peer.id
    })
}
