//! This rank's segment, with all that keeps it open to the other ranks.

use trunkline_framework::{OneSidedLink, PmlComm, RegisteredMemory};

use super::mapped::Mapped;
use super::memory::Memory;
use super::rdma::exposure::Exposure;
use super::rdma::gate::{Gate, Table};
use super::rdma::local::LocalUpdates;
use super::segment::Description;
use super::wire::{ACK, Header, Opcode};

pub(super) struct Exposed {
    pub description: Description,
    /// These two are dropped before the memory.
    pub exposure: Option<Exposure>,
    pub _registration: Option<RegisteredMemory>,
    /// If the window has allocated the memory, it is one of these. The first also has the lock
    /// tables, if there are any.
    pub mapped: Option<Mapped>,
    pub _private: Option<Memory>,
}

impl Exposed {
    #[inline]
    pub fn gate(&self, table: Table) -> Option<Gate<'_>> {
        let mapped = self.mapped.as_ref()?;
        mapped.gate(mapped.own_slot, table)
    }

    /// The way for single words, if the adapter updates those. No other rank maps the segment then.
    pub fn loopback(&self) -> Option<(OneSidedLink, u64)> {
        self.exposure.as_ref()?.loopback
    }

    /// How to update a slot for `rank`, or this rank's own slot. `None` if none is mapped.
    pub fn updates<'a>(
        &'a self,
        pml: &'a PmlComm,
        slot: Option<usize>,
        rank: usize,
    ) -> Option<LocalUpdates<'a>> {
        let mapped = self.mapped.as_ref()?;
        Some(LocalUpdates {
            pml,
            mapped,
            slot: slot.unwrap_or(mapped.own_slot),
            rank,
            loopback: self.loopback(),
        })
    }

    /// The reply to [`Opcode::Describe`].
    pub fn describe(&self, header: Header) -> Vec<u8> {
        let mapped = self.mapped.as_ref().filter(|_| header.count > 0);
        let tables = mapped.and_then(|it| it.tables(it.own_slot));
        let offer = (self.exposure.as_ref().zip(tables)).map(|(it, tables)| it.offer(tables, 1));
        self.description.encode(offer.as_ref())
    }

    /// Executes [`Opcode::RelayRead`] or [`Opcode::RelayWrite`], and returns the reply.
    pub fn relay(&self, header: Header, data: &[u8]) -> Vec<u8> {
        let reply = self.exposure.as_ref().and_then(|it| match header.opcode {
            Opcode::RelayRead => it.read(header.address, header.count),
            _ => it.write(header.address, data).then(|| ACK.to_vec()),
        });
        reply.unwrap_or_default()
    }
}
