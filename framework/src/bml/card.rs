//! What a process publishes about itself.

use crate::Error;
use serde::{Deserialize, Serialize};

/// Everything that a peer needs to send to a process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Card {
    pub host: u64,
    pub host_name: String,
    /// The PML that it uses; peers must agree.
    pub pml: String,
    /// How many bytes each peer may send it before it grants more.
    pub window: u32,
    /// The component and the address of each module, in the order of their indices.
    pub modules: Vec<(String, Vec<u8>)>,
}

impl Card {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        postcard::from_bytes(bytes).map_err(|cause| {
            Error::new(format!(
                "its addresses are unreadable ({cause}); is it another release?"
            ))
        })
    }
}

/// Whatever reads as a card must read back the same.
#[cfg(fuzzing)]
pub fn fuzz_card(bytes: &[u8]) {
    if let Ok(written) = Card::decode(bytes).map(|card| card.encode()) {
        assert_eq!(Card::decode(&written).unwrap().encode(), written);
    }
}
