//! Random numbers, and keys derived from a secret for one purpose.

use crate::error::Error;
use blake2::{Blake2s256, Digest};

/// A key for one purpose, which tells nothing about `material` or about other purposes' keys.
pub(super) fn derive(purpose: &str, material: &[u8]) -> [u8; 32] {
    let hash = Blake2s256::new().chain_update(purpose).chain_update([0]);
    hash.chain_update(material).finalize().into()
}

pub(super) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::new(format!("cannot get random numbers: {cause}")))?;
    Ok(bytes)
}
