//! Where modules hand frames and events to the protocol. Nothing here calls a module.
//!
//! Each function gets the [`Ob1`] that [`Ob1::poll_module`] lent, which nobody else uses meanwhile.

use super::chores::Chore;
use super::frame::{self, Kind, SEQUENCED, halves};
use super::partner::Partner;
use super::{Core, Ob1};
use crate::loader::Module;
use std::ptr;
use trunkline_plugin_sdk::abi::{self, Bytes, ErrorInfo, SinkTable};
use trunkline_plugin_sdk::{Error, Header, PeerId, Token};

/// The upcalls, without a context.
pub(crate) const SINK: SinkTable = SinkTable {
    size: size_of::<SinkTable>() as u32,
    context: ptr::null_mut(),
    deliver,
    place,
    placed,
    complete,
    failed,
};

impl Ob1 {
    /// The upcalls for this protocol's policy.
    pub fn sink(&self) -> SinkTable {
        if self.cm.is_some() {
            return Self::cm_sink();
        }
        SinkTable {
            deliver: if self.core.wire.checked {
                deliver_checked
            } else {
                deliver
            },
            ..SINK
        }
    }

    /// Lets a module make its upcalls. Returns whether anything happened.
    #[inline(always)]
    pub fn poll_module(
        &mut self,
        module: &'static Module,
        sink: &mut SinkTable,
        flags: u32,
    ) -> bool {
        self.core.polled = module.index;
        sink.context = ptr::from_mut(self).cast();
        // SAFETY: the context is `self`, which is not touched until the module returns.
        let events = unsafe { module.progress(sink, flags) };
        if events == 0 {
            return false;
        }
        module.active.set(true);
        self.note_event();
        if events < 0 {
            self.core
                .add_chore(Chore::ModuleLost(module, module.take_error()));
        }
        true
    }

    /// Runs `body` for a sender. Frames from strangers and from failed peers are dropped.
    fn from<R>(
        &mut self,
        id: PeerId,
        body: impl FnOnce(&mut Core, &mut Partner) -> R,
    ) -> Option<R> {
        let partner = self.partners.get(self.partners.index_of(id)?);
        (!partner.failed).then(|| body(&mut self.core, partner))
    }

    #[inline(never)]
    fn take_any_frame(&mut self, from: PeerId, header: Header, payload: &[u8]) -> u32 {
        let enough = self.from(from, |core, partner| {
            core.take_frame(partner, header, payload)
        });
        if enough == Some(true) {
            abi::FLOW_ENOUGH
        } else {
            abi::FLOW_CONTINUE
        }
    }
}

impl Core {
    /// Returns whether the module should return soon, so that a waiter or an answer gets its turn.
    fn take_frame(&mut self, partner: &mut Partner, header: Header, payload: &[u8]) -> bool {
        let Some(kind) = Kind::of(header) else {
            return false;
        };
        if header.low & SEQUENCED != 0 {
            if frame::sequence(header) != partner.inbound.expected {
                return false;
            }
            partner.inbound.expected = partner.inbound.expected.wrapping_add(1);
            partner.inbound.fruitless_reports = 0;
        }
        if !matches!(kind, Kind::Chunk | Kind::Ack) {
            self.charge(partner, payload.len());
        }
        match kind {
            Kind::Eager => return self.take_eager(partner.index, header, payload),
            Kind::Start => self.take_start(partner, header, payload),
            Kind::More => self.take_more(partner, payload),
            Kind::Clear => self.clear(partner, header, payload),
            Kind::Done => self.send_answered(partner, header.high as u32, false),
            Kind::Cancel => self.take_cancel(partner, header.high as u32),
            Kind::Cancelled => self.send_answered(partner, header.high as u32, true),
            Kind::Credit => self.take_credit(partner, header),
            Kind::Receipt => self.take_receipt(partner, header, payload),
            Kind::Resend => self.take_resend(partner, header.high as u32),
            Kind::Chunk => self.take_chunk(partner, header, payload),
            Kind::Courtesy => self.take_courtesy(partner, header),
            Kind::Want => self.take_want(partner, header),
            Kind::Found => Self::take_found(partner, header),
            Kind::Passed => Self::take_passed(partner, header),
            Kind::Ack => self.take_ack(partner, header),
        }
        !self.agenda.chores.is_empty() || !partner.control.is_empty()
    }

