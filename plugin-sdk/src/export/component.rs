//! A plugin's entry point, and the functions through which the host calls a [`Component`].

use super::guard::guard;
use crate::abi::{self, Bytes, ComponentTable, HostTable, OfferTable, Status};
use crate::{Component, Error, Host, Offers, Process};

struct Opened<C> {
    component: C,
    host: Host,
}

/// The entry of a component that is linked into the host, and so shares its logger.
pub extern "C" fn linked_entry<C: Component>(_host: *const HostTable) -> *const ComponentTable {
    const {
        &ComponentTable {
            size: size_of::<ComponentTable>() as u32,
            version: abi::ABI_VERSION,
            name: Bytes::text(C::NAME),
            open: Some(open::<C>),
            query: Some(query::<C>),
            close: Some(close::<C>),
        }
    }
}

/// The entry of a component in a file of its own.
///
/// # Safety
/// `host` must be a host's table, which lives as long as the process.
pub unsafe fn dynamic_entry<C: Component>(host: *const HostTable) -> *const ComponentTable {
    // SAFETY: the caller vouches for the table.
    unsafe { Host::from_raw(host) }.take_over_log();
    // The host reports a panic in one line of its own, so the details go to the log.
    std::panic::set_hook(Box::new(|panic| log::error!("{panic}")));
    linked_entry::<C>(host)
}

unsafe extern "C" fn open<C: Component>(host: *const HostTable, state: *mut *mut ()) -> Status {
    // SAFETY: the host passes its own table.
    let host = unsafe { Host::from_raw(host) };
    guard(&host, || {
        let opened = Box::new(Opened {
            component: C::open(host)?,
            host,
        });
        // SAFETY: the host passes a writable slot.
        unsafe { *state = Box::into_raw(opened).cast() };
        Ok(abi::OK)
    })
}

unsafe extern "C" fn query<C: Component>(
    state: *mut (),
    process: *const Process,
    table: *const OfferTable,
) -> Status {
    // SAFETY: `state` comes from `open`, calls do not overlap, and the host lends both tables.
    let (opened, process, table) = unsafe { (&mut *state.cast::<Opened<C>>(), &*process, &*table) };
    let Opened { component, host } = opened;
    guard(host, || {
        let mut offers = Offers {
            table,
            host: *host,
            absence: None,
        };
        component.query(process, &mut offers)?;
        let Some(reason) = offers.absence else {
            return Ok(abi::OK);
        };
        host.set_error(&Error::declined(reason));
        Ok(abi::AGAIN)
    })
}

unsafe extern "C" fn close<C: Component>(state: *mut ()) {
    // SAFETY: `state` comes from `open`, and the host closes it once.
    let Opened { component, host } = *unsafe { Box::from_raw(state.cast::<Opened<C>>()) };
    guard(&host, || {
        drop(component);
        Ok(abi::OK)
    });
}
