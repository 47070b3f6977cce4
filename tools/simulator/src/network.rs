//! The hosts' adapters. Each sends one message at a time, and receives one at a time.

use trunkline_plugin_sdk::{Header, Token};

use crate::machine::Machine;
use crate::schedule::Chain;

pub(crate) enum Content {
    Frame(Header, Vec<u8>),
    /// The end of an RDMA transfer.
    Completion(Token),
    /// The end of a sleep.
    Wake,
}

pub(crate) struct Message {
    pub from: usize,
    pub to: usize,
    pub len: usize,
    pub chain: Chain,
    pub content: Content,
}

/// When each direction of a host's adapter is free.
#[derive(Clone, Copy, Default)]
pub(crate) struct Adapter {
    sending: f64,
    receiving: f64,
}

/// Returns when the message begins to pass.
fn occupy(free_at: &mut f64, machine: &Machine, time: f64, len: usize) -> f64 {
    let start = time.max(*free_at);
    *free_at = start + machine.overhead.max(len as f64 * machine.per_byte);
    start
}

impl Adapter {
    /// When the first byte of a message that is handed over at `time` reaches the other adapter.
    pub fn send(&mut self, machine: &Machine, time: f64, len: usize) -> f64 {
        occupy(&mut self.sending, machine, time, len) + machine.latency
    }

    /// When the last byte is in memory of a message whose first comes at `time`.
    pub fn receive(&mut self, machine: &Machine, time: f64, len: usize) -> f64 {
        occupy(&mut self.receiving, machine, time, len) + len as f64 * machine.per_byte
    }
}
