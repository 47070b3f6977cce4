//! Prints a [`Listing`] as text, as JSON, or as the manual's parameter reference.

use std::io::{Result, Write};

use mca_params::{Parameter, Value};
use serde_json::json;
use trunkline_framework::{ComponentEntry, Rail};

use crate::listing::Listing;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Changes when a field of the JSON is removed or changes its meaning.
const JSON_FORMAT: u32 = 1;

pub fn text(listing: &Listing, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "Trunkline {VERSION}")?;
    if !listing.components.is_empty() {
        writeln!(out, "\nComponents")?;
    }
    for component in &listing.components {
        let origin = component.origin.as_deref().unwrap_or("not loaded");
        writeln!(
            out,
            "  {} {} ({origin})",
            component.framework, component.name
        )?;
        for rail in &component.modules {
            let name = format!("module {}", rail.module);
            let figures = rail.figures;
            writeln!(
                out,
                "      {}: exclusivity {}, latency {} ns, bandwidth {} Mbit/s",
                name.trim_end(),
                figures.exclusivity,
                figures.latency_ns,
                figures.bandwidth_mbps
            )?;
            for line in listing.description(rail) {
                writeln!(out, "          {line}")?;
            }
        }
        if let Some(reason) = &component.absent {
            writeln!(out, "      no module: {reason}")?;
        }
    }
    writeln!(out, "\nParameters")?;
    for parameter in &listing.parameters {
        let (name, value) = (&parameter.name, parameter.value.to_string());
        let (kind, source) = (parameter.kind, &parameter.source);
        writeln!(out, "  {name} = {value:?} ({kind}; {source})")?;
        writeln!(out, "      {}", parameter.help)?;
    }
    Ok(())
}

pub fn json(listing: &Listing, out: &mut dyn Write) -> Result<()> {
    let components: Vec<_> = (listing.components.iter())
        .map(|component| component_json(listing, component))
        .collect();
    let parameters: Vec<_> = listing.parameters.iter().map(parameter_json).collect();
    let document = json!({
        "format": JSON_FORMAT,
        "version": VERSION,
        "components": components,
        "parameters": parameters,
    });
    writeln!(out, "{document:#}")
}

fn component_json(listing: &Listing, component: &ComponentEntry) -> serde_json::Value {
    let modules = component
        .modules
        .iter()
        .map(|rail| module_json(listing, rail));
    json!({
        "framework": component.framework,
        "name": component.name,
        "file": component.origin,
        "modules": modules.collect::<Vec<_>>(),
        "absent": component.absent,
    })
}

fn module_json(listing: &Listing, rail: &Rail) -> serde_json::Value {
    json!({
        "name": rail.module,
        "exclusivity": rail.figures.exclusivity,
        "latency_ns": rail.figures.latency_ns,
        "bandwidth_mbps": rail.figures.bandwidth_mbps,
        "eager_limit": rail.figures.eager_limit,
        "description": listing.description(rail).collect::<Vec<_>>(),
    })
}

fn parameter_json(parameter: &Parameter) -> serde_json::Value {
    let value = match &parameter.value {
        Value::Bool(flag) => json!(flag),
        Value::Integer(number) => json!(number),
        Value::Size(bytes) => json!(bytes),
        Value::Text(text) => json!(text),
        Value::List(items) => json!(items),
    };
    json!({
        "name": parameter.name,
        "type": parameter.kind.to_string(),
        "value": value,
        "source": parameter.source.to_string(),
        "default": parameter.default,
        "aliases": parameter.aliases,
        "help": parameter.help,
    })
}

pub fn markdown(listing: &Listing, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "# Parameter reference\n")?;
    writeln!(
        out,
        "Written by `trunkline-info --markdown`. See [how to set them](parameters.md).\n\n\
         Every transport has the `bandwidth`, `eager_limit`, `exclusivity`, `latency`, \
         `max_send_size` and\n`rdma_threshold` that are listed for `sm`. Where their defaults \
         depend on the interface,\n`trunkline-info --param btl tcp` shows them, with names such \
         as `btl_tcp_latency_eth0` for one interface."
    )?;
    let framework = |parameter: &Parameter| parameter.name.split('_').next().map(str::to_owned);
    for group in listing
        .parameters
        .chunk_by(|a, b| framework(a) == framework(b))
    {
        writeln!(out, "\n## {}\n", framework(&group[0]).unwrap_or_default())?;
        writeln!(
            out,
            "| Name | Type | Default | Meaning |\n|---|---|---|---|"
        )?;
        for parameter in group {
            let (name, kind, aliases) = (&parameter.name, parameter.kind, &parameter.aliases);
            let default = match parameter.default.as_str() {
                "" => String::new(),
                default => format!("`{default}`"),
            };
            let mut meaning = parameter
                .help
                .replace('<', "&lt;")
                .replace(['\n', '|'], " ");
            if !aliases.is_empty() {
                meaning += &format!(" (also `{}`)", aliases.join("`, `"));
            }
            writeln!(out, "| `{name}` | {kind} | {default} | {meaning} |")?;
        }
    }
    Ok(())
}
