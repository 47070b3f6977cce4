//! A reliable queue pair to a busy peer, and the frames that it carries.
//!
//! A frame is one send, or one write into the peer's ring. Frames are numbered, so that the two
//! ways keep their order. An empty send carries only its immediate data.

use crate::address::Address;
use crate::pool::ReceivePool;
use crate::port::Port;
use crate::ring::{Place, Reader, Watch, Writer};
use crate::send_queue::{DEPTH, Held, SendQueue};
use crate::verbs::sys::*;
use crate::verbs::{Completions, QueuePair};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use std::{io, mem};
use trunkline_plugin_sdk::Header;

/// Frames that a peer may have in our shared receive queue.
pub const CREDITS: u32 = 32;
/// The most that one work request transfers.
const LARGEST_PIECE: usize = 1 << 20;
/// A receiver without a free buffer has the sender retry after 0.64 ms, for as long as it takes.
const RNR_TIMER: u8 = 12;
const RNR_RETRY_FOREVER: u8 = 7;
/// A connection that has carried nothing for this long may be closed for another's sake.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// What the peer needs to join its queue pair to ours.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Joint {
    pub queue_pair: u32,
    /// Random, so that a reused queue pair number takes no stale packet.
    first_packet: u32,
}

/// How many frames and sends have gone in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    frames: u32,
    sends: u32,
}

/// A connection takes over from the stream and hands back to it, and must not overtake it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The peer has been asked. Frames still take the stream.
    Requested,
    /// Frames wait until the stream is acknowledged, which also shows that the peer is ready.
    Joined,
    Open,
    /// Frames wait until all work requests have completed.
    Draining,
    /// The peer has been told that nothing more comes this way. Frames take the stream.
    Left,
}

/// How a sleep must allow for a ring.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rest {
    Sleep,
    /// A frame may come without an event.
    Nap,
    Busy,
}

/// The queue pair comes first, so that it is destroyed before the memory of its rings.
pub struct Connection {
    pub queue: SendQueue,
    pub stage: Stage,
    pub has_peer_left: bool,
    pub joint: Joint,
    pub max_inline: usize,
    credits: u32,
    /// Frames consumed whose credits the peer has not got back.
    owed: u32,
    pub sent: Totals,
    pub received: Totals,
    /// Frames that were sent inline, and might have taken a ring.
    pub small_frames: u32,
    /// Counts the uses that `sent` and `received` do not.
    pub other_uses: u32,
    /// The count of all uses at the last look, and since when it has stood.
    seen: (u32, Instant),
    pub writer: Option<Box<Writer>>,
    pub reader: Option<Reader>,
}

impl Connection {
    /// `random` differs between the connections of a module.
    pub fn new(
        port: &Port,
        completions: &Completions,
        receives: &ReceivePool,
        max_inline: u32,
        random: u64,
    ) -> io::Result<Self> {
        let cap = ibv_qp_cap {
            max_send_wr: DEPTH,
            max_send_sge: if max_inline > 0 { 2 } else { 1 },
            max_inline_data: max_inline,
            ..Default::default()
        };
        let pair = QueuePair::new(&port.device, completions, &receives.queue, IBV_QPT_RC, cap)?;
        let attributes = ibv_qp_attr {
            pkey_index: port.partition.index(),
            port_num: port.number,
            qp_access_flags: port.remote_access(),
            ..Default::default()
        };
        pair.enter(
            IBV_QPS_INIT,
            &attributes,
            IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        )?;
        Ok(Self {
            joint: Joint {
                queue_pair: pair.number(),
                first_packet: (random >> 40) as u32,
            },
            queue: SendQueue::new(pair, LARGEST_PIECE.min(port.attributes.max_msg_sz as usize)),
            stage: Stage::Requested,
            has_peer_left: false,
            max_inline: max_inline as usize,
            credits: CREDITS,
            owed: 0,
            sent: Totals::default(),
            received: Totals::default(),
            small_frames: 0,
            other_uses: 0,
            seen: (0, Instant::now()),
            writer: None,
            reader: None,
        })
    }

