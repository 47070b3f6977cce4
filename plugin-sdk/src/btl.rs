//! [`Btl`] is what a transport implements to carry frames, and the other types are its arguments
//! and results. [`abi::ModuleTable`] has the full rules.

use crate::abi::{
    self, Bytes, PackingTable, RdmaTable, RegionTable, TaggedLimitsTable, TaggedTable,
    WithdrawalTable,
};
use crate::{Endpoint, Figures, Header, Process, Result, Sink, Token};
use std::marker::PhantomData;
use std::os::fd::RawFd;
use std::time::Duration;

/// What a module says about itself.
#[derive(Clone, Debug, Default)]
pub struct ModuleInfo {
    /// The interface or port, such as `eth0`; empty if the component has only one module.
    pub name: String,
    /// Its figures; the user's parameters override them.
    pub figures: Figures,
    /// Whether a path may break while both processes live.
    pub can_fail: bool,
}

/// A peer to add.
pub struct Peer<'a> {
    /// Who it is.
    pub process: &'a Process,
    /// The addresses of its modules of this component; at least one.
    pub addresses: &'a [&'a [u8]],
}

/// A module's answer to [`Btl::add_peer`]: its endpoint for the peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    /// The module's handle for the peer.
    pub endpoint: Endpoint,
    /// The index of the peer's address whose keys RDMA transfers use.
    pub remote: usize,
    /// The figures for this peer, if they differ from the module's.
    pub figures: Option<Figures>,
}

impl Link {
    /// A link with the module's own figures.
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            ..Self::default()
        }
    }
}

/// What became of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Sent {
    /// It is done, and the host's memory is free.
    Done = abi::OK,
    /// Nothing was taken; the host tries again after [`Btl::progress`].
    Again = abi::AGAIN,
    /// It is accepted, and [`Sink::complete`] will end it. Only for RDMA transfers and operations.
    Pending = abi::PENDING,
}

/// Hints that come with a frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendFlags(pub u32);

impl SendFlags {
    /// Whether another send or [`Btl::flush`] is likely soon, so that the frame may be held briefly.
    #[inline]
    pub fn more(self) -> bool {
        self.0 & abi::SEND_MORE != 0
    }
}

/// How the host may sleep.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    /// Not at all: [`Btl::progress`] has work.
    Busy,
    /// Until the descriptor is readable or the time is over, where they are given.
    Sleep {
        /// Becomes readable when there is work.
        fd: Option<RawFd>,
        /// When `progress` must run anyway.
        timeout: Option<Duration>,
    },
}

/// A payload that the host lends until the loan is completed.
#[derive(Debug)]
pub struct Loan {
    pub(crate) payload: Bytes,
    pub(crate) token: Token,
}

// SAFETY: the host does not change the payload while it is lent, whichever thread reads it.
unsafe impl Send for Loan {}

impl Loan {
    /// The payload.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the host lends the payload until the loan is given back, which consumes `self`.
        unsafe { self.payload.as_slice() }
    }

    /// Ends a loan that [`Btl::send`] kept.
    pub fn complete(self, sink: &mut Sink<'_>, succeeded: bool) {
        sink.complete(self.token, succeeded);
    }
}

/// What became of a loan.
pub enum Lent {
    /// The module holds it until [`Loan::complete`].
    Kept,
    /// The module is done with it, with the outcomes of [`Btl::send_inline`].
    Returned(Loan, Result<Sent>),
}

/// The capabilities that a module of type `M` declares: `Extensions::none().with_packing()`.
pub struct Extensions<M> {
    pub(crate) packing: Option<PackingTable>,
    pub(crate) rdma: Option<RdmaTable>,
    pub(crate) pipeline: Option<abi::PipelineTable>,
    pub(crate) regions: Option<RegionTable>,
    pub(crate) tagged: Option<TaggedTable>,
    pub(crate) tagged_limits: Option<TaggedLimitsTable>,
    pub(crate) withdrawal: Option<WithdrawalTable>,
    pub(crate) one_sided: Option<abi::OneSidedTable>,
    module: PhantomData<M>,
}

impl<M> Extensions<M> {
    /// No capability.
    pub fn none() -> Self {
        Self {
            packing: None,
            rdma: None,
            pipeline: None,
            regions: None,
            tagged: None,
            tagged_limits: None,
            withdrawal: None,
            one_sided: None,
            module: PhantomData,
        }
    }
}

/// One usable instance of a transport.
///
/// Frames to one endpoint arrive whole, once and in order until the module reports a failure. No
/// method blocks, and the host never calls two at once.
pub trait Btl: Sized + Send + 'static {
    /// Whether [`send`](Self::send) is implemented.
    const LENDS: bool = false;

    /// Whether it may hold frames back under [`SendFlags::more`]. If not, the host neither looks
    /// for bursts nor calls [`flush`](Self::flush).
    const HOLDS_BACK: bool = true;

    /// The module's name and figures.
    fn info(&self) -> ModuleInfo;

    /// What it has chosen and why, in lines of the form `name: value`, for `trunkline-info` and
    /// `--explain`. See [`abi::DescriptionTable`].
    fn describe(&self) -> String {
        String::new()
    }

    /// What peers need to reach this module.
    fn address(&self) -> Vec<u8>;

    /// Makes an endpoint without connecting, or says why the peer is out of reach.
    fn add_peer(&mut self, peer: &Peer<'_>) -> Result<Link>;

    /// Copies a whole frame, or takes nothing and returns [`Sent::Again`], as it also does while
    /// it connects. An error counts as [`Sink::failed`].
    fn send_inline(
        &mut self,
        endpoint: Endpoint,
        header: Header,
        payload: &[u8],
        flags: SendFlags,
    ) -> Result<Sent>;

    /// Makes the upcalls that are due and returns how many things happened. `thorough` asks for
    /// the costly checks that most calls skip. An error means that the whole module is lost.
    fn progress(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32>;

    /// Fences an endpoint and forgets it.
    fn remove_peer(&mut self, _endpoint: Endpoint) {}

    /// Prepares for sleep. Other calls may come before [`disarm`](Self::disarm).
    fn arm(&mut self) -> Wait {
        Wait::Sleep {
            fd: None,
            timeout: Some(Duration::from_millis(1)),
        }
    }

    /// Follows every [`arm`](Self::arm) that allowed sleep.
    fn disarm(&mut self) {}

    /// Like [`send_inline`](Self::send_inline) and in order with it, but may keep the loan.
    fn send(&mut self, endpoint: Endpoint, header: Header, loan: Loan) -> Lent {
        let outcome = self.send_inline(endpoint, header, loan.bytes(), SendFlags::default());
        Lent::Returned(loan, outcome)
    }

    /// Sends the frames held back under [`SendFlags::more`].
    fn flush(&mut self) {}

    /// Drops the connections with a peer: nothing more is written to its places, and its pending
    /// operations complete as failed.
    fn fence(&mut self, _endpoint: Endpoint) {}

    /// Starts to accept peers from other hosts, in a process that began with
    /// [`abi::PROCESS_SINGLE_HOST`]. The host then asks for the address again.
    fn expose(&mut self) -> Result<()> {
        Ok(())
    }

    /// The optional capabilities of this module.
    fn extensions(&self) -> Extensions<Self> {
        Extensions::none()
    }
}
