//! Makes the table through which the host calls a [`Btl`].

use super::guard::guard;
use crate::abi::{
    self, Bytes, DescriptionTable, ModuleTable, PeerTable, SinkTable, Status, WaitInfo,
};
use crate::{
    Btl, Endpoint, Extensions, Header, Host, Lent, Loan, ModuleInfo, Peer, Result, SendFlags, Sink,
    Token, Wait,
};
use std::ptr;

struct Instance<M> {
    module: M,
    host: Host,
    address: Vec<u8>,
    description: (DescriptionTable, Vec<u8>),
    extensions: Extensions<M>,
}

/// Moves `module` to the heap and describes it. The table borrows its name from `info`.
pub(crate) fn module_table<M: Btl>(module: M, info: &ModuleInfo, host: Host) -> ModuleTable {
    let extensions = module.extensions();
    let description = DescriptionTable {
        size: size_of::<DescriptionTable>() as u32,
        describe: describe::<M>,
    };
    let instance = Box::new(Instance {
        module,
        host,
        address: Vec::new(),
        description: (description, Vec::new()),
        extensions,
    });
    ModuleTable {
        size: size_of::<ModuleTable>() as u32,
        flags: if info.can_fail {
            abi::MODULE_CAN_FAIL
        } else {
            0
        },
        state: Box::into_raw(instance).cast(),
        name: Bytes::text(&info.name),
        figures: info.figures,
        address: Some(address::<M>),
        add_peer: Some(add_peer::<M>),
        send_inline: Some(send_inline::<M>),
        progress: Some(progress::<M>),
        close: Some(close::<M>),
        remove_peer: Some(remove_peer::<M>),
        arm: Some(arm::<M>),
        disarm: Some(disarm::<M>),
        send: M::LENDS.then_some(send::<M>),
        flush: M::HOLDS_BACK.then_some(flush::<M>),
        fence: Some(fence::<M>),
        expose: Some(expose::<M>),
        extension: Some(extension::<M>),
    }
}

/// Runs `body` on the module behind `state`.
///
/// # Safety
/// `state` must come from `module_table::<M>`, with no other call under way. The ABI demands this
/// of the host for every function below.
#[inline(always)]
pub(super) unsafe fn call<M: Btl>(
    state: *mut (),
    body: impl FnOnce(&mut M) -> Result<Status>,
) -> Status {
    // SAFETY: the caller vouches for the type and for exclusive access.
    let Instance { module, host, .. } = unsafe { &mut *state.cast::<Instance<M>>() };
    guard(host, || body(module))
}

/// Like [`call`], for functions without a result.
///
/// # Safety
/// As for [`call`].
pub(super) unsafe fn tell<M: Btl>(state: *mut (), body: impl FnOnce(&mut M)) {
    // SAFETY: the caller's promise is the same.
    unsafe {
        call(state, |module| {
            body(module);
            Ok(abi::OK)
        })
    };
}

unsafe extern "C" fn address<M: Btl>(state: *mut ()) -> Bytes {
    let mut address = Vec::new();
    // SAFETY: the host passes the module's state, for one call at a time.
    unsafe {
        tell(state, |module: &mut M| address = module.address());
        let kept = &mut (*state.cast::<Instance<M>>()).address;
        *kept = address;
        Bytes::new(kept)
    }
}

unsafe extern "C" fn describe<M: Btl>(state: *mut ()) -> Bytes {
    let mut text = String::new();
    // SAFETY: the host passes the module's state, for one call at a time.
    unsafe {
        tell(state, |module: &mut M| text = module.describe());
        let (_, kept) = &mut (*state.cast::<Instance<M>>()).description;
        *kept = text.into_bytes();
        Bytes::new(kept)
    }
}

/// Defines `extern "C"` functions for a table, generic over the modules that have a trait. The
/// first parameter is the module. A body that gives a status returns it in a `Result`.
///
/// The bodies are unsafe code. They rely on what the ABI says of each entry's arguments.
macro_rules! entries {
    ($bound:ident: $(
        fn $name:ident($module:ident $(, $argument:ident: $type:ty)*) $(-> $status:ty)? $body:block
    )*) => {$(
        unsafe extern "C" fn $name<M: $bound>(state: *mut () $(, $argument: $type)*) $(-> $status)? {
            // SAFETY: the host passes the module's state, and arguments that are as the ABI says.
            unsafe { (entries!(@run $($status)?))(state, |$module: &mut M| $body) }
        }
    )*};
    (@run $status:ty) => { call };
    (@run) => { tell };
}
pub(super) use entries;