    /// Makes the queue pair ready to receive from and send to the peer's.
    pub fn join(&mut self, port: &Port, peer: &Address, theirs: Joint) -> io::Result<()> {
        let reads = port.reads().min(peer.reads);
        let attributes = ibv_qp_attr {
            ah_attr: port.path_to(peer),
            path_mtu: port.attributes.active_mtu.min(peer.mtu.into()),
            dest_qp_num: theirs.queue_pair,
            rq_psn: theirs.first_packet,
            max_dest_rd_atomic: reads,
            min_rnr_timer: RNR_TIMER,
            sq_psn: self.joint.first_packet,
            timeout: port.settings.timeout,
            retry_cnt: port.settings.retry_count,
            rnr_retry: RNR_RETRY_FOREVER,
            max_rd_atomic: reads,
            ..Default::default()
        };
        let pair = &self.queue.pair;
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        pair.enter(IBV_QPS_RTR, &attributes, path | receiving)?;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        pair.enter(
            IBV_QPS_RTS,
            &attributes,
            retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
        )?;
        self.stage = Stage::Joined;
        Ok(())
    }

    /// Whether it is open, and has carried nothing since a call that lies long enough back.
    pub fn is_idle(&mut self, now: Instant) -> bool {
        let uses =
            (self.sent.frames.wrapping_add(self.received.frames)).wrapping_add(self.other_uses);
        if uses != self.seen.0 {
            self.seen = (uses, now);
        }
        self.stage == Stage::Open && now - self.seen.1 >= IDLE_AFTER
    }

    /// Writes a frame into the peer's ring. `None` if that is not possible now.
    #[inline(always)]
    pub fn write_to_ring(&mut self, header: Header, payload: &[u8]) -> Option<io::Result<()>> {
        let writer = self.writer.as_deref_mut()?;
        if !(self.stage == Stage::Open && self.queue.has_room() && writer.takes(payload.len())) {
            return None;
        }
        let request = writer.stage(self.sent.frames as u8, header, payload);
        // SAFETY: the request's one piece lies in the writer.
        if let Err(cause) = unsafe { self.queue.post_inline(request) } {
            return Some(Err(cause));
        }
        self.sent.frames = self.sent.frames.wrapping_add(1);
        Some(if writer.publish() {
            self.send_empty(true)
        } else {
            Ok(())
        })
    }

    #[inline]
    pub fn takes_send(&self) -> bool {
        self.stage == Stage::Open && self.credits > 0 && self.queue.has_room()
    }

    #[inline]
    pub fn fits_inline(&self, payload: usize) -> bool {
        Header::LEN + payload <= self.max_inline
    }

    /// Sends a frame inside the work request itself.
    #[inline]
    pub fn send_inline(&mut self, header: Header, payload: &[u8]) -> io::Result<()> {
        let header = header.to_bytes();
        let pieces = [inline_piece(&header), inline_piece(payload)];
        // Some devices take a piece of length 0 for 2 GiB.
        let mut request =
            self.send_request(&pieces[..if payload.is_empty() { 1 } else { 2 }], false);
        self.small_frames = self.small_frames.wrapping_add(1);
        // SAFETY: the pieces are borrowed.
        unsafe { self.queue.post_inline(&mut request) }
    }

    /// Sends the frame in a send buffer, which comes back as [`Held::Buffer`].
    pub fn send_buffer(&mut self, buffer: u32, frame: ibv_sge) -> io::Result<()> {
        let pieces = [frame];
        let mut request = self.send_request(&pieces, false);
        // SAFETY: the buffer is held until the request completes.
        unsafe {
            self.queue
                .post_signalled(&mut request, Held::Buffer(buffer))
        }
    }

    /// Sends no frame, only the credits that are owed. It is signalled.
    #[inline(never)]
    fn send_empty(&mut self, wakes: bool) -> io::Result<()> {
        let mut request = self.send_request(&[], wakes);
        // SAFETY: there are no pieces.
        unsafe { self.queue.post_signalled(&mut request, Held::Nothing) }
    }

    /// Accounts for a send, which is a frame if it has pieces.
    #[inline]
    fn send_request(&mut self, pieces: &[ibv_sge], wakes: bool) -> ibv_send_wr {
        let immediate = [
            mem::take(&mut self.owed) as u8,
            self.sent.frames as u8,
            wakes.into(),
            0,
        ];
        let frames = u32::from(!pieces.is_empty());
        self.credits -= frames;
        self.sent.frames = self.sent.frames.wrapping_add(frames);
        self.sent.sends = self.sent.sends.wrapping_add(1);
        ibv_send_wr {
            opcode: IBV_WR_SEND_WITH_IMM,
            sg_list: pieces.as_ptr(),
            num_sge: pieces.len() as i32,
            imm_data: u32::from_ne_bytes(immediate),
            ..Default::default()
        }
    }

    /// Lends the next frame to `take`, if it has arrived in the ring.
    #[inline(always)]
    pub fn read_ring<R>(&mut self, take: impl FnOnce(Header, &[u8]) -> R) -> Option<R> {
        let outcome = self
            .reader
            .as_mut()?
            .read(self.received.frames as u8, take)?;
        self.received.frames = self.received.frames.wrapping_add(1);
        Some(outcome)
    }

