//! The requests of `MPI_Rput` and its kin.

use std::sync::Arc;

use trunkline_framework::{self as framework, flush};

use super::Window;
use super::op_queue::{OpQueue, Sequence};
use super::origin::Origin;
use crate::raw::{Comm, Operation, Request, Result, Status};

/// It needs no task, since whoever asks about it looks at the queue.
struct Completion {
    /// The window's, whose handler gets the errors.
    comm: Arc<Comm>,
    origin: Arc<Origin>,
    rank: usize,
    sequence: Sequence,
}

impl Completion {
    fn outcome(&self, for_good: bool) -> Result<Status> {
        let outcome = |queue: &mut OpQueue| queue.outcome_of_last(self.sequence, for_good);
        match self.origin.with_queue(self.rank, outcome) {
            Ok(()) => Ok(Status::EMPTY),
            Err(error) => Err(error.on(self.comm.id())),
        }
    }
}

impl Operation for Completion {
    fn is_complete(&self) -> bool {
        let has_reached = |queue: &mut OpQueue| queue.has_reached(self.sequence);
        self.origin.with_queue(self.rank, has_reached)
    }

    fn status(&self) -> Result<Status> {
        self.outcome(false)
    }

    fn finish(&mut self) -> Result<Status> {
        self.outcome(true)
    }
}

impl Window {
    /// A request that ends when the accesses to `rank` so far are complete here, as `MPI_Rput` and
    /// its kin return.
    pub fn completion(self: &Arc<Self>, rank: i32) -> Request {
        let member = usize::try_from(rank).ok();
        let member = member.filter(|&rank| rank < self.size);
        let Some((rank, origin)) = member.and_then(|rank| Some((rank, self.origin_to(rank)?)))
        else {
            return match member.and_then(|rank| self.fault(Some(rank))) {
                Some(fault) => Request::plain(framework::Request::failed(fault), self.comm.id()),
                None => Request::DONE,
            };
        };
        let completion = Completion {
            comm: self.comm.clone(),
            origin: origin.clone(),
            rank,
            sequence: origin.with_queue(rank, OpQueue::sequence),
        };
        if !completion.is_complete() {
            flush();
            // Whoever waits for the request has no timer for that.
            origin.remind_of_lock(rank, completion.sequence);
        }
        Request::new(completion)
    }
}