    fn take_credit(&mut self, partner: &mut Partner, header: Header) {
        let (granted, expected) = halves(header.high);
        partner.add_credit(granted);
        partner.sought = None;
        partner
            .channel
            .iter_mut()
            .for_each(|channel| channel.acknowledge(expected));
        if !partner.backlog.is_empty() {
            self.list_sending(partner);
        }
    }

    fn take_ack(&mut self, partner: &mut Partner, header: Header) {
        let reports_damage = partner.inbound.take_reports(header);
        if let Some(channel) = &mut partner.channel {
            channel.acknowledge(frame::sequence(header));
            if reports_damage {
                channel.rewind();
            }
        }
        if reports_damage || partner.inbound.ack_due {
            partner.timed = true;
            self.list_sending(partner);
        }
    }

    fn take_damage(&mut self, partner: &mut Partner) {
        partner.inbound.note_damage();
        partner.timed = true;
        self.list_sending(partner);
        self.add_chore(Chore::Damage(partner.index, self.polled));
    }
}

/// # Safety
/// `context` must be the one that the running `progress` call was given.
#[inline(always)]
unsafe fn lent<'a>(context: *mut ()) -> &'a mut Ob1 {
    // SAFETY: see the module's note.
    unsafe { &mut *context.cast() }
}

unsafe extern "C" fn deliver(
    context: *mut (),
    from: PeerId,
    header: Header,
    payload: Bytes,
) -> u32 {
    // SAFETY: the module passes our context and lends the payload.
    let (pml, payload) = unsafe { (lent(context), payload.as_slice()) };
    // The kind `Eager` without flags.
    if header.low as u8 == 0
        && let Some(partner) = pml.partners.existing(pml.partners.quick_index(from))
    {
        pml.core.charge(partner, payload.len());
        let enough = pml.core.take_eager(partner.index, header, payload);
        return if enough {
            abi::FLOW_ENOUGH
        } else {
            abi::FLOW_CONTINUE
        };
    }
    pml.take_any_frame(from, header, payload)
}

unsafe extern "C" fn deliver_checked(
    context: *mut (),
    from: PeerId,
    header: Header,
    payload: Bytes,
) -> u32 {
    // SAFETY: the module passes our context and lends the payload.
    let (pml, payload) = unsafe { (lent(context), payload.as_slice()) };
    if let Some(payload) = frame::verified(header, payload) {
        return pml.take_any_frame(from, header, payload);
    }
    pml.from(from, Core::take_damage);
    abi::FLOW_ENOUGH
}

unsafe extern "C" fn place(context: *mut (), from: PeerId, header: Header, len: usize) -> *mut u8 {
    // SAFETY: the module passes our context.
    let place =
        unsafe { lent(context) }.from(from, |core, partner| core.place_chunk(partner, header, len));
    place.flatten().unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn placed(context: *mut (), from: PeerId, header: Header, len: usize) {
    // SAFETY: the module passes our context.
    unsafe { lent(context) }.from(from, |core, partner| {
        let placement = (core.polled, frame::slot(header));
        if let Some(index) = partner
            .placements
            .iter()
            .position(|&open| open == placement)
        {
            partner.placements.swap_remove(index);
        }
        core.chunk_arrived(partner, header, len);
    });
}

unsafe extern "C" fn complete(context: *mut (), token: Token, status: abi::Status) {
    // SAFETY: the module passes our context.
    let core = &mut unsafe { lent(context) }.core;
    if let Some(place) = core
        .pending
        .iter()
        .position(|&pending| pending == (core.polled, token))
    {
        core.pending.remove(place);
        core.add_chore(Chore::Complete(token, status == abi::OK));
    }
}

unsafe extern "C" fn failed(context: *mut (), peer: PeerId, error: *const ErrorInfo) {
    // SAFETY: the module passes our context and lends the error.
    let (pml, cause) = unsafe { (lent(context), Error::from_info(&*error)) };
    pml.from(peer, |core, partner| {
        partner
            .placements
            .retain(|&(module, _)| module != core.polled);
        core.add_chore(Chore::LinkBroke(partner.index, core.polled, cause));
    });
}