    /// Takes a send of the peer's with its `bytes`. Lends its frame, if it has one, to `take`,
    /// after the earlier frames of the ring.
    #[inline]
    pub fn receive(
        &mut self,
        completion: &ibv_wc,
        bytes: &[u8],
        mut take: impl FnMut(Header, &[u8]),
    ) -> io::Result<()> {
        let [credits, sequence, wakes, _] = completion.imm_data.to_ne_bytes();
        self.credits += u32::from(credits);
        self.received.sends = self.received.sends.wrapping_add(1);
        if let Some(reader) = self.reader.as_mut().filter(|_| wakes != 0) {
            reader.take_wake_up();
        }
        let Some((header, payload)) = bytes.split_first_chunk() else {
            return Ok(());
        };
        while self.received.frames as u8 != sequence {
            // Verbs promises that a send completes only after earlier writes have been placed.
            (self.read_ring(&mut take))
                .ok_or_else(|| io::Error::other("a send overtook a write"))?;
        }
        take(Header::from_bytes(*header), payload);
        self.received.frames = self.received.frames.wrapping_add(1);
        self.owed += 1;
        Ok(())
    }

    /// Posts what has been waiting for room, or has become due.
    #[inline]
    pub fn catch_up(&mut self) -> io::Result<()> {
        self.queue.post_transfers()?;
        match self.stage {
            Stage::Joined | Stage::Open if self.queue.has_reserve(2) => {
                if self.owed >= CREDITS / 2 {
                    self.send_empty(false)?;
                }
                let report = self.reader.as_mut().and_then(Reader::take_report);
                report.map_or(Ok(()), |(count, place)| self.write_byte(count, place))
            }
            Stage::Draining if self.queue.has_unsignalled() && self.queue.has_reserve(1) => {
                self.send_empty(false)
            }
            _ => Ok(()),
        }
    }

    /// A sender without credits has nothing under way, so the adapter would never find that the
    /// peer's end is gone. An empty write finds out, and needs no key, buffer or call of the peer's.
    pub fn probe_if_out_of_credits(&mut self) -> io::Result<()> {
        if !(self.stage == Stage::Open && self.credits == 0 && self.queue.has_room()) {
            return Ok(());
        }
        let mut request = ibv_send_wr {
            opcode: IBV_WR_RDMA_WRITE,
            ..Default::default()
        };
        // SAFETY: there are no pieces.
        unsafe { self.queue.post_signalled(&mut request, Held::Nothing) }
    }

    fn write_byte(&mut self, byte: u8, place: Place) -> io::Result<()> {
        let bytes = [byte];
        let piece = inline_piece(&bytes);
        let mut request = rdma_request(IBV_WR_RDMA_WRITE, &piece, place);
        // SAFETY: the piece is borrowed.
        unsafe { self.queue.post_inline(&mut request) }
    }

    /// Sees to it that a frame in the ring ends a sleep, as far as that is possible now.
    pub fn prepare_sleep(&mut self) -> io::Result<Rest> {
        let may_ask =
            matches!(self.stage, Stage::Joined | Stage::Open) && self.queue.has_reserve(2);
        let Some(reader) = &mut self.reader else {
            return Ok(Rest::Sleep);
        };
        Ok(match reader.watch {
            _ if reader.has_frame(self.received.frames as u8) => Rest::Busy,
            Watch::Polled if may_ask => {
                let ((number, place), (count, landing)) = reader.ask();
                self.write_byte(number, place)?;
                let mut request = rdma_request(IBV_WR_RDMA_READ, &landing, count);
                // SAFETY: the reader's memory outlives the queue pair.
                unsafe { self.queue.post_signalled(&mut request, Held::Question)? };
                Rest::Sleep
            }
            Watch::Polled => Rest::Nap,
            Watch::Answered if reader.lags() => Rest::Nap,
            Watch::Answered | Watch::Asked { .. } => Rest::Sleep,
        })
    }
}

#[inline(always)]
pub fn inline_piece(bytes: &[u8]) -> ibv_sge {
    ibv_sge {
        addr: bytes.as_ptr() as u64,
        length: bytes.len() as u32,
        lkey: 0,
    }
}

pub fn rdma_request(opcode: u32, piece: &ibv_sge, place: Place) -> ibv_send_wr {
    ibv_send_wr {
        opcode,
        sg_list: piece,
        num_sge: 1,
        target: place.address,
        key_or_queue: place.key,
        ..Default::default()
    }
}
