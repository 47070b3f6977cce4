//! Updates of one word by the adapter's atomics, in a segment with the hint `acc_single_intrinsic`.
//!
//! Every such update enters through the same adapter of the target. The target sends its own, and
//! those that come as messages, through a loopback link.

use std::future::poll_fn;
use std::ptr;
use std::task::{Context, Poll};

use trunkline_datatype::{Buffer, Builtin, Datatype};
use trunkline_framework::{Access, OneSidedLink, polled_always};

use super::super::update::Update;

type Word = [u8; 8];

/// Whether the `target` elements of a `datatype` are such a word. Origins and targets must agree.
pub(in super::super) fn is_word(target: &Buffer, datatype: &Datatype) -> bool {
    let is_aligned = |start: *mut u8| start.addr().is_multiple_of(size_of::<Word>());
    let is_whole = datatype
        .uniform()
        .is_some_and(|it| it.size() == size_of::<Word>());
    is_whole && target.len() == size_of::<Word>() && target.as_contiguous().is_some_and(is_aligned)
}

/// Why an update has given no result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in super::super) enum Lost {
    /// It has changed nothing.
    Unchanged,
    /// It may have taken effect, so it cannot be repeated.
    Unknown,
}

impl Lost {
    pub fn describe(link: OneSidedLink, target: usize) -> String {
        format!(
            "{} failed during an atomic update of rank {target}'s window, which cannot be repeated; \
             without the hint acc_single_intrinsic, windows survive the loss of a rail",
            link.label()
        )
    }
}

/// Applies `update`, whose operation is `op` on a `datatype`, to the word at `address`. Returns
/// what that held before.
pub(in super::super) async fn update_word(
    (link, key): (OneSidedLink, u64),
    address: usize,
    update: &Update<'_>,
    (op, datatype): (Builtin, &Datatype),
) -> Result<Word, Lost> {
    let number = |bytes: &[u8]| u64::from_ne_bytes(bytes.try_into().unwrap_or_default());
    let perform = |access| perform(link, access, address as u64, key);
    let adds = op == Builtin::Sum && datatype.uniform().is_some_and(|it| it.is_integral());
    match *update {
        Update::CompareAndSwap { new, expected } => {
            let (new, expected) = (number(new), number(expected));
            perform(Access::CompareSwap { expected, new }).await
        }
        Update::Accumulate(_, []) => (perform(Access::FetchAdd(0)).await).or(Err(Lost::Unchanged)),
        Update::Accumulate(_, operand) if adds => perform(Access::FetchAdd(number(operand))).await,
        Update::Accumulate(..) => {
            // A wrong guess costs what a read would.
            let mut guess = Word::default();
            loop {
                let mut new = guess;
                // SAFETY: the operand is no longer than the word.
                unsafe { update.apply(&Buffer::of_mut(&mut new)) };
                let (new, expected) = (number(&new), number(&guess));
                match perform(Access::CompareSwap { expected, new }).await? {
                    found if found == guess => return Ok(found),
                    found => guess = found,
                }
            }
        }
    }
}

async fn perform(link: OneSidedLink, access: Access, address: u64, key: u64) -> Result<Word, Lost> {
    let (mut previous, mut batch) = (Word::default(), link.batch());
    let local = ptr::from_mut(&mut previous[..]);
    // SAFETY: the request below ends, or is dropped and so waited for, before the word.
    let offer = |_: &mut Context| match unsafe { batch.offer(access, local, address, key) } {
        true => Poll::Ready(()),
        false => Poll::Pending,
    };
    polled_always(poll_fn(offer)).await;
    let has_started = batch.has_started();
    match (batch.close().await.cancelled, has_started) {
        (false, _) => Ok(previous),
        (true, true) => Err(Lost::Unknown),
        (true, false) => Err(Lost::Unchanged),
    }
}
