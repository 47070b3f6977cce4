//! Registration and RDMA transfers.
//!
//! Nothing is cached: a registration ends with its transfer, so it cannot outlive its pages.

use super::Module;
use crate::connection::Remainder;
use crate::verbs::sys::*;
use crate::verbs::{Pinned, explain_lock_limit};
use std::sync::Once;
use trunkline_plugin_sdk::{Endpoint, Error, Rdma, Registration, Result, Scope, Sent, Transfer};

impl Rdma for Module {
    unsafe fn register(
        &mut self,
        base: *mut u8,
        len: usize,
        writable: bool,
    ) -> Result<Registration> {
        let write = if writable {
            IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE
        } else {
            0
        };
        // SAFETY: the caller keeps the memory mapped until it is deregistered.
        let pinned =
            unsafe { Pinned::new(&self.port.device, base, len, IBV_ACCESS_REMOTE_READ | write) };
        let pinned = pinned.map_err(|cause| {
            static NOTICE: Once = Once::new();
            if let Some(explanation) = explain_lock_limit(&cause, len) {
                let text =
                    format!("large messages are copied instead of using RDMA: {explanation}");
                NOTICE.call_once(|| self.host.notice(&text));
            }
            Error::os(
                Scope::Operation,
                format!("cannot register {len} bytes"),
                cause,
            )
        })?;
        let key = pinned.remote_key().into();
        Ok(Registration {
            handle: self.registrations.insert(pinned) as u64,
            key,
        })
    }

    fn deregister(&mut self, handle: u64) {
        self.registrations.try_remove(handle as usize);
    }

    unsafe fn get(&mut self, endpoint: Endpoint, transfer: &Transfer) -> Result<Sent> {
        self.transfer(endpoint as usize, IBV_WR_RDMA_READ, transfer)
    }

    unsafe fn put(&mut self, endpoint: Endpoint, transfer: &Transfer) -> Result<Sent> {
        self.transfer(endpoint as usize, IBV_WR_RDMA_WRITE, transfer)
    }
}

impl Module {
    fn transfer(&mut self, index: usize, opcode: u32, transfer: &Transfer) -> Result<Sent> {
        if transfer.len == 0 {
            return Ok(Sent::Done);
        }
        let pinned = self.registrations.get(transfer.local_handle as usize);
        let local_key = pinned
            .ok_or_else(|| Error::declined("the memory is not registered"))?
            .local_key();
        self.connect(index)?;
        let remote = &mut self.remotes[index];
        remote.transfers.push_back(Remainder {
            opcode,
            local: transfer.local as u64,
            local_key,
            remote: transfer.remote,
            remote_key: transfer.remote_key as u32,
            len: transfer.len,
            token: transfer.token,
        });
        if remote.open_connection().is_some()
            && let Some(connection) = &mut remote.connection
            && let Err(cause) = connection.catch_up(&mut remote.transfers)
        {
            self.fail(index, cause);
        }
        Ok(Sent::Pending)
    }
}
