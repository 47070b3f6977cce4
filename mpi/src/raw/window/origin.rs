//! The origin's side of a window that is reached by messages or RDMA.

use std::collections::VecDeque;
use std::sync::Arc;

use trunkline_datatype::Buffer;
use trunkline_framework::{Lane, Mode, Request, Status, Team};

use super::wire::*;
use crate::raw::{Class, Error, Result};

/// Below this size, a message costs less than a direct copy.
const SMALLEST_RDMA: usize = 8 << 10;

/// What must outlive a request, or be looked at when it ends.
enum Sequel {
    Sent(#[expect(dead_code, reason = "the request reads it")] Vec<u8>),
    /// An answer of this length is due.
    Answer(
        usize,
        #[expect(dead_code, reason = "the request writes it")] Vec<u8>,
    ),
    /// If the direct copy fails, this order does its work.
    Rdma(Header, Buffer),
}

/// The traffic to one target. Its user holds a lock, which keeps an order's messages together.
pub(super) struct Channel {
    team: Arc<Team>,
    rank: u32,
    /// The target's keys for RDMA.
    keys: Vec<u8>,
    pending: VecDeque<(Request, Sequel)>,
    /// Whether the target may not have obeyed every order yet.
    unconfirmed: bool,
    redone: bool,
    failure: Option<Error>,
}

impl Channel {
    pub fn new(team: Arc<Team>, rank: u32, keys: Vec<u8>) -> Self {
        Self {
            team,
            rank,
            keys,
            pending: VecDeque::new(),
            unconfirmed: false,
            redone: false,
            failure: None,
        }
    }

    /// Puts or gets, directly if the transport can.
    ///
    /// # Safety
    /// `local` must stay valid until the channel is idle.
    pub unsafe fn transfer(&mut self, header: Header, description: Vec<u8>, local: &Buffer) {
        let suits = description.is_empty() && local.len() >= SMALLEST_RDMA && !self.keys.is_empty();
        let direct = local.as_contiguous().filter(|_| suits).and_then(|start| {
            let (peer, address) = (self.team.peers()[self.rank as usize], header.address as u64);
            // SAFETY: the caller's promise, and the window has checked the target's range.
            unsafe {
                match header.action {
                    Action::Put => peer.put(start, address, local.len(), &self.keys),
                    _ => peer.get(start, address, local.len(), &self.keys),
                }
            }
        });
        match direct {
            Some(request) => self
                .pending
                .push_back((request, Sequel::Rdma(header, local.clone()))),
            // SAFETY: the caller's promise.
            None => unsafe { self.transfer_by_message(header, description, local) },
        }
    }

    /// # Safety
    /// As for [`transfer`](Self::transfer).
    unsafe fn transfer_by_message(&mut self, header: Header, description: Vec<u8>, local: &Buffer) {
        // SAFETY: the caller's promise.
        unsafe {
            match header.action {
                Action::Put => self.order(header, description, local, None),
                _ => self.order(header, description, &Buffer::empty(), Some(local)),
            }
        }
    }

    /// Sends an order, whose answer goes to `result`.
    ///
    /// # Safety
    /// `result`, and `data` unless the order is whole, must stay valid until the channel is idle.
    pub unsafe fn order(
        &mut self,
        mut header: Header,
        description: Vec<u8>,
        data: &Buffer,
        result: Option<&Buffer>,
    ) {
        (header.type_len, header.data_len) = (description.len(), data.len());
        let mut message = Vec::with_capacity(ORDER_CAPACITY.min(HEADER_LEN + data.len()));
        header.encode(&mut message);
        // SAFETY: the caller's promise; vectors are kept with the requests that read them.
        unsafe {
            if header.is_whole() {
                message.extend(description);
                let start = message.len();
                message.resize(start + data.len(), 0);
                data.pack(0, &mut message[start..]);
                self.send(ORDER, &outgoing(&message), message);
            } else {
                self.send(ORDER, &outgoing(&message), message);
                self.send(BODY, &outgoing(&description), description);
                self.send(BODY, data, Vec::new());
            }
            match result {
                Some(result) => self.expect(result, Vec::new()),
                None => self.unconfirmed = true,
            }
        }
    }

    /// Asks for a flush, a lock or its release. The channel is idle once that is confirmed.
    pub fn request(&mut self, action: Action) {
        if action == Action::Flush && !self.unconfirmed {
            return;
        }
        self.unconfirmed = false;
        let (mut message, mut answer) = (Vec::new(), vec![0; CONFIRMATION.len()]);
        Header::new(action).encode(&mut message);
        // SAFETY: both vectors are kept with their requests.
        unsafe {
            self.send(ORDER, &outgoing(&message), message);
            self.expect(&incoming(&mut answer), answer);
        }
    }

    /// # Safety
    /// `data` must be in `kept`, or stay valid until the channel is idle.
    unsafe fn send(&mut self, tag: i32, data: &Buffer, kept: Vec<u8>) {
        if !data.is_empty() {
            // SAFETY: the caller's promise.
            let sent = unsafe {
                self.team
                    .isend(Lane::User, self.rank, tag, data, Mode::Standard)
            };
            self.pending.push_back((sent, Sequel::Sent(kept)));
        }
    }

    /// # Safety
    /// As for [`send`](Self::send).
    unsafe fn expect(&mut self, room: &Buffer, kept: Vec<u8>) {
        // SAFETY: the caller's promise.
        let request = unsafe { self.team.irecv(Lane::User, self.rank as i32, ANSWER, room) };
        self.pending
            .push_back((request, Sequel::Answer(room.len(), kept)));
    }

    /// Retires what has ended, and tells whether that was everything.
    pub fn is_idle(&mut self) -> bool {
        while let Some(status) = self
            .pending
            .front_mut()
            .and_then(|(request, _)| request.take())
        {
            if let Some((_, sequel)) = self.pending.pop_front() {
                self.conclude(status, sequel);
            }
        }
        self.pending.is_empty()
    }

    /// Whether a failed direct copy became an order since this was last asked.
    pub fn take_redone(&mut self) -> bool {
        std::mem::take(&mut self.redone)
    }

    /// Reports the first failure since the last report.
    pub fn outcome(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn conclude(&mut self, status: Status, sequel: Sequel) {
        match (sequel, status.fault) {
            (_, Some(fault)) => drop(self.failure.get_or_insert(fault.into())),
            (Sequel::Rdma(header, local), _) if status.cancelled => {
                self.keys.clear();
                self.redone = true;
                // SAFETY: the channel has not been idle since `transfer` was promised this.
                unsafe { self.transfer_by_message(header, Vec::new(), &local) }
            }
            (Sequel::Answer(len, _), _) if status.bytes < len => {
                let text = format!(
                    "rank {} has not attached the memory that was named",
                    self.rank
                );
                self.failure
                    .get_or_insert(Error::new(Class::RmaRange, text));
            }
            _ => {}
        }
    }
}
