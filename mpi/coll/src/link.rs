//! The messages of one collective among one set of ranks.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use trunkline_datatype::Buffer;
use trunkline_framework::{Mode, PmlComm, Request, Subcontext};

use crate::Result;
use crate::tuning::tuning;

/// Each collective has this many consecutive tags, so that two segments can be under way at once.
pub(crate) const TAGS_PER_CALL: u64 = 2;

#[derive(Clone, Copy)]
pub(crate) struct Link<'a> {
    pub team: &'a PmlComm,
    /// The other group of an intercommunicator, without which this team's part cannot end either.
    opposite: Option<&'a PmlComm>,
    /// The team's ranks that take part, if not all do.
    members: Option<&'a [u32]>,
    tag: i32,
    pub rank: usize,
    pub size: usize,
}

/// Some ranks of a team, and this process's place among them.
pub(crate) struct Members {
    pub ranks: Vec<u32>,
    pub place: usize,
}

impl<'a> Link<'a> {
    #[inline]
    pub fn new(team: &'a PmlComm, tag: i32) -> Self {
        let (rank, size) = (team.rank() as usize, team.size() as usize);
        Self {
            team,
            opposite: None,
            members: None,
            tag,
            rank,
            size,
        }
    }

    pub fn opposite(self, team: &'a PmlComm) -> Self {
        Self {
            opposite: Some(team),
            ..self
        }
    }

    pub fn among(self, members: &'a Members) -> Self {
        Self {
            members: Some(&members.ranks),
            rank: members.place,
            size: members.ranks.len(),
            ..self
        }
    }

    /// The same ranks under the collective's second tag.
    pub fn second(self) -> Self {
        Self {
            tag: self.tag + 1,
            ..self
        }
    }

    #[inline]
    pub fn team_rank(&self, rank: usize) -> u32 {
        self.members.map_or(rank as u32, |members| members[rank])
    }

    /// The rank `distance` places up the ring; `distance` is at most the size.
    #[inline]
    pub fn after(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank < self.size {
            rank
        } else {
            rank - self.size
        }
    }

    /// The rank `distance` places down the ring.
    #[inline]
    pub fn before(&self, distance: usize) -> usize {
        self.after(self.size - distance)
    }

    #[inline]
    pub fn start_send(&self, to: usize, data: &Buffer) -> Request {
        let to = self.team_rank(to);
        // SAFETY: the buffer is the collective's (the crate's contract) or its scratch memory, and
        // algorithms finish every request that they start.
        unsafe {
            self.team
                .isend(Subcontext::Collective, to, self.tag, data, Mode::Standard)
        }
    }

    #[inline]
    pub fn start_receive(&self, from: usize, data: &Buffer) -> Request {
        let from = self.team_rank(from) as i32;
        // SAFETY: as in `start_send`.
        unsafe {
            self.team
                .irecv(Subcontext::Collective, from, self.tag, data)
        }
    }

    /// Waits for `request`. Once any member has failed it is cancelled, since its peer may have
    /// given up.
    #[inline]
    pub fn finish(&self, mut request: Request) -> impl Future<Output = Result> + use<'a> {
        let (team, opposite) = (self.team, self.opposite);
        let mut failure = None;
        poll_fn(move |context| {
            loop {
                if let Poll::Ready(status) = Pin::new(&mut request).poll(context) {
                    return Poll::Ready(status.fault.or(failure).map_or(Ok(()), Err));
                }
                if failure.is_some() {
                    return Poll::Pending;
                }
                failure = team.fault().or_else(|| opposite?.fault());
                if failure.is_none() {
                    return Poll::Pending;
                }
                request.cancel();
            }
        })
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
}

/// A bounded number of requests in flight. The first few need no allocation.
pub(crate) struct Flight<'a> {
    link: Link<'a>,
    first: [Request; INLINE],
    rest: VecDeque<Request>,
    started: usize,
    outcome: Result,
}

const INLINE: usize = 32;

impl<'a> Flight<'a> {
    pub fn new(link: Link<'a>) -> Self {
        let first = [Request::DONE; INLINE];
        Self {
            link,
            first,
            rest: VecDeque::new(),
            started: 0,
            outcome: Ok(()),
        }
    }

    pub fn add(&mut self, request: Request) {
        match self.first.get_mut(self.started) {
            Some(slot) => *slot = request,
            None => self.rest.push_back(request),
        }
        self.started += 1;
    }

    /// Notes the outcome of local work, to report when the requests have ended.
    pub fn note(&mut self, outcome: Result) {
        self.outcome = self.outcome.and(outcome);
    }

    /// Finishes all requests after every so many rounds. Ranks that count rounds alike therefore
    /// never wait for a request that their peer is yet to start.
    pub async fn end_round(&mut self, round: usize) {
        if (round + 1).is_multiple_of(tuning().max_requests) {
            self.drain().await;
        }
    }

    pub async fn land(&mut self) -> Result {
        self.drain().await;
        self.outcome
    }

    async fn drain(&mut self) {
        for index in 0..std::mem::take(&mut self.started) {
            let request = match self.first.get_mut(index) {
                Some(slot) => std::mem::replace(slot, Request::DONE),
                None => self.rest.pop_front().unwrap_or(Request::DONE),
            };
            let outcome = self.link.finish(request).await;
            self.note(outcome);
        }
    }
}
