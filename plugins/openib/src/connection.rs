//! A reliable queue pair: credits, selective signalling, and transfers cut into work requests.
//!
//! A frame is one send, whose immediate data returns credits. An empty send only returns credits.

use crate::address::Address;
use crate::handshake::End;
use crate::port::Port;
use crate::verbs::sys::*;
use crate::verbs::{Completions, QueuePair, SharedReceives};
use crate::work::Work;
use std::collections::VecDeque;
use std::io;
use trunkline_plugin_sdk::{Header, Token};

/// Frames that a peer may have in our shared receive queue.
const CREDITS: u32 = 32;
/// The length of the send queue.
pub const DEPTH: u32 = 64;
/// Places of the send queue that only the return of credits may take.
const RESERVED: u32 = 4;
/// Places that transfers may take, so that frames never wait behind many of them.
const TRANSFER_DEPTH: u32 = 24;
/// At least every this many requests, one is signalled, which frees the places of the others.
const SIGNAL_INTERVAL: u32 = 16;
/// Verbs cannot tell a device's inline limit, so these are tried in turn.
const INLINE_SIZES: [u32; 3] = [220, 60, 0];
/// The most that one work request transfers.
const LARGEST_PIECE: usize = 1 << 20;
/// A receiver without a free buffer has the sender retry after 0.64 ms, for as long as it takes.
const RNR_TIMER: u8 = 12;
const RNR_RETRY_FOREVER: u8 = 7;

/// What a signalled request holds until it completes.
#[derive(Clone, Copy)]
pub enum Held {
    Nothing,
    Buffer(u32),
    Transfer(Token),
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

pub struct Connection {
    pair: QueuePair,
    pub end: End,
    largest_piece: usize,
    credits: u32,
    /// Frames consumed whose credits the peer has not got back.
    owed: u32,
    /// Places of the send queue that are not known to be free.
    occupied: u32,
    unsignalled: u32,
    /// The signalled requests, each with the number of places that its completion frees.
    signalled: VecDeque<(u32, Held)>,
}

impl Connection {
    pub fn new(
        port: &Port,
        completions: &Completions,
        receives: &SharedReceives,
        epoch: u64,
    ) -> io::Result<Self> {
        let create = |max_inline_data| {
            let cap = ibv_qp_cap {
                max_send_wr: DEPTH,
                max_send_sge: 2,
                max_inline_data,
                ..Default::default()
            };
            QueuePair::new(&port.device, completions, Some(receives), cap)
        };
        let [large, small, none] = INLINE_SIZES;
        let pair = create(large)
            .or_else(|_| create(small))
            .or_else(|_| create(none))?;
        let attributes = ibv_qp_attr {
            pkey_index: port.settings.pkey_index,
            port_num: port.number,
            qp_access_flags: IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
            ..Default::default()
        };
        pair.enter(
            IBV_QPS_INIT,
            &attributes,
            IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        )?;
        Ok(Self {
            end: End {
                epoch,
                queue_pair: pair.number(),
            },
            pair,
            largest_piece: LARGEST_PIECE.min(port.attributes.max_msg_sz as usize),
            credits: CREDITS,
            owed: 0,
            occupied: 0,
            unsignalled: 0,
            signalled: VecDeque::with_capacity(DEPTH as usize),
        })
    }

    /// Makes the queue pair ready to receive from and send to the peer's.
    pub fn join(&self, port: &Port, peer: &Address, theirs: End) -> io::Result<()> {
        let reads = port.reads().min(peer.reads);
        let attributes = ibv_qp_attr {
            ah_attr: port.path_to(peer),
            path_mtu: port.attributes.active_mtu.min(peer.mtu),
            dest_qp_num: theirs.queue_pair,
            rq_psn: first_packet_number(theirs),
            max_dest_rd_atomic: reads,
            min_rnr_timer: RNR_TIMER,
            sq_psn: first_packet_number(self.end),
            timeout: port.settings.timeout,
            retry_cnt: port.settings.retry_count,
            rnr_retry: RNR_RETRY_FOREVER,
            max_rd_atomic: reads,
            ..Default::default()
        };
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        self.pair
            .enter(IBV_QPS_RTR, &attributes, path | receiving)?;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        self.pair.enter(
            IBV_QPS_RTS,
            &attributes,
            retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
        )
    }

    #[inline]
    pub fn takes_frame(&self) -> bool {
        self.credits > 0 && self.occupied < DEPTH - RESERVED
    }

    #[inline]
    pub fn fits_inline(&self, payload: usize) -> bool {
        Header::LEN + payload <= self.pair.max_inline
    }

