//! The trait of an `mtl` module. [`TaggedTable`](crate::abi::TaggedTable) has the full rules.

use crate::abi::{Bytes, Found, Label, Receive};
use crate::{Btl, Endpoint, Result, Sent, Token};

/// A module whose fabric matches messages itself. Its file is `mca_mtl_<NAME>.so`.
pub trait Tagged: Btl {
    /// Starts a send, and returns [`Sent::Done`] or [`Sent::Pending`].
    ///
    /// # Safety
    /// The payload must stay readable until the send is complete.
    unsafe fn send_tagged(
        &mut self,
        endpoint: Endpoint,
        label: Label,
        payload: Bytes,
        synchronous: bool,
        token: Token,
    ) -> Result<Sent>;

    /// Posts a receive.
    ///
    /// # Safety
    /// Its buffer and its `found` must stay writable until it is complete.
    unsafe fn receive(&mut self, receive: &Receive) -> Result<()>;

    /// Describes, and perhaps claims, the message that a receive would get.
    fn probe(&mut self, label: Label, claim: bool) -> Result<Option<Found>>;

    /// Tries to withdraw a receive, which completes either way.
    fn cancel(&mut self, token: Token);
}
