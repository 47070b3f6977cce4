//! The side of RDMA that starts the transfers.
//!
//! An operation is divided into a [`Stripe`] for each link, and each stripe into [`Piece`]s that are
//! registered and moved on their own. A stripe is one piece unless a module at either end asks for
//! shorter ones. What a link cannot move goes to another, and if there is none the operation fails.

use super::deferred::{Deferred, Delivery, Event, Work, rdma_token};
use super::keys::{MAX_RAILS, divide};
use super::links::{Health, Link, Links};
use super::pipe::Pipe;
use super::rdma::{LONGEST_PIECE, PIPELINE_DEPTH, PieceRequest, Rdma, RdmaOwner};
use super::rdma_piece::{Operation, Piece, State, Stripe};
use crate::loader::Outcome;
use arrayvec::ArrayVec;
use slab::Slab;
use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

/// What waits for one link, and what is under way on it.
#[derive(Default)]
struct LinkQueue {
    stripes: VecDeque<Stripe>,
    ready: VecDeque<u32>,
    pipelined: usize,
    started: usize,
    /// Whether the latest of its pieces to end has moved.
    has_worked: Option<bool>,
}

/// The operations with one peer.
#[derive(Default)]
pub(super) struct RdmaQueue {
    operations: Slab<Operation>,
    undivided: VecDeque<u32>,
    pieces: Slab<Piece>,
    /// In the order of the links.
    queues: Vec<LinkQueue>,
}

impl RdmaQueue {
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    pub fn has_unstarted(&self) -> bool {
        !self.undivided.is_empty() || self.queues.iter().any(|it| !it.ready.is_empty())
    }

    /// # Safety
    /// The local memory must stay valid until the operation's event.
    pub unsafe fn add(&mut self, asked: Rdma) {
        self.undivided.push_back(self.operations.insert(Operation {
            asked,
            parts: 0,
            has_failed: false,
            carriers: ArrayVec::new(),
        }) as u32);
    }

    /// Takes the sender's answer for a piece, which has no key if it could not register it.
    pub fn take_key(&mut self, id: u32, key: Option<u64>) {
        let piece = self.pieces.get_mut(id as usize);
        if let Some(piece) = piece.filter(|it| it.state == State::AwaitsKey) {
            (piece.state, piece.part.key) = (State::Ready, key);
            self.queues[piece.link].ready.push_back(id);
        }
    }

    /// Offers the links whatever waits for them. Returns false if one has refused something.
    pub fn push(&mut self, pipe: &mut Pipe<'_>) -> bool {
        let count = pipe.links().map_or(0, |links| links.all.len());
        if self.queues.len() < count {
            self.queues.resize_with(count, LinkQueue::default);
        }
        while let Some(&id) = self.undivided.front()
            && let Some(stripes) = self.divide(id, pipe)
        {
            self.undivided.pop_front();
            match stripes {
                0 => self.end_operation(id, false, pipe),
                _ => self.operations[id as usize].parts = stripes,
            }
        }
        (0..count).fold(true, |has_taken_all, link| {
            while self.cut_piece(link, pipe).is_some() {}
            self.start_pieces(link, pipe) && has_taken_all
        })
    }

    /// Gives an operation's stripes to the links, and counts them. `None` while no link has come up.
    fn divide(&mut self, id: u32, pipe: &mut Pipe<'_>) -> Option<u32> {
        let (operation, context) = (&self.operations[id as usize], pipe.send_context()?);
        let links = &mut context.channel.links;
        let has_choice = operation.send().is_some() && links.chosen().nth(1).is_some();
        if has_choice {
            *context.needs_timer |= links.connect_chosen();
            if links.primary().health != Health::Up {
                return None;
            }
        }
        let serves = |&(index, link): &(usize, &Link)| match has_choice {
            _ if !operation.is_open_to(link) => false,
            true => link.health == Health::Up,
            false => index == links.primary,
        };
        let rails = links.with_rdma().filter(serves);
        let (len, keys) = (operation.asked.local.len, &operation.asked.keys);
        let mut count = 0;
        let mut add = |link: usize, range: Range<usize>, key, remote_piece_len| {
            if !range.is_empty() {
                count += 1;
                self.queues[link].stripes.push_back(Stripe {
                    operation: id,
                    range,
                    key,
                    remote_piece_len,
                });
            }
        };
        if keys.are_stripes() {
            for (key, range) in keys.0.iter().zip(keys.stripes(len)) {
                let own = rails.clone().find(|(_, link)| link.remote == key.module);
                let value = (key.is_registered && own.is_some()).then_some(key.value);
                if let Some((link, _)) = own.or_else(|| rails.clone().next()) {
                    add(link, range, value, key.piece_len);
                }
            }
        } else {
            let rails: ArrayVec<_, MAX_RAILS> = rails.take(MAX_RAILS).collect();
            let stripes = divide(len, rails.iter().map(|(_, link)| link.weight()));
            for (&(index, link), range) in rails.iter().zip(stripes) {
                add(index, range, keys.of(link.remote), 0);
            }
        }
        Some(count)
    }

