//! The parameters that override a module's figures.

use crate::{Error, parameters, with_parameters};
use trunkline_plugin_sdk::Figures;

/// Room for the largest control frame.
pub(super) const LEAST_INLINE: u64 = 256;

/// Declares the parameters that every module has, and applies those that the user set.
pub(super) fn with_overrides(prefix: &str, module: &str, own: Figures) -> Result<Figures, Error> {
    let declare = |name: &str, own: u64, least: u64, help: &str| {
        let name = format!("{prefix}_{name}");
        let value = parameters::at_least(&name, own.max(least), least, help)?;
        // A component's modules share the parameter, but each has its own default.
        let set = with_parameters(|registry| {
            registry
                .get(&name)
                .is_some_and(|known| known.source != mca_params::Source::Default)
        });
        Ok::<_, Error>(set.then_some(value))
    };
    let per_module = |name: &str, own: u64, help: &str| {
        let general = declare(name, own, 0, help)?;
        if module.is_empty() {
            return Ok(general);
        }
        let suffix = module.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let particular = declare(
            &format!("{name}_{suffix}"),
            own,
            0,
            &format!("{help}, for {module}"),
        )?;
        Ok::<_, Error>(particular.or(general))
    };
    let latency = per_module(
        "latency",
        own.latency_ns.div_ceil(1000),
        "Latency to rank by, in microseconds",
    )?;
    let bandwidth = per_module(
        "bandwidth",
        own.bandwidth_mbps,
        "Bandwidth to rank and stripe by, in Mbit/s",
    )?;
    let exclusivity = declare(
        "exclusivity",
        own.exclusivity,
        0,
        "Only a peer's transports with the highest value carry traffic",
    )?;
    let eager_limit = declare(
        "eager_limit",
        own.eager_limit,
        0,
        "Largest message that is sent without waiting for the receiver",
    )?;
    let largest = own.max_send.max(own.max_inline);
    let max_send = declare(
        "max_send_size",
        largest,
        LEAST_INLINE,
        "Largest frame; it cannot exceed the default",
    )?;
    let rdma_threshold = declare(
        "rdma_threshold",
        own.rdma_threshold,
        0,
        "Smallest message that is copied directly, where the transport can",
    )?;
    Ok(Figures {
        latency_ns: latency.map_or(own.latency_ns, |microseconds| {
            microseconds.saturating_mul(1000)
        }),
        bandwidth_mbps: bandwidth.unwrap_or(own.bandwidth_mbps),
        exclusivity: exclusivity.unwrap_or(own.exclusivity),
        eager_limit: eager_limit.unwrap_or(own.eager_limit),
        max_inline: own.max_inline.min(max_send.unwrap_or(u64::MAX)),
        max_send: own.max_send.min(max_send.unwrap_or(u64::MAX)),
        rdma_threshold: rdma_threshold.unwrap_or(own.rdma_threshold),
    })
}
