//! Where modules hand frames and events to the PML. Nothing here calls a module.
//!
//! [`poll_module`] lends the [`Pml`] to a module as the context of these functions, and nobody else
//! uses it meanwhile. A frame goes first to its sender's endpoint in the BML, and then to ob1.

use super::base::RequestId;
use super::dispatch::{Component, Pml};
use crate::bml::{Endpoint, Event};
use crate::frame::{self, Kind};
use crate::loader::Module;
use std::ptr;
use trunkline_plugin_sdk::abi::{self, Bytes, ErrorInfo, SinkTable};
use trunkline_plugin_sdk::{Error, Header, PeerId, Token};

/// The upcalls for a PML, without a context.
pub(crate) fn sink_of(pml: &Pml) -> SinkTable {
    let checked = pml.base.bml.settings().checked;
    SinkTable {
        size: size_of::<SinkTable>() as u32,
        context: ptr::null_mut(),
        deliver: if checked { deliver_checked } else { deliver },
        place,
        placed,
        complete,
        failed,
    }
}

/// Lets a module make its upcalls. Returns whether anything happened.
#[inline(always)]
pub(crate) fn poll_module(
    pml: &mut Pml,
    module: &'static Module,
    sink: &mut SinkTable,
    flags: u32,
) -> bool {
    pml.polled = module.index;
    sink.context = ptr::from_mut(pml).cast();
    // SAFETY: the context is `pml`, which is not touched until the module returns.
    let events = unsafe { module.progress(sink, flags) };
    if events == 0 {
        return false;
    }
    module.active.set(true);
    if events < 0 {
        note_loss(pml, module);
    }
    true
}

#[cold]
fn note_loss(pml: &mut Pml, module: &'static Module) {
    (pml.base.bml).report(Event::ModuleLost(module, module.take_error()));
}

/// # Safety
/// `context` must be the one that the running `progress` call was given.
#[inline(always)]
unsafe fn lent<'a>(context: *mut ()) -> &'a mut Pml {
    // SAFETY: see the module's note.
    unsafe { &mut *context.cast() }
}

/// The endpoint of a sender, with the module that is polled. Strangers and failed peers have none.
fn sender(pml: &mut Pml, id: PeerId) -> Option<(Endpoint<'_>, u8)> {
    let endpoint = pml.base.bml.endpoint(pml.base.procs.number_of(id)?);
    (!endpoint.pipe.has_failed()).then_some((endpoint, pml.polled))
}

#[inline(always)]
fn flow(is_enough: bool) -> u32 {
    if is_enough {
        abi::FLOW_ENOUGH
    } else {
        abi::FLOW_CONTINUE
    }
}

#[inline(never)]
fn take_any_frame(pml: &mut Pml, from: PeerId, header: Header, payload: &[u8]) -> u32 {
    let (Component::Ob1(ob1), base) = (&mut pml.component, &mut pml.base) else {
        return abi::FLOW_CONTINUE;
    };
    let Some(peer) = base.procs.number_of(from) else {
        return abi::FLOW_CONTINUE;
    };
    let mut endpoint = base.bml.endpoint(peer);
    if !endpoint.accept(header, payload) {
        return abi::FLOW_CONTINUE;
    }
    if Kind::of(header) == Kind::Disconnect {
        pml.disconnects.push((peer, header.high));
    }
    flow(ob1.take_frame(&mut endpoint, &mut base.requests, header, payload))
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
        && let Some((ob1, base)) = pml.ob1()
        && let Some(is_enough) = ob1.take_inline(base, base.procs.rank_of(from), header, payload)
    {
        return flow(is_enough);
    }
    take_any_frame(pml, from, header, payload)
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
        return take_any_frame(pml, from, header, payload);
    }
    if let Some((mut endpoint, module)) = sender(pml, from) {
        endpoint.pipe.note_damage(module);
    }
    abi::FLOW_ENOUGH
}

unsafe extern "C" fn place(context: *mut (), from: PeerId, header: Header, len: usize) -> *mut u8 {
    // SAFETY: the module passes our context.
    let sender = sender(unsafe { lent(context) }, from);
    let place = sender.and_then(|(mut endpoint, module)| endpoint.place(module, header, len));
    place.unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn placed(context: *mut (), from: PeerId, header: Header, len: usize) {
    // SAFETY: the module passes our context.
    if let Some((mut endpoint, module)) = sender(unsafe { lent(context) }, from) {
        endpoint.placed(module, header, len);
    }
}

unsafe extern "C" fn complete(context: *mut (), token: Token, status: abi::Status) {
    // SAFETY: the module passes our context.
    let (pml, succeeded) = (unsafe { lent(context) }, status == abi::OK);
    match &mut pml.component {
        Component::Cm(cm) => cm.complete(&mut pml.base, token as RequestId, succeeded),
        _ => pml.base.bml.complete(pml.polled, token, succeeded),
    }
}

unsafe extern "C" fn failed(context: *mut (), peer: PeerId, error: *const ErrorInfo) {
    // SAFETY: the module passes our context and lends the error.
    let (pml, cause) = unsafe { (lent(context), Error::from_info(&*error)) };
    if let Some((mut endpoint, module)) = sender(pml, peer) {
        endpoint.note_broken_link(module, cause);
    }
}
