//! The entries through which windows read, write and update a peer's memory without its help.

use super::Module;
use crate::connection::{inline_piece, rdma_request};
use crate::ring::Place;
use crate::send_queue::{Destination, Held};
use crate::verbs::sys::*;
use std::slice;
use trunkline_plugin_sdk::abi::{self, Operation};
use trunkline_plugin_sdk::{Endpoint, Error, OneSided, Registration, Result, Sent};

impl OneSided for Module {
    unsafe fn register_window(&mut self, base: *mut u8, len: usize) -> Result<Registration> {
        // SAFETY: the caller keeps the memory mapped until it is deregistered.
        let registered = unsafe { self.registrar.window(&self.port, base, len) };
        registered.map_err(|cause| self.refusal_to_register(len, cause))
    }

    fn connect(&mut self, endpoint: Endpoint) -> Result<bool> {
        Ok(self.open_connection(endpoint as usize)?.is_some())
    }

    unsafe fn start(&mut self, endpoint: Endpoint, operation: &Operation) -> Result<Sent> {
        let &Operation {
            kind,
            local,
            len,
            token,
            ..
        } = operation;
        let index = endpoint as usize;
        let opcode = match kind {
            abi::OPERATION_READ => IBV_WR_RDMA_READ,
            abi::OPERATION_WRITE => IBV_WR_RDMA_WRITE,
            abi::OPERATION_FETCH_ADD => IBV_WR_ATOMIC_FETCH_AND_ADD,
            abi::OPERATION_COMPARE_SWAP => IBV_WR_ATOMIC_CMP_AND_SWP,
            _ => return Err(Error::declined("the operation is unknown")),
        };
        // It must not overtake a transfer that waits for room.
        let connection = self.open_connection(index)?;
        if !connection.is_some_and(|it| it.queue.has_room() && it.queue.transfers.is_empty()) {
            return Ok(Sent::Again);
        }
        let connection = self.remotes[index].connection.as_mut();
        let Some((connection, pools)) = connection.zip(self.connector.pools.as_mut()) else {
            return Ok(Sent::Again);
        };
        connection.other_uses = connection.other_uses.wrapping_add(1);
        let place = Place {
            address: operation.remote,
            key: operation.remote_key as u32,
        };
        // SAFETY: the caller lends the bytes of a write for this call.
        let data =
            (opcode == IBV_WR_RDMA_WRITE).then(|| unsafe { slice::from_raw_parts(local, len) });
        let inline = data.filter(|_| len <= connection.max_inline);
        let (piece, held) = if let Some(data) = inline {
            (inline_piece(data), Held::Transfer(token))
        } else if let Some(buffer) = pools.sends.take(&self.port.device) {
            data.inspect(|data| pools.sends.bytes(buffer, len).copy_from_slice(data));
            // SAFETY: the caller keeps the place of a result until the operation completes.
            let result = unsafe { Destination::new(local, if data.is_some() { 0 } else { len }) };
            (
                pools.sends.piece(buffer, len),
                Held::Operation {
                    token,
                    buffer,
                    result,
                },
            )
        } else {
            return Ok(Sent::Again);
        };
        let mut request = rdma_request(opcode, &piece, place);
        match opcode {
            IBV_WR_ATOMIC_FETCH_AND_ADD => request.set_atomic(place.key, operation.operand, 0),
            IBV_WR_ATOMIC_CMP_AND_SWP => {
                request.set_atomic(place.key, operation.compare, operation.operand)
            }
            _ if inline.is_some() => request.send_flags = IBV_SEND_INLINE,
            _ => {}
        }
        // SAFETY: an inline piece is lent for this call, and a buffer is held until the completion.
        if let Err(cause) = unsafe { connection.queue.post_signalled(&mut request, held) } {
            if let Held::Operation { buffer, .. } = held {
                pools.sends.put_back(buffer);
            }
            return Err(self.fail(index, cause));
        }
        Ok(Sent::Pending)
    }

    fn loopback(&mut self) -> Result<Endpoint> {
        Ok(self.find_or_insert(self.process.id, self.address) as Endpoint)
    }
}
