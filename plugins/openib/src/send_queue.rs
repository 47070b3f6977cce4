//! The send queue of a reliable queue pair: its places, selective signalling, and transfers cut
//! into work requests.

use crate::pool::SendPool;
use crate::verbs::QueuePair;
use crate::verbs::sys::*;
use crate::work::Work;
use std::collections::VecDeque;
use std::{io, mem, ptr};
use trunkline_plugin_sdk::Token;

/// The length of the queue.
pub const DEPTH: u32 = 64;
/// Places that only the connection's own upkeep may take.
const RESERVED: u32 = 4;
/// Places that transfers may take, so that frames never wait behind many of them.
const TRANSFER_DEPTH: u32 = 24;
/// At least every this many requests, one is signalled, which frees the places of the others.
const SIGNAL_INTERVAL: u32 = 16;

/// What a signalled request holds until it completes.
#[derive(Clone, Copy)]
pub enum Held {
    Nothing,
    /// The question that a ring's reader asks before it sleeps.
    Question,
    Buffer(u32),
    Transfer(Token),
    /// A one-sided operation, which leaves its result in a buffer.
    Operation {
        token: Token,
        buffer: u32,
        result: Destination,
    },
}

/// Where the host wants the result of an operation.
#[derive(Clone, Copy)]
pub struct Destination {
    address: usize,
    len: u32,
}

impl Destination {
    /// # Safety
    /// The bytes must stay writable until the operation completes.
    pub unsafe fn new(place: *mut u8, len: usize) -> Self {
        Self {
            address: place.expose_provenance(),
            len: len as u32,
        }
    }

    pub fn fill_from(self, pool: &mut SendPool, buffer: u32) {
        let bytes = pool.bytes(buffer, self.len as usize);
        let place = ptr::with_exposed_provenance_mut::<u8>(self.address);
        // SAFETY: whoever made this vouched for the place, and the operation is only completing.
        unsafe { place.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }
}

/// What remains to be posted of an RDMA read or write.
pub struct Remainder {
    pub opcode: u32,
    pub local: u64,
    pub local_key: u32,
    pub remote: u64,
    pub remote_key: u32,
    pub len: usize,
    pub token: Token,
}

pub struct SendQueue {
    pub pair: QueuePair,
    /// Places that are not known to be free.
    occupied: u32,
    unsignalled: u32,
    /// The signalled requests, each with the number of places that its completion frees.
    signalled: VecDeque<(u32, Held)>,
    pub transfers: VecDeque<Remainder>,
    largest_piece: usize,
}

impl SendQueue {
    /// No work request will transfer more than `largest_piece` bytes.
    pub fn new(pair: QueuePair, largest_piece: usize) -> Self {
        Self {
            pair,
            occupied: 0,
            unsignalled: 0,
            signalled: VecDeque::new(),
            transfers: VecDeque::new(),
            largest_piece,
        }
    }

    /// Whether it takes a request of the host's, and after that one of the connection's.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.occupied < DEPTH - RESERVED
    }

    #[inline]
    pub fn has_reserve(&self, places: u32) -> bool {
        self.occupied + places <= DEPTH
    }

    /// Whether every request is known to have completed.
    pub fn is_idle(&self) -> bool {
        self.occupied == 0 && self.transfers.is_empty()
    }

    /// Whether the latest requests would complete unnoticed.
    pub fn has_unsignalled(&self) -> bool {
        self.unsignalled > 0
    }

    /// Posts a request whose pieces are copied during the call.
    ///
    /// # Safety
    /// The pieces must be readable.
    #[inline(always)]
    pub unsafe fn post_inline(&mut self, request: &mut ibv_send_wr) -> io::Result<()> {
        request.send_flags = IBV_SEND_INLINE;
        // SAFETY: the caller vouches for the pieces.
        unsafe {
            if self.unsignalled + 1 == SIGNAL_INTERVAL {
                return self.post_signalled(request, Held::Nothing);
            }
            request.wr_id = Work::Send.id();
            self.pair.post(request)?;
        }
        self.occupied += 1;
        self.unsignalled += 1;
        Ok(())
    }

    /// # Safety
    /// The pieces must stay valid until `held` comes back, or be inline and readable.
    pub unsafe fn post_signalled(
        &mut self,
        request: &mut ibv_send_wr,
        held: Held,
    ) -> io::Result<()> {
        request.wr_id = Work::Send.id();
        request.send_flags |= IBV_SEND_SIGNALED;
        // SAFETY: the caller vouches for the pieces.
        unsafe { self.pair.post(request)? };
        self.occupied += 1;
        self.signalled
            .push_back((mem::take(&mut self.unsignalled) + 1, held));
        Ok(())
    }

    /// Posts transfers, as far as there is room.
    #[inline]
    pub fn post_transfers(&mut self) -> io::Result<()> {
        while self.occupied < TRANSFER_DEPTH
            && let Some(rest) = self.transfers.front()
        {
            let len = rest.len.min(self.largest_piece);
            let piece = ibv_sge {
                addr: rest.local,
                length: len as u32,
                lkey: rest.local_key,
            };
            let mut request = ibv_send_wr {
                opcode: rest.opcode,
                sg_list: &piece,
                num_sge: 1,
                target: rest.remote,
                key_or_queue: rest.remote_key,
                ..Default::default()
            };
            let held = if len == rest.len {
                Held::Transfer(rest.token)
            } else {
                Held::Nothing
            };
            // SAFETY: the host keeps the memory registered until the token completes.
            unsafe { self.post_signalled(&mut request, held)? };
            let rest = &mut self.transfers[0];
            rest.local += len as u64;
            rest.remote += len as u64;
            rest.len -= len;
            if rest.len == 0 {
                self.transfers.pop_front();
            }
        }
        Ok(())
    }

    /// Accounts for the oldest signalled request; a send queue completes in order.
    #[inline]
    pub fn completed(&mut self) -> Held {
        let (places, held) = self.signalled.pop_front().unwrap_or((0, Held::Nothing));
        self.occupied -= places;
        held
    }

    /// Stops the queue pair, so that it touches no more memory, and returns what it held.
    pub fn stop(&mut self) -> impl Iterator<Item = Held> {
        self.pair.stop();
        let unposted = self.transfers.drain(..).map(|it| Held::Transfer(it.token));
        self.signalled
            .drain(..)
            .map(|(_, held)| held)
            .chain(unposted)
    }
}
