//! A communicator as one collective call sees it, with the sends and receives that algorithms use.
//!
//! A module makes a [`CollComm`] from the call's tag, and may narrow it to one host, or to one rank
//! of each host.

use smallvec::SmallVec;
use trunkline_datatype::Buffer;
use trunkline_framework::{
    Mode, Peer, Placement, PmlComm, Request, Subcontext::Collective, may_have_faults,
};

use crate::Result;
use crate::model::Model;
use crate::state::tuning;

/// Each collective has this many consecutive tags, so that two segments can be under way at once.
pub(crate) const TAGS_PER_CALL: u64 = 2;

#[derive(Clone, Copy)]
pub(crate) struct CollComm<'a> {
    pml: &'a PmlComm,
    /// The other group of an intercommunicator, without which this group's part cannot end either.
    opposite: Option<&'a PmlComm>,
    /// The ranks that take part, if not all do.
    members: Option<Subset<'a>>,
    /// What chooses the algorithms. Without it the parameters do, as in every release.
    pub model: Option<&'a Model>,
    tag: i32,
    pub rank: usize,
    pub size: usize,
}

#[derive(Clone, Copy)]
enum Subset<'a> {
    /// The ranks from this position on.
    From(&'a Placement, u32),
    /// The rank in this place on each host; but the last rank here stands for the host before it.
    Lane(&'a Placement, u32, [u32; 2]),
}

impl Subset<'_> {
    fn get(self, index: usize) -> u32 {
        match self {
            Self::From(placement, start) => placement.order().get(start as usize + index),
            Self::Lane(_, _, [host, rank]) if host as usize == index => rank,
            Self::Lane(placement, lane, _) => {
                (placement.order()).get(placement.start(index) + lane as usize)
            }
        }
    }
}

impl<'a> CollComm<'a> {
    #[inline]
    pub fn new(pml: &'a PmlComm, tag: i32) -> Self {
        let (rank, size) = (pml.rank() as usize, pml.size() as usize);
        Self {
            pml,
            opposite: None,
            members: None,
            model: None,
            tag,
            rank,
            size,
        }
    }

    pub fn opposite(self, pml: &'a PmlComm) -> Self {
        Self {
            opposite: Some(pml),
            ..self
        }
    }

    pub fn modelled(self, model: &'a Model) -> Self {
        Self {
            model: Some(model),
            ..self
        }
    }

    fn among(self, members: Subset<'a>, rank: usize, size: usize) -> Self {
        Self {
            members: Some(members),
            rank,
            size,
            ..self
        }
    }

    /// The ranks of this host.
    pub fn on_host(self, placement: &'a Placement) -> Self {
        let (host, rank) = placement.own();
        let positions = placement.positions(host);
        self.among(
            Subset::From(placement, positions.start as u32),
            rank,
            positions.len(),
        )
    }

    /// All ranks, numbered by their positions.
    pub fn by_position(self, placement: &'a Placement) -> Self {
        let (host, rank) = placement.own();
        self.among(
            Subset::From(placement, 0),
            placement.start(host) + rank,
            self.size,
        )
    }

    /// The rank in the place `lane` of each host, of which this rank must be one. A `root`, which is
    /// a host and a rank, stands in for its host's.
    pub fn across(self, placement: &'a Placement, lane: usize, root: Option<[usize; 2]>) -> Self {
        let root = root.map_or([u32::MAX; 2], |root| root.map(|it| it as u32));
        let members = Subset::Lane(placement, lane as u32, root);
        self.among(members, placement.own().0, placement.hosts())
    }

    /// The same ranks under the collective's second tag.
    pub fn second(self) -> Self {
        Self {
            tag: self.tag + 1,
            ..self
        }
    }

    pub fn peer(&self, rank: usize) -> Peer {
        self.pml.peer(self.pml_rank(rank))
    }

    #[inline]
    fn pml_rank(&self, rank: usize) -> u32 {
        self.members
            .map_or(rank as u32, |members| members.get(rank))
    }

    /// The rank `distance` places up the ring; `distance` is at most the size.
    #[inline]
    pub fn after(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        rank.checked_sub(self.size).unwrap_or(rank)
    }

