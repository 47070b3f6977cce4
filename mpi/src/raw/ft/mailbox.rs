//! Carries messages of any length between any two processes, with no communicator.
//!
//! They travel in pieces over the well-known context, where one receive is always posted.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::task::{Context, Poll};

use trunkline_framework::{ANY, Mode, Peer, PmlComm, Request, Subcontext::User};

use crate::raw::Buffer;

const TAG: i32 = 1;
const PIECE: usize = 1024;
/// The sender's id, and whether more pieces follow.
const HEADER: usize = 9;

fn way_to(peer: Peer) -> PmlComm {
    PmlComm::well_known(0, [peer].into())
}

pub(super) struct Mailbox {
    own: Peer,
    /// Declared before `room`, so that it ends before that is freed.
    receive: Option<Request>,
    room: Box<[u8; HEADER + PIECE]>,
    /// The first pieces of messages, by sender.
    partial: BTreeMap<u64, Vec<u8>>,
    /// Each with the piece that it reads.
    sends: VecDeque<(Request, Vec<u8>)>,
}

impl Mailbox {
    pub fn new(own: Peer) -> Self {
        Self {
            own,
            receive: None,
            room: Box::new([0; HEADER + PIECE]),
            partial: BTreeMap::new(),
            sends: VecDeque::new(),
        }
    }

    /// False once the framework has stopped.
    pub fn is_open(&self) -> bool {
        self.own.fault().is_none()
    }

    /// A failure is not reported, since every task hears of a peer that has been given up.
    pub fn send(&mut self, to: Peer, message: &[u8]) {
        self.sends
            .retain_mut(|(request, _)| request.take().is_none());
        let (pml, count) = (way_to(to), message.len().div_ceil(PIECE));
        for (index, bytes) in message.chunks(PIECE).enumerate() {
            let has_more = [u8::from(index + 1 < count)];
            let piece = [&self.own.id().to_le_bytes()[..], &has_more, bytes].concat();
            // SAFETY: the piece is kept with the request.
            let request = unsafe { pml.isend(User, 0, TAG, &Buffer::of(&piece), Mode::Standard) };
            self.sends.push_back((request, piece));
        }
    }

    /// The next message and its sender. Without one, the task is woken when there may be.
    pub fn receive(&mut self, context: &mut Context<'_>) -> Option<(Peer, Vec<u8>)> {
        loop {
            let room = Buffer::of_mut(&mut self.room[..]);
            // SAFETY: the room is on the heap, outlives the request, and is read only once that has ended.
            let post = || unsafe { way_to(self.own).irecv(User, ANY, TAG, &room) };
            let Poll::Ready(status) = Pin::new(self.receive.get_or_insert_with(post)).poll(context)
            else {
                return None;
            };
            self.receive = None;
            if !self.is_open() {
                return None;
            }
            let piece = self
                .room
                .get(..status.bytes)
                .filter(|_| status.fault.is_none());
            let Some((&[id @ .., has_more], bytes)) =
                piece.and_then(<[u8]>::split_first_chunk::<HEADER>)
            else {
                continue;
            };
            let id = u64::from_le_bytes(id);
            let mut message = self.partial.remove(&id).unwrap_or_default();
            message.extend(bytes);
            if has_more != 0 {
                self.partial.insert(id, message);
            } else if let Some(sender) = Peer::from_id(id) {
                return Some((sender, message));
            }
        }
    }
}
