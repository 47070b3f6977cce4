//! An unreliable-datagram (UD) queue pair, which reaches every peer. Its owner calls `send`, and
//! `sent` or `received` for each completion of one of its buffers.

use crate::address::Address;
use crate::pool::{Counts, ReceivePool, SendPool};
use crate::port::Port;
use crate::verbs::sys::*;
use crate::verbs::{AddressHandle, Completions, QueuePair};
use crate::work::Work;
use rustc_hash::FxHashMap;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

/// Every received datagram starts with room for a routing header.
const ROUTING_HEADER: usize = 40;
/// Keys with the top bit set are reserved for privileged software.
const QKEY: u32 = 0x5452_4b4c;
/// How long a stopped queue pair gets to flush. Not every device says when it has.
pub const FLUSH_TIME: Duration = Duration::from_millis(200);

pub struct Datagrams {
    pair: QueuePair,
    pub receives: ReceivePool,
    sends: SendPool,
    /// For each send buffer in use, the handle that must outlive the send.
    sending: Vec<Option<Arc<AddressHandle>>>,
    /// One for each port that has been sent to, which all processes of that port share.
    handles: FxHashMap<(Ipv6Addr, u16), Arc<AddressHandle>>,
    stopped_at: Option<Instant>,
}

impl Datagrams {
    pub fn new(
        port: &Port,
        completions: &Completions,
        receives: Counts,
        sends: Counts,
    ) -> io::Result<Self> {
        let (device, len) = (&port.device, port.mtu());
        let cap = ibv_qp_cap {
            max_send_wr: sends.most,
            max_send_sge: 1,
            ..Default::default()
        };
        let receives = ReceivePool::new(device, ROUTING_HEADER + len, receives, Work::Datagram)?;
        let datagrams = Self {
            sending: vec![None; sends.most as usize],
            sends: SendPool::new(device, len, sends)?,
            pair: QueuePair::new(device, completions, &receives.queue, IBV_QPT_UD, cap)?,
            receives,
            handles: FxHashMap::default(),
            stopped_at: None,
        };
        datagrams.start(port)?;
        Ok(datagrams)
    }

    pub fn number(&self) -> u32 {
        self.pair.number()
    }

    /// Sends the `parts` as one datagram, which may be lost, to a queue pair at the port of `to`.
    /// Returns false if there is no room until some send has completed.
    pub fn send(
        &mut self,
        port: &Port,
        to: &Address,
        queue_pair: u32,
        parts: [&[u8]; 2],
    ) -> io::Result<bool> {
        if self.is_stopped() {
            return Ok(false);
        }
        let handle = self.handle(port, to)?;
        let Some(buffer) = self.sends.take(&port.device) else {
            return Ok(false);
        };
        let len = parts[0].len() + parts[1].len();
        let (first, second) = self.sends.bytes(buffer, len).split_at_mut(parts[0].len());
        first.copy_from_slice(parts[0]);
        second.copy_from_slice(parts[1]);
        let piece = self.sends.piece(buffer, len);
        let mut request = ibv_send_wr {
            wr_id: Work::SentDatagram(buffer).id(),
            sg_list: &piece,
            num_sge: 1,
            opcode: IBV_WR_SEND,
            send_flags: IBV_SEND_SIGNALED,
            target: handle.target(),
            key_or_queue: queue_pair,
            qkey: QKEY,
            ..Default::default()
        };
        // SAFETY: the buffer and the handle are kept until the send completes.
        unsafe { self.pair.post(&mut request) }.inspect_err(|_| self.sends.put_back(buffer))?;
        self.sending[buffer as usize] = Some(handle);
        Ok(true)
    }

    fn handle(&mut self, port: &Port, to: &Address) -> io::Result<Arc<AddressHandle>> {
        if let Some(handle) = self.handles.get(&(to.gid, to.lid)) {
            return Ok(handle.clone());
        }
        if self.handles.len() as u32 >= port.share_of(port.device.limits.max_ah) / 4 {
            self.handles.clear();
        }
        let handle = Arc::new(port.device.address_handle(port.path_to(to))?);
        self.handles.insert((to.gid, to.lid), handle.clone());
        Ok(handle)
    }

    /// Has the way to a port found afresh, since on RoCE a handle holds the next hop.
    pub fn forget_path(&mut self, to: &Address) {
        self.handles.remove(&(to.gid, to.lid));
    }

    pub fn sent(&mut self, buffer: u32, completion: &ibv_wc) {
        if self.sending[buffer as usize].take().is_some() {
            self.sends.put_back(buffer);
        }
        if completion.status != IBV_WC_SUCCESS {
            self.stop();
        }
    }

    /// The datagram in a completed buffer; empty after an error.
    pub fn received(&mut self, buffer: u32, completion: &ibv_wc) -> &[u8] {
        let mut len = completion.byte_len as usize;
        if completion.status != IBV_WC_SUCCESS {
            len = 0;
            self.stop();
        }
        let bytes = self.receives.consume(buffer, len);
        bytes.get(ROUTING_HEADER..).unwrap_or_default()
    }

    /// One failed datagram stops a queue pair, at least halfway. This flushes all its buffers.
    #[cold]
    pub fn stop(&mut self) {
        if !self.is_stopped() {
            self.stopped_at = Some(Instant::now());
            self.pair.stop();
        }
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stopped_at.is_some()
    }

    /// Restarts it once it has flushed, with the port's present entries. A reset keeps its number,
    /// which peers know, but discards its completions, so none may be waiting.
    pub fn restart_if_due(&mut self, port: &Port) -> io::Result<()> {
        if self
            .stopped_at
            .take_if(|at| at.elapsed() > FLUSH_TIME)
            .is_none()
        {
            return Ok(());
        }
        self.pair.enter(IBV_QPS_RESET, &ibv_qp_attr::default(), 0)?;
        self.handles.clear();
        for (buffer, handle) in (0..).zip(&mut self.sending) {
            if mem::take(handle).is_some() {
                self.sends.put_back(buffer);
            }
        }
        self.start(port)
    }

    fn start(&self, port: &Port) -> io::Result<()> {
        let attributes = ibv_qp_attr {
            pkey_index: port.partition.index(),
            port_num: port.number,
            qkey: QKEY,
            ..Default::default()
        };
        let pair = &self.pair;
        pair.enter(
            IBV_QPS_INIT,
            &attributes,
            IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
        )?;
        pair.enter(IBV_QPS_RTR, &attributes, 0)?;
        pair.enter(IBV_QPS_RTS, &attributes, IBV_QP_SQ_PSN)
    }
}
