//! The parameters that override a module's figures.

use mca_params::{Error, Registry, Source};
use trunkline_plugin_host::LEAST_INLINE;
use trunkline_plugin_sdk::Figures;

/// The parameter that sets a figure of one module alone, given that of its whole component.
pub(crate) fn parameter_for_module(general: &str, module: &str) -> String {
    if module.is_empty() {
        return general.to_owned();
    }
    let suffix = module.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    format!("{general}_{suffix}")
}

/// Declares the parameters that every module has, and applies those that the user set.
pub(super) fn with_overrides(
    registry: &mut Registry,
    prefix: &str,
    module: &str,
    own: Figures,
) -> Result<Figures, Error> {
    let mut per_module = |figure: &str, own: u64, help: &str| {
        let name = format!("{prefix}_{figure}");
        let general = declare(registry, &name, own, 0, help)?;
        let name = parameter_for_module(&name, module);
        let particular = declare(registry, &name, own, 0, &format!("{help}, for {module}"))?;
        // The module's own setting wins only among equals, so that `--mca` beats a tune file.
        let strongest =
            (particular.into_iter().chain(general)).min_by_key(|(source, _)| source.precedence());
        Ok::<_, Error>(strongest.map(|(_, value)| value))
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
    let exclusivity = per_module(
        "exclusivity",
        own.exclusivity,
        "Only a peer's transports with the highest value carry traffic",
    )?;
    let eager_limit = per_module(
        "eager_limit",
        own.eager_limit,
        "Largest message that is sent without waiting for the receiver",
    )?;
    let rdma_threshold = per_module(
        "rdma_threshold",
        own.rdma_threshold,
        "Smallest message that is copied directly, where the transport can",
    )?;
    let max_send = declare(
        registry,
        &format!("{prefix}_max_send_size"),
        own.max_send.max(own.max_inline),
        LEAST_INLINE,
        "Largest frame; it cannot exceed the default",
    )?;
    let max_send = max_send.map_or(u64::MAX, |(_, bytes)| bytes);
    Ok(Figures {
        latency_ns: latency.map_or(own.latency_ns, |microseconds| {
            microseconds.saturating_mul(1000)
        }),
        bandwidth_mbps: bandwidth.unwrap_or(own.bandwidth_mbps),
        exclusivity: exclusivity.unwrap_or(own.exclusivity),
        eager_limit: eager_limit.unwrap_or(own.eager_limit),
        max_inline: own.max_inline.min(max_send),
        max_send: own.max_send.min(max_send),
        rdma_threshold: rdma_threshold.unwrap_or(own.rdma_threshold),
    })
}

/// Returns a value only if the user set one: modules share a parameter, but not its default.
fn declare(
    registry: &mut Registry,
    name: &str,
    own: u64,
    least: u64,
    help: &str,
) -> Result<Option<(Source, u64)>, Error> {
    let value = at_least(registry, name, own.max(least), least, help)?;
    let source = registry.get(name).map(|known| known.source.clone());
    let source = source.filter(|source| *source != Source::Default);
    Ok(source.map(|source| (source, value)))
}

/// Declares a parameter that is a whole number of at least `least`.
pub(crate) fn at_least(
    registry: &mut Registry,
    name: &str,
    default: u64,
    least: u64,
    help: &str,
) -> Result<u64, Error> {
    let value = registry.size(name, &default.to_string(), help)?;
    if value < least {
        return Err(registry.invalid(name, format!("expected at least {least}")));
    }
    Ok(value)
}