entries! { Btl:
    // The host lends the table with its addresses.
    fn add_peer(module, table: *mut PeerTable) -> Status {
        let table = &mut *table;
        let addresses = std::slice::from_raw_parts(table.addresses, table.address_count);
        let addresses: Vec<_> = addresses.iter().map(|address| address.as_slice()).collect();
        let link = module.add_peer(&Peer { process: &table.process, addresses: &addresses })?;
        table.endpoint = link.endpoint;
        table.remote = link.remote;
        table.figures = link.figures.unwrap_or(table.figures);
        Ok(abi::OK)
    }

    // The host lends the payload for the call.
    fn send_inline(module, endpoint: Endpoint, header: Header, payload: Bytes, flags: u32) -> Status {
        Ok(module.send_inline(endpoint, header, payload.as_slice(), SendFlags(flags))? as Status)
    }

    // The host lends the payload until the token completes.
    fn send(module, endpoint: Endpoint, header: Header, payload: Bytes, token: Token) -> Status {
        match module.send(endpoint, header, Loan { payload, token }) {
            Lent::Kept => Ok(abi::PENDING),
            Lent::Returned(_, outcome) => Ok(outcome? as Status),
        }
    }

    // The host lends the sink for the call.
    fn progress(module, sink: *const SinkTable, flags: u32) -> i32 {
        let thorough = flags & abi::PROGRESS_THOROUGH != 0;
        let events = module.progress(&mut Sink::from_raw(&*sink), thorough)?;
        Ok(events.min(i32::MAX as u32) as i32)
    }

    // The host passes a writable slot.
    fn arm(module, wait: *mut WaitInfo) -> Status {
        let Wait::Sleep { fd, timeout } = module.arm() else {
            return Ok(abi::AGAIN);
        };
        let milliseconds = timeout.map(|time| time.as_micros().div_ceil(1000));
        let timeout_ms = milliseconds.map_or(-1, |time| time.min(i32::MAX as u128) as i32);
        *wait = WaitInfo { fd: fd.unwrap_or(-1), timeout_ms };
        Ok(abi::OK)
    }

    fn disarm(module) { module.disarm() }
    fn flush(module) { module.flush() }
    fn fence(module, endpoint: Endpoint) { module.fence(endpoint) }
    fn remove_peer(module, endpoint: Endpoint) { module.remove_peer(endpoint) }
    fn expose(module) -> Status { module.expose().map(|()| abi::OK) }
}

unsafe extern "C" fn extension<M: Btl>(state: *mut (), id: u32) -> *const () {
    fn or_null<T>(table: &Option<T>) -> *const () {
        table
            .as_ref()
            .map_or(ptr::null(), |table| ptr::from_ref(table).cast())
    }
    // SAFETY: the host passes the module's state.
    let Instance {
        extensions,
        description,
        ..
    } = unsafe { &*state.cast::<Instance<M>>() };
    match id {
        abi::EXTENSION_PACKING => or_null(&extensions.packing),
        abi::EXTENSION_RDMA => or_null(&extensions.rdma),
        abi::EXTENSION_PIPELINE => or_null(&extensions.pipeline),
        abi::EXTENSION_REGIONS => or_null(&extensions.regions),
        abi::EXTENSION_WITHDRAWAL => or_null(&extensions.withdrawal),
        abi::EXTENSION_ONE_SIDED => or_null(&extensions.one_sided),
        abi::EXTENSION_TAGGED => or_null(&extensions.tagged),
        abi::EXTENSION_TAGGED_LIMITS => or_null(&extensions.tagged_limits),
        abi::EXTENSION_DESCRIPTION => ptr::from_ref(&description.0).cast(),
        _ => ptr::null(),
    }
}

unsafe extern "C" fn close<M: Btl>(state: *mut ()) {
    // SAFETY: the host passes the module's state, and closes it once.
    let instance = unsafe { Box::from_raw(state.cast::<Instance<M>>()) };
    let host = instance.host;
    guard(&host, || {
        drop(instance);
        Ok(abi::OK)
    });
}