    /// Sends a frame inside the work request itself.
    #[inline]
    pub fn send_inline(&mut self, header: Header, payload: &[u8]) -> io::Result<()> {
        let header = header.to_bytes();
        let piece = |bytes: &[u8]| ibv_sge {
            addr: bytes.as_ptr() as u64,
            length: bytes.len() as u32,
            lkey: 0,
        };
        let pieces = [piece(&header), piece(payload)];
        // Some devices take a piece of length 0 for 2 GiB.
        let pieces = &pieces[..if payload.is_empty() { 1 } else { 2 }];
        self.credits -= 1;
        let request = self.send_request(IBV_SEND_INLINE);
        // SAFETY: inline pieces are copied during the call.
        unsafe { self.post(request, pieces, Held::Nothing) }
    }

    /// Sends the frame in a send buffer, which comes back as [`Held::Buffer`].
    pub fn send_buffer(&mut self, buffer: u32, frame: ibv_sge) -> io::Result<()> {
        self.credits -= 1;
        let request = self.send_request(IBV_SEND_SIGNALED);
        // SAFETY: the buffer is held until the request completes.
        unsafe { self.post(request, &[frame], Held::Buffer(buffer)) }
    }

    /// Sends no frame, only the credits that are owed.
    pub fn send_credits(&mut self) -> io::Result<()> {
        let request = self.send_request(0);
        // SAFETY: there are no pieces.
        unsafe { self.post(request, &[], Held::Nothing) }
    }

    /// Accounts for a send of the peer's.
    #[inline]
    pub fn received(&mut self, completion: &ibv_wc) {
        self.credits = self
            .credits
            .saturating_add(u32::from_be(completion.imm_data));
        self.owed += u32::from(completion.byte_len > 0);
    }

    /// Returns credits that no frame has taken along, and posts transfers, as far as there is room.
    pub fn catch_up(&mut self, transfers: &mut VecDeque<Remainder>) -> io::Result<()> {
        if self.owed >= CREDITS / 2 && self.occupied < DEPTH {
            self.send_credits()?;
        }
        while self.occupied < TRANSFER_DEPTH
            && let Some(rest) = transfers.front_mut()
        {
            let len = rest.len.min(self.largest_piece);
            let piece = ibv_sge {
                addr: rest.local,
                length: len as u32,
                lkey: rest.local_key,
            };
            let request = ibv_send_wr {
                opcode: rest.opcode,
                send_flags: IBV_SEND_SIGNALED,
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
            unsafe { self.post(request, &[piece], held)? };
            rest.local += len as u64;
            rest.remote += len as u64;
            rest.len -= len;
            if rest.len == 0 {
                transfers.pop_front();
            }
        }
        Ok(())
    }

    /// Accounts for the oldest signalled request; a send queue completes in order.
    pub fn completed(&mut self) -> Held {
        let (places, held) = self.signalled.pop_front().unwrap_or((0, Held::Nothing));
        self.occupied -= places;
        held
    }

    /// Stops the queue pair, so that it touches no more memory, and returns what it held.
    pub fn stop(self) -> (QueuePair, impl Iterator<Item = Held>) {
        if let Err(cause) = self.pair.enter(IBV_QPS_ERR, &ibv_qp_attr::default(), 0) {
            log::warn!("cannot stop a queue pair: {cause}");
        }
        (self.pair, self.signalled.into_iter().map(|(_, held)| held))
    }

    #[inline]
    fn send_request(&mut self, send_flags: u32) -> ibv_send_wr {
        let imm_data = std::mem::take(&mut self.owed).to_be();
        ibv_send_wr {
            opcode: IBV_WR_SEND_WITH_IMM,
            send_flags,
            imm_data,
            ..Default::default()
        }
    }

    /// # Safety
    /// As for [`QueuePair::post`].
    #[inline]
    unsafe fn post(
        &mut self,
        mut request: ibv_send_wr,
        pieces: &[ibv_sge],
        held: Held,
    ) -> io::Result<()> {
        request.wr_id = Work::Send.id();
        if self.unsignalled + 1 == SIGNAL_INTERVAL {
            request.send_flags |= IBV_SEND_SIGNALED;
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.pair.post(request, pieces)? };
        self.occupied += 1;
        self.unsignalled += 1;
        if request.send_flags & IBV_SEND_SIGNALED != 0 {
            self.signalled
                .push_back((std::mem::take(&mut self.unsignalled), held));
        }
        Ok(())
    }
}

/// Differs widely between epochs, so that a reused queue pair number takes no stale packet.
fn first_packet_number(end: End) -> u32 {
    (end.epoch.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as u32
}
