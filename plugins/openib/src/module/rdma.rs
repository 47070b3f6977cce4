//! The entries through which the host registers memory and transfers it.

use super::Module;
use crate::send_queue::Remainder;
use crate::verbs::explain_lock_limit;
use crate::verbs::sys::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE};
use std::io;
use std::sync::Once;
use trunkline_plugin_sdk::{Endpoint, Error, Rdma, Registration, Result, Scope, Sent, Transfer};

impl Rdma for Module {
    unsafe fn register(
        &mut self,
        base: *mut u8,
        len: usize,
        writable: bool,
    ) -> Result<Registration> {
        // SAFETY: the caller keeps the memory mapped until it is deregistered.
        let registered = unsafe { self.registrar.message(&self.port, base, len, writable) };
        registered.map_err(|cause| self.refusal_to_register(len, cause))
    }

    fn deregister(&mut self, handle: u64) {
        self.registrar.release(handle);
    }

    fn piece_len(&self, len: usize) -> usize {
        self.registrar.piece_len(&self.port, len)
    }

    unsafe fn get(&mut self, endpoint: Endpoint, transfer: &Transfer) -> Result<Sent> {
        self.transfer(endpoint as usize, IBV_WR_RDMA_READ, transfer)
    }

    unsafe fn put(&mut self, endpoint: Endpoint, transfer: &Transfer) -> Result<Sent> {
        self.transfer(endpoint as usize, IBV_WR_RDMA_WRITE, transfer)
    }
}

impl Module {
    #[cold]
    pub(super) fn refusal_to_register(&self, len: usize, cause: io::Error) -> Error {
        static NOTICE: Once = Once::new();
        if let Some(explanation) = explain_lock_limit(&cause, len) {
            let text = format!("large messages are copied instead of using RDMA: {explanation}");
            NOTICE.call_once(|| self.host.notice(&text));
        }
        Error::os(
            Scope::Operation,
            format!("cannot register {len} bytes"),
            cause,
        )
    }

    fn transfer(&mut self, index: usize, opcode: u32, transfer: &Transfer) -> Result<Sent> {
        if transfer.len == 0 {
            return Ok(Sent::Done);
        }
        let local_key = (self.registrar.local_key(transfer.local_handle))
            .ok_or_else(|| Error::declined("the memory is not registered"))?;
        let Some(connection) = self.open_connection(index)? else {
            return Ok(Sent::Again);
        };
        connection.other_uses = connection.other_uses.wrapping_add(1);
        connection.queue.transfers.push_back(Remainder {
            opcode,
            local: transfer.local as u64,
            local_key,
            remote: transfer.remote,
            remote_key: transfer.remote_key as u32,
            len: transfer.len,
            token: transfer.token,
        });
        self.advance_connection(index);
        Ok(Sent::Pending)
    }
}
