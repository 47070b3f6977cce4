//! Signs a message with a job's secret, by HMAC-SHA256, and checks such a signature.
//!
//! The stream transports sign a `challenge`; openib, which has no stream, signs each datagram.

use hmac::{Hmac, Mac};
use sha2::Sha256;

/// The key that a job's processes share.
pub type Secret = [u8; 32];
/// A message's HMAC.
pub type Signature = [u8; 32];

/// Signs the concatenation of `parts`.
pub fn sign(secret: &Secret, parts: &[&[u8]]) -> Signature {
    mac(secret, parts).finalize().into_bytes().into()
}

/// Whether [`sign`] gives `signature`. It compares in constant time.
pub fn verify(secret: &Secret, parts: &[&[u8]], signature: &[u8]) -> bool {
    mac(secret, parts).verify_slice(signature).is_ok()
}

fn mac(secret: &Secret, parts: &[&[u8]]) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(secret).expect("HMAC takes keys of any length");
    parts.iter().fold(mac, Mac::chain_update)
}
