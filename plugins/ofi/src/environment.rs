//! The settings that libfabric takes only from the environment, as it is loaded.

use blake2::{Blake2s256, Digest};
use std::env;

const SETTINGS: &[(&str, &str)] = &[
    // If rxm receives in place, a truncated message breaks the connection, and later ones are lost.
    ("FI_OFI_RXM_ENABLE_DYN_RBUF", "0"),
    // If rxm sends in segments, a truncated message crashes the receiver.
    ("FI_OFI_RXM_SAR_LIMIT", "0"),
    // Over tcp, rxm would fill 64 MiB of buffers at the start.
    ("FI_OFI_RXM_MSG_RX_SIZE", "128"),
    // Otherwise tcp stops reading a connection after 64 messages that no receive wants yet.
    ("FI_TCP_MAX_SAVED", "2147483647"),
    // Merely loading the psm provider would replace the program's signal handlers.
    ("IPATH_NO_BACKTRACE", "1"),
    // Addresses come from the launcher, so nothing need listen for questions about them.
    ("FI_PSM_NAME_SERVER", "0"),
    ("FI_PSM2_NAME_SERVER", "0"),
    ("FI_PSM3_NAME_SERVER", "0"),
    // A peer that computes for some seconds before it answers would end the job.
    ("FI_PSM2_CONN_TIMEOUT", "86400"),
    ("FI_PSM3_CONN_TIMEOUT", "86400"),
    // Matching goes on in software when the adapter has no room for more receives or messages.
    ("FI_CXI_RX_MATCH_MODE", "hybrid"),
];

/// Makes the settings, and gives providers the key that keeps this job apart from others. A user's
/// own value stays.
pub fn prepare(secret: &[u8; 32]) {
    // The key travels in the clear, so it must tell nothing about the secret.
    let hash = Blake2s256::new().chain_update("ofi job key\0");
    let bytes = hash.chain_update(secret).finalize();
    let key: String = bytes[..16].iter().map(|it| format!("{it:02x}")).collect();
    let uuid = [0..8, 8..12, 12..16, 16..20, 20..32]
        .map(|part| &key[part])
        .join("-");
    let keys = ["FI_PSM_UUID", "FI_PSM2_UUID", "FI_PSM3_UUID"].map(|name| (name, uuid.as_str()));
    for (variable, value) in SETTINGS
        .iter()
        .copied()
        .chain(keys)
        .chain([("FI_OPX_UUID", key.as_str())])
    {
        if env::var_os(variable).is_none() {
            // SAFETY: this runs within `MPI_Init`, during which, as the manual says, no other
            // thread may use the environment.
            unsafe { env::set_var(variable, value) };
        }
    }
}