    /// Takes the next piece off a link's stripes if there is room for it, and asks for its key if need be.
    fn cut_piece(&mut self, index: usize, pipe: &mut Pipe<'_>) -> Option<()> {
        let queue = &mut self.queues[index];
        let (stripe, link) = (queue.stripes.front_mut()?, &pipe.links()?.all[index]);
        let operation = &mut self.operations[stripe.operation as usize];
        if operation.has_failed || !link.usable() {
            let stripe = queue.stripes.pop_front()?;
            self.drop_stripe(stripe, index, pipe.peer, &mut pipe.shared.deferred);
            return Some(());
        }
        let limits = [
            link.module.piece_len(operation.asked.local.len),
            stripe.remote_piece_len as usize,
            stripe.key.map_or(LONGEST_PIECE, |_| 0),
        ];
        let limit = limits.into_iter().filter(|&limit| limit > 0).min();
        if limit.is_some() && queue.pipelined >= PIPELINE_DEPTH {
            return None;
        }
        let mut part = stripe.clone();
        stripe.range.start += stripe.range.len().min(limit.unwrap_or(usize::MAX));
        part.range.end = stripe.range.start;
        stripe.key.take_if(|_| stripe.remote_piece_len > 0);
        let lender = stripe.key.is_none().then_some(link.remote);
        match stripe.range.is_empty() {
            true => _ = queue.stripes.pop_front(),
            false => operation.parts += 1,
        }
        let id = self.pieces.vacant_key() as u32;
        let state = if let (None, Some(send)) = (part.key, operation.send()) {
            let request = PieceRequest {
                send,
                module: link.remote,
                start: part.range.start,
                wanted: Some((part.range.len() as u32, id)),
            };
            post(pipe, request);
            State::AwaitsKey
        } else {
            queue.ready.push_back(id);
            State::Ready
        };
        queue.pipelined += usize::from(limit.is_some());
        self.pieces.insert(Piece {
            part,
            link: index,
            state,
            registration: None,
            is_pipelined: limit.is_some(),
            lender,
        });
        Some(())
    }

    /// Returns false if the link has refused one.
    fn start_pieces(&mut self, index: usize, pipe: &mut Pipe<'_>) -> bool {
        while let Some(&id) = self.queues[index].ready.front()
            && let Some(context) = pipe.send_context()
        {
            let (links, token) = (&context.channel.links, rdma_token(context.peer, id));
            let (link, piece) = (&links.all[index], &mut self.pieces[id as usize]);
            let operation = &self.operations[piece.part.operation as usize];
            let outcome = piece.start(operation, link, token);
            // A link that refuses its only piece is still connecting, which another need not wait for.
            if matches!(outcome, Some(Outcome::Again))
                && (self.queues[index].started > 0
                    || !substitutes(&self.queues, operation, links, index)
                        .any(|other| self.queues[other].has_worked == Some(true)))
            {
                return false;
            }
            let queue = &mut self.queues[index];
            queue.ready.pop_front();
            piece.state = match outcome {
                Some(Outcome::Pending | Outcome::Done) => State::Started,
                _ => State::Dropped,
            };
            let is_started = piece.state == State::Started;
            queue.started += usize::from(is_started);
            match outcome {
                Some(Outcome::Pending) => {
                    (context.deferred.pending).push_back((link.module.index, token))
                }
                _ => (context.deferred).add(context.peer, Work::RdmaEnded(id, is_started)),
            }
        }
        true
    }

    /// Ends a stripe as a piece that has failed.
    fn drop_stripe(&mut self, part: Stripe, link: usize, peer: u32, deferred: &mut Deferred) {
        let id = self.pieces.insert(Piece {
            part,
            link,
            state: State::Dropped,
            registration: None,
            is_pipelined: false,
            lender: None,
        });
        deferred.add(peer, Work::RdmaEnded(id as u32, false));
    }

    /// Fails whatever no module has taken.
    pub fn abort(&mut self, pipe: &mut Pipe<'_>) {
        while let Some(id) = self.undivided.pop_front() {
            self.end_operation(id, false, pipe);
        }
        let (peer, deferred) = (pipe.peer, &mut pipe.shared.deferred);
        for link in 0..self.queues.len() {
            self.queues[link].ready.clear();
            for stripe in mem::take(&mut self.queues[link].stripes) {
                self.drop_stripe(stripe, link, peer, deferred);
            }
        }
        for (id, piece) in &mut self.pieces {
            if matches!(piece.state, State::AwaitsKey | State::Ready) {
                piece.state = State::Dropped;
                deferred.add(peer, Work::RdmaEnded(id as u32, false));
            }
        }
    }

