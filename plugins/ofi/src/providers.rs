//! What is known about particular providers beyond what `fi_getinfo` says.

use crate::sys::Version;
use std::fs;

/// The kernel drivers of devices that match messages, each with its providers.
const DRIVERS: [(&str, &[&str]); 3] = [
    ("hfi1", &["psm2", "opx"]),
    ("ib_qib", &["psm"]),
    ("efa", &["efa"]),
];

/// The providers for this host's devices. It does not ask libfabric, because loading that takes a
/// fifth of a second, which other hosts must not pay.
pub fn for_hardware() -> Vec<&'static str> {
    let devices = |class| fs::read_dir(class).into_iter().flatten().flatten();
    let drivers = devices("/sys/class/infiniband")
        .flat_map(|device| fs::read_link(device.path().join("device/driver")));
    let known = drivers.filter_map(|driver| DRIVERS.iter().find(|it| driver.ends_with(it.0)));
    let slingshot = devices("/sys/class/cxi").next().map(|_| &"cxi");
    known
        .flat_map(|it| it.1)
        .chain(slingshot)
        .copied()
        .collect()
}

/// Whether `name` is the provider, or one of its layers, as `tcp` is of `tcp;ofi_rxm`.
pub fn is_named(provider: &str, name: &str) -> bool {
    provider == name || provider.split(';').any(|layer| layer == name)
}

/// Why a provider of this release is unfit for MPI, if it is.
pub fn fault(provider: &str, release: Version) -> Option<&'static str> {
    Some(match provider {
        "shm" if release < Version::new(2, 0) => "it gives messages to the wrong receives",
        "shm" | "sm2" => "it loses the tag of a truncated message, whose synchronous sender hangs",
        "lnx" => "it crashes when a receive is cancelled",
        "sockets" => "its probes find messages that an earlier receive has the right to",
        "net" => "it stops reading behind messages that no receive wants yet",
        "tcp" if release < Version::new(2, 0) => {
            "it is net under another name, and is tested only from release 2.0 on"
        }
        _ if is_named(provider, "ofi_rxd") => {
            "it hides truncation, and its probes describe messages wrongly"
        }
        _ => return None,
    })
}

/// Whether it matches with libfabric's common code. From release 2.3 on, that lets a directed
/// receive overtake an earlier one from any source.
pub fn misorders_directed(provider: &str) -> bool {
    matches!(provider, "efa" | "lnx" | "shm" | "sm2") || is_named(provider, "ofi_rxm")
}

/// Whether the descriptor of its completion queue ends a sleep when a message comes. Others have
/// none, or signal it only while they are polled, or always, or are slower with it.
pub fn wakes(provider: &str) -> bool {
    matches!(provider, "tcp" | "tcp;ofi_rxm" | "verbs;ofi_rxm")
}

/// Whether its first domain stands for all adapters, of which it takes the nearest.
pub fn picks_adapter(provider: &str) -> bool {
    matches!(provider, "psm" | "psm2" | "psm3" | "opx")
}

/// Whether it takes messages from another host's process that is not in its address vector.
pub fn hears_strangers(provider: &str) -> bool {
    matches!(provider, "psm2" | "psm3" | "opx" | "cxi" | "efa") || is_named(provider, "ofi_rxm")
}
