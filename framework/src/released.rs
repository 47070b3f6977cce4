//! The names that earlier releases gave to public items, kept for the programs that use them.

#![doc(hidden)]

pub use crate::{
    PmlComm as Team, RegisteredMemory as Exposure, Subcontext as Lane, about_to_sleep as drowsy,
};

/// Now [`crate::dpm`].
pub mod joining {
    pub use crate::dpm::{Connection as Line, ProcRefs as Hold, business_card as passport, *};
}

/// Now [`crate::watchdog`].
pub mod oversight {
    pub use crate::watchdog::{CommRecord as Label, WaitReason as Subject, *};
    pub use crate::{WaitTimer as Stopwatch, is_counting};
}

impl crate::Request {
    /// Now [`wait_reason`](Self::wait_reason).
    #[doc(hidden)]
    pub fn subject(&self) -> crate::watchdog::WaitReason {
        self.wait_reason()
    }
}

impl crate::ProcRefs {
    /// Now [`connect`](Self::connect).
    #[doc(hidden)]
    pub fn greet(&self) {
        self.connect();
    }
}

impl crate::Peer {
    /// Now [`is_in_other_job`](Self::is_in_other_job).
    #[doc(hidden)]
    pub fn is_guest(self) -> bool {
        self.is_in_other_job()
    }
}