    /// Books the end of a piece, and reports its operation after the last.
    pub fn end_piece(&mut self, id: u32, succeeded: bool, pipe: &mut Pipe<'_>) {
        let Some(piece) = self.pieces.try_remove(id as usize) else {
            return;
        };
        (piece.registration).inspect(|&(module, registration)| module.deregister(registration));
        let (queue, id) = (&mut self.queues[piece.link], piece.part.operation);
        queue.pipelined -= usize::from(piece.is_pipelined);
        queue.started -= usize::from(piece.state == State::Started);
        if !self.operations[id as usize].has_failed {
            queue.has_worked = Some(succeeded);
        }
        let is_moved = !succeeded && self.move_to_substitute(&piece, pipe).is_some();
        let operation = &mut self.operations[id as usize];
        operation.parts -= u32::from(!is_moved);
        operation.has_failed |= !succeeded && !is_moved;
        if succeeded && !operation.carriers.contains(&(piece.link as u8)) {
            let _named_if_it_fits = operation.carriers.try_push(piece.link as u8);
        }
        // A FIN gives back the last piece.
        let is_whole = operation.parts == 0 && !operation.has_failed;
        if let (Some(module), Some(send), false) = (piece.lender, operation.send(), is_whole) {
            let request = PieceRequest {
                send,
                module,
                start: piece.part.range.start,
                wanted: None,
            };
            post(pipe, request);
        }
        if operation.parts == 0 {
            self.end_operation(id, is_whole, pipe);
        }
        if !self.is_empty() {
            pipe.set_ready();
        }
    }

    /// Gives a piece that has failed, and the rest of its stripe, to another link if there is one.
    fn move_to_substitute(&mut self, piece: &Piece, pipe: &Pipe<'_>) -> Option<()> {
        let (id, links) = (piece.part.operation, pipe.links()?);
        let operation = &self.operations[id as usize];
        let other = substitutes(&self.queues, operation, links, piece.link)
            .min_by_key(|&other| self.queues[other].has_worked.is_none())?;
        let key = operation.asked.keys.of(links.all[other].remote);
        let stripes = &mut self.queues[piece.link].stripes;
        let has_rest = stripes.front().is_some_and(|it| it.operation == id);
        let rest = has_rest.then(|| stripes.pop_front()).flatten();
        let moved = [piece.part.clone()].into_iter().chain(rest);
        (self.queues[other].stripes).extend(moved.map(|stripe| Stripe { key, ..stripe }));
        Some(())
    }

    fn end_operation(&mut self, id: u32, mut succeeded: bool, pipe: &mut Pipe<'_>) {
        let Operation {
            asked, carriers, ..
        } = self.operations.remove(id as usize);
        let event = match asked.owner {
            RdmaOwner::Get(request) | RdmaOwner::Put(request) => Event::Copied(request, succeeded),
            RdmaOwner::Receive {
                receive, checksum, ..
            } => {
                // SAFETY: the memory is valid until the event is taken, and no module writes it now.
                let sum = || crc32c::crc32c(unsafe { asked.local.as_slice() });
                if succeeded && pipe.is_checked() && sum() != checksum {
                    let label = |&link| Some(pipe.links()?.all[usize::from(link)].module.label());
                    let labels: Vec<_> = carriers.iter().filter_map(label).collect();
                    pipe.warn_of_damage(&labels.join(" or "));
                    succeeded = false;
                }
                match succeeded {
                    true => Event::Received(receive, Delivery::Rdma),
                    false => Event::Received(receive, Delivery::RdmaFailed),
                }
            }
        };
        pipe.shared.deferred.report(event);
    }
}

/// The links that may take over a part of a message from another. None has failed its latest piece,
/// so a part that fails everywhere does not go round in circles.
fn substitutes(
    queues: &[LinkQueue],
    operation: &Operation,
    links: &Links,
    failing: usize,
) -> impl Iterator<Item = usize> {
    let may_move = operation.send().is_some() && !operation.has_failed;
    let serves = move |&(index, link): &(usize, &Link)| {
        may_move
            && index != failing
            && queues[index].has_worked != Some(false)
            && link.health == Health::Up
            && operation.is_open_to(link)
    };
    links.with_rdma().filter(serves).map(|(index, _)| index)
}

fn post(pipe: &mut Pipe<'_>, request: PieceRequest) {
    let (header, word) = request.encode();
    pipe.post_with(header, Some(word));
}
