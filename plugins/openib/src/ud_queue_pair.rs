//! A module's unreliable-datagram (UD) queue pair, which carries the handshakes with all its peers.
//! The module calls `send`, and `complete` for each completion of one of its buffers.

use crate::address::Address;
use crate::port::Port;
use crate::verbs::sys::*;
use crate::verbs::{AddressHandle, Buffers, Completions, QueuePair};
use crate::work::Work;
use std::collections::VecDeque;
use std::io;

const RECEIVES: u32 = 96;
const SENDS: u32 = 32;
/// Every received datagram starts with room for a routing header.
const ROUTING_HEADER: usize = 40;
/// The smallest MTU, which every packet fits.
const BUFFER_LEN: usize = 256;
/// Keys with the top bit set are reserved for privileged software.
const QKEY: u32 = 0x5452_4b4c;

pub struct UdQueuePair {
    pair: QueuePair,
    /// The receive buffers, and then the send buffers.
    buffers: Buffers,
    /// For each send buffer in use, the handle that must outlive the send.
    sending: Vec<Option<AddressHandle>>,
    waiting: VecDeque<(AddressHandle, u32, Vec<u8>)>,
    restarts: u16,
}

impl UdQueuePair {
    /// The most completions that it can have outstanding.
    pub const COMPLETIONS: u32 = RECEIVES + SENDS;
    pub const PINNED_BYTES: usize = Self::COMPLETIONS as usize * BUFFER_LEN;

    pub fn new(port: &Port, completions: &Completions) -> io::Result<Self> {
        let cap = ibv_qp_cap {
            max_send_wr: SENDS,
            max_recv_wr: RECEIVES,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let ud_queue_pair = Self {
            pair: QueuePair::new(&port.device, completions, None, cap)?,
            buffers: Buffers::new(&port.device, Self::COMPLETIONS, BUFFER_LEN)?,
            sending: (0..SENDS).map(|_| None).collect(),
            waiting: VecDeque::new(),
            restarts: 0,
        };
        ud_queue_pair.start(port)?;
        Ok(ud_queue_pair)
    }

    pub fn number(&self) -> u32 {
        self.pair.number()
    }

    /// Sends a datagram, which may be lost.
    pub fn send(&mut self, port: &Port, to: &Address, datagram: Vec<u8>) -> io::Result<()> {
        let handle = port.device.address_handle(port.path_to(to))?;
        self.waiting.push_back((handle, to.ud_queue_pair, datagram));
        self.send_waiting()
    }

    /// Handles the completion of one of its buffers, and returns the datagram if one came.
    pub fn complete(
        &mut self,
        port: &Port,
        buffer: u32,
        restarts: u16,
        completion: &ibv_wc,
    ) -> io::Result<Option<Vec<u8>>> {
        if restarts != self.restarts {
            return Ok(None);
        }
        if completion.status != IBV_WC_SUCCESS {
            return self.restart(port).map(|()| None);
        }
        if let Some(slot) = buffer.checked_sub(RECEIVES) {
            self.sending[slot as usize] = None;
            return self.send_waiting().map(|()| None);
        }
        let bytes = self.buffers.bytes(buffer, completion.byte_len as usize);
        let datagram = bytes.get(ROUTING_HEADER..).map(<[u8]>::to_vec);
        self.pair
            .post_receive(self.work_id(buffer), &self.buffers, buffer)?;
        Ok(datagram)
    }

    /// One failed datagram stops the queue pair. A reset keeps its number, which peers know.
    fn restart(&mut self, port: &Port) -> io::Result<()> {
        self.pair.enter(IBV_QPS_RESET, &ibv_qp_attr::default(), 0)?;
        self.restarts = self.restarts.wrapping_add(1);
        self.sending.fill_with(|| None);
        self.start(port)?;
        self.send_waiting()
    }

    fn start(&self, port: &Port) -> io::Result<()> {
        let attributes = ibv_qp_attr {
            pkey_index: port.settings.pkey_index,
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
        for buffer in 0..RECEIVES {
            pair.post_receive(self.work_id(buffer), &self.buffers, buffer)?;
        }
        pair.enter(IBV_QPS_RTR, &attributes, 0)?;
        pair.enter(IBV_QPS_RTS, &attributes, IBV_QP_SQ_PSN)
    }

    fn send_waiting(&mut self) -> io::Result<()> {
        while let Some(slot) = self.sending.iter().position(Option::is_none)
            && let Some((handle, queue_pair, datagram)) = self.waiting.pop_front()
        {
            let buffer = RECEIVES + slot as u32;
            self.buffers
                .bytes(buffer, datagram.len())
                .copy_from_slice(&datagram);
            let request = ibv_send_wr {
                wr_id: self.work_id(buffer),
                opcode: IBV_WR_SEND,
                send_flags: IBV_SEND_SIGNALED,
                target: handle.target(),
                key_or_queue: queue_pair,
                qkey: QKEY,
                ..Default::default()
            };
            // SAFETY: the buffer and the handle are kept until the send completes.
            unsafe {
                self.pair
                    .post(request, &[self.buffers.piece(buffer, datagram.len())])?
            };
            self.sending[slot] = Some(handle);
        }
        Ok(())
    }

    fn work_id(&self, buffer: u32) -> u64 {
        Work::Datagram {
            buffer,
            restarts: self.restarts,
        }
        .id()
    }
}
