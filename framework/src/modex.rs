//! A process's entry in the modex, the exchange of addresses through the launcher.
//!
//! Each process publishes its entry in `init`. A peer fetches it when it first needs to send there.

use crate::error::Error;
use serde::{Deserialize, Serialize};

/// Everything that a peer needs to send to a process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ModexEntry {
    pub host: u64,
    pub host_name: String,
    /// The PML that it uses; peers must agree.
    pub pml: String,
    /// How many bytes each peer may send it before it grants more.
    pub window: u32,
    /// The component and the address of each module, in the order of their indices.
    pub modules: Vec<(String, Vec<u8>)>,
}

impl ModexEntry {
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

/// Whatever reads as an entry must read back the same.
#[cfg(fuzzing)]
pub fn fuzz_modex(bytes: &[u8]) {
    if let Ok(written) = ModexEntry::decode(bytes).map(|entry| entry.encode()) {
        assert_eq!(ModexEntry::decode(&written).unwrap().encode(), written);
    }
}
