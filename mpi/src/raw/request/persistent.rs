//! Requests that can be started again and again.

use trunkline_framework::watchdog::WaitReason;

use super::{Operation, Request};
use crate::raw::{Result, Status};

struct Persistent<F> {
    /// Null while inactive.
    current: Request,
    begin: F,
}

impl<F: FnMut() -> Result<Request> + Send + 'static> Operation for Persistent<F> {
    fn is_complete(&self) -> bool {
        self.current.is_complete()
    }

    fn status(&self) -> Result<Status> {
        self.current.outcome()
    }

    fn finish(&mut self) -> Result<Status> {
        self.current.wait()
    }

    fn subject(&self) -> WaitReason {
        self.current.subject()
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn is_active(&self) -> bool {
        !self.current.is_null()
    }

    fn start(&mut self) -> Result<()> {
        self.current = (self.begin)()?;
        Ok(())
    }

    fn cancel(&mut self) -> Result<()> {
        if self.is_active() {
            self.current.cancel()?;
        }
        Ok(())
    }

    fn detach(self: Box<Self>) -> Result<()> {
        if self.is_active() {
            self.current.free()?;
        }
        Ok(())
    }
}

impl Request {
    /// An inactive persistent request, each start of which runs the request that `begin` returns.
    pub fn persistent(begin: impl FnMut() -> Result<Self> + Send + 'static) -> Self {
        Self::new(Persistent {
            current: Self::NULL,
            begin,
        })
    }
}
