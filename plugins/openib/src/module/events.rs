//! Acts on the device's asynchronous events.

use super::Module;
use crate::verbs::Event;
use std::{io, mem};

/// Events taken between two polls. A receive queue that is low reports so each time it is armed,
/// and only a poll refills it.
const EVENT_BATCH: usize = 32;

impl Module {
    /// An error means that the module is lost.
    pub(super) fn take_events(&mut self) -> io::Result<()> {
        for _ in 0..EVENT_BATCH {
            match self.port.device.next_event(self.port.number) {
                Some(event) => self.take_event(event)?,
                None => break,
            }
        }
        Ok(())
    }

    fn take_event(&mut self, event: Event) -> io::Result<()> {
        match event {
            Event::PortUp => {
                self.port_is_up = true;
                self.follow_port()?;
            }
            Event::PortDown => {
                self.port_is_up = false;
                self.fail_all("the port went down");
            }
            Event::PortChanged => self.follow_port()?,
            Event::QueuePairFailed(number) if number == self.address.ud_queue_pair => {
                self.datagrams.stop();
            }
            Event::QueuePairFailed(number) if number == self.address.ping_queue_pair => {
                self.responder.restart();
            }
            Event::QueuePairFailed(number) => {
                if let Some(index) = self.connector.endpoint_of(number) {
                    self.fail(index, "the device stopped the queue pair");
                }
            }
            Event::ReceivesLow(id) if id == self.datagrams.receives.queue.id() => {
                (self.datagrams.receives).grow_towards(&self.port.device, u32::MAX)?;
            }
            Event::ReceivesLow(id) => self.connector.replenish(&self.port, id)?,
            Event::Fatal(cause) => return Err(io::Error::other(cause)),
            Event::Other => {}
        }
        Ok(())
    }

    /// Looks at what has changed, since a subnet manager's sweep raises events even if nothing has.
    fn follow_port(&mut self) -> io::Result<()> {
        if self.port.has_another_lid() {
            return Err(io::Error::other("the port was given another LID"));
        }
        // Its paths then fall silent, which their senders find out, unless it comes back in time.
        let missing = self.port.follow_tables();
        if let Some(what) = missing.as_ref().filter(|_| missing != self.missing) {
            self.host.notice(&format!(
                "{} has lost its {what}, by which peers reach it. Check the subnet manager, or \
                 on RoCE the interface's address",
                self.port.name
            ));
        }
        self.missing = missing;
        let indices = self.port.table_indices();
        if mem::replace(&mut self.table_indices, indices) != indices {
            self.datagrams.stop();
            self.responder.restart();
            self.fail_all("the port's GID or partition key has moved to another entry");
        }
        Ok(())
    }

    pub(super) fn fail_all(&mut self, cause: &str) {
        for index in self.endpoints_in_use() {
            self.fail(index, cause);
        }
    }
}
