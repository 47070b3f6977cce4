//! Requests that the program completes itself.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::{Operation, Request};
use crate::raw::error::fail;
use crate::raw::{Result, Status};

/// The program's side of a generalised request.
pub trait Callbacks: Send + Sync + 'static {
    /// The status of the completed operation.
    fn query(&self) -> Result<Status>;
    /// Called once, when the request is both complete and finished or freed.
    fn free(&self) -> Result<()>;
    /// Called when the request is cancelled.
    fn cancel(&self, complete: bool) -> Result<()>;
}

const COMPLETE: u8 = 1;
const DETACHED: u8 = 2;

struct Shared<C: ?Sized> {
    flags: AtomicU8,
    callbacks: C,
}

/// Marks a generalised request as complete, from any thread.
#[derive(Clone)]
pub struct Completer(Arc<Shared<dyn Callbacks>>);

impl Completer {
    /// `MPI_Grequest_complete`.
    pub fn complete(&self) -> Result<()> {
        // Pairs with the load in `is_complete` and the update in `detach`.
        let before = self.0.flags.fetch_or(COMPLETE, AcqRel);
        if before & COMPLETE != 0 {
            fail!(Request, "the generalised request was completed before");
        }
        trunkline_framework::note_activity();
        if before & DETACHED != 0 {
            self.0.callbacks.free()?;
        }
        Ok(())
    }
}

impl Operation for Completer {
    fn is_complete(&self) -> bool {
        // Pairs with the update in `complete`.
        self.0.flags.load(Acquire) & COMPLETE != 0
    }

    fn status(&self) -> Result<Status> {
        self.0.callbacks.query()
    }

    fn finish(&mut self) -> Result<Status> {
        let status = self.status();
        self.0.callbacks.free().and(status)
    }

    fn cancel(&mut self) -> Result<()> {
        self.0.callbacks.cancel(self.is_complete())
    }

    fn detach(self: Box<Self>) -> Result<()> {
        // Pairs with the update in `complete`: whichever comes second frees.
        let before = self.0.flags.fetch_or(DETACHED, AcqRel);
        if before & COMPLETE != 0 {
            self.0.callbacks.free()?;
        }
        Ok(())
    }
}

impl Request {
    /// A generalised request, and the means to complete it.
    pub fn generalized(callbacks: impl Callbacks) -> (Self, Completer) {
        let completer = Completer(Arc::new(Shared {
            flags: AtomicU8::new(0),
            callbacks,
        }));
        (Self::new(completer.clone()), completer)
    }
}