    /// The rank `distance` places down the ring.
    #[inline]
    pub fn before(&self, distance: usize) -> usize {
        self.after(self.size - distance)
    }

    #[inline]
    pub fn start_send(&self, to: usize, data: &Buffer) -> Request {
        // After a failed step the data may be wrong, and its receiver may not know of the failure yet.
        if may_have_faults()
            && let Err(fault) = self.check()
        {
            return Request::failed(fault);
        }
        let (to, mode) = (self.pml_rank(to), Mode::Standard);
        // SAFETY: the buffer is the collective's (the crate's contract) or its scratch memory, and
        // algorithms finish every request that they start.
        unsafe { self.pml.isend(Collective, to, self.tag, data, mode) }
    }

    #[inline]
    pub fn start_receive(&self, from: usize, data: &Buffer) -> Request {
        let from = self.pml_rank(from) as i32;
        // SAFETY: as in `start_send`.
        unsafe { self.pml.irecv(Collective, from, self.tag, data) }
    }

    /// Fails if a member has, or if the communicator is revoked.
    #[cold]
    #[inline(never)]
    pub fn check(&self) -> Result {
        let fault = self.pml.fault().or_else(|| self.opposite?.fault());
        fault.map_or(Ok(()), Err)
    }

    /// Waits for `request`. Once any member has failed it is cancelled, since its peer may have
    /// given up.
    #[inline]
    pub fn finish(&self, request: Request) -> impl Future<Output = Result> + use<'a> {
        self.pml.finish(request, self.opposite)
    }

    #[inline]
    pub fn send(&self, to: usize, data: &Buffer) -> impl Future<Output = Result> + use<'a> {
        self.finish(self.start_send(to, data))
    }

    #[inline]
    pub fn receive(&self, from: usize, data: &Buffer) -> impl Future<Output = Result> + use<'a> {
        self.finish(self.start_receive(from, data))
    }

    /// Sends and receives at once.
    #[inline]
    pub fn exchange(
        &self,
        to: usize,
        outgoing: &Buffer,
        from: usize,
        incoming: &Buffer,
    ) -> impl Future<Output = Result> + use<'a> {
        let sent = self.send(to, outgoing);
        let received = self.receive(from, incoming);
        async move { sent.await.and(received.await) }
    }

    /// Starts the send of a block, unless it is empty.
    pub fn start_send_block(&self, to: usize, block: &Buffer) -> Request {
        match block.is_empty() {
            true => Request::DONE,
            false => self.start_send(to, block),
        }
    }

    /// Starts the receive of a block, unless it is empty.
    pub fn start_receive_block(&self, from: usize, block: &Buffer) -> Request {
        match block.is_empty() {
            true => Request::DONE,
            false => self.start_receive(from, block),
        }
    }
}

/// The requests that an algorithm has in flight. The first few need no allocation.
pub(crate) struct RequestSet<'a> {
    comm: &'a CollComm<'a>,
    pending: SmallVec<[Request; 32]>,
    outcome: Result,
}

impl<'a> RequestSet<'a> {
    pub fn new(comm: &'a CollComm<'a>) -> Self {
        Self {
            comm,
            pending: SmallVec::new(),
            outcome: Ok(()),
        }
    }

    #[inline]
    pub fn add(&mut self, request: Request) {
        self.pending.push(request);
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Finishes the oldest request if no more may be under way.
    pub async fn make_room(&mut self) {
        if self.pending.len() >= tuning().max_requests {
            let outcome = self.comm.finish(self.pending.remove(0)).await;
            self.outcome = self.outcome.and(outcome);
        }
    }

    /// Finishes all requests after every so many rounds. Ranks that count rounds alike therefore
    /// never wait for a request that their peer is yet to start.
    pub async fn end_round(&mut self, round: usize) {
        if (round + 1).is_multiple_of(tuning().max_requests) {
            self.outcome = self.wait_all().await;
        }
    }

    /// Finishes all requests, and returns the first failure since the set was made.
    pub async fn wait_all(&mut self) -> Result {
        for request in &mut self.pending {
            let request = std::mem::replace(request, Request::DONE);
            self.outcome = self.outcome.and(self.comm.finish(request).await);
        }
        self.pending.clear();
        self.outcome
    }
}
