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
        for Rail {
            module, figures, ..
        } in &component.modules
        {
            writeln!(
                out,
                "      module {module}: exclusivity {}, latency {} ns, bandwidth {} Mbit/s",
                figures.exclusivity, figures.latency_ns, figures.bandwidth_mbps
            )?;
        }
        if let Some(reason) = &component.absent {
            writeln!(out, "      no module: {reason}")?;
        }
    }
    writeln!(out, "\nParameters")?;
    for Parameter {
        name,
        kind,
        value,
        source,
        help,
        ..
    } in &listing.parameters
    {
        writeln!(
            out,
            "  {name} = {:?} ({kind}; {source})\n      {help}",
            value.to_string()
        )?;
    }
    Ok(())
}

pub fn json(listing: &Listing, out: &mut dyn Write) -> Result<()> {
    let components: Vec<_> = listing.components.iter().map(component_json).collect();
    let parameters: Vec<_> = listing.parameters.iter().map(parameter_json).collect();
    let document = json!({
        "format": JSON_FORMAT,
        "version": VERSION,
        "components": components,
        "parameters": parameters,
    });
    writeln!(out, "{document:#}")
}

fn component_json(component: &ComponentEntry) -> serde_json::Value {
    let modules = component.modules.iter().map(
        |Rail {
             module, figures, ..
         }| {
            json!({
                "name": module,
                "exclusivity": figures.exclusivity,
                "latency_ns": figures.latency_ns,
                "bandwidth_mbps": figures.bandwidth_mbps,
                "eager_limit": figures.eager_limit,
            })
        },
    );
    json!({
        "framework": component.framework,
        "name": component.name,
        "file": component.origin,
        "modules": modules.collect::<Vec<_>>(),
        "absent": component.absent,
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
        for Parameter {
            name,
            kind,
            default,
            help,
            aliases,
            ..
        } in group
        {
            let default = if default.is_empty() {
                String::new()
            } else {
                format!("`{default}`")
            };
            let mut meaning = help.replace('<', "&lt;").replace(['\n', '|'], " ");
            if !aliases.is_empty() {
                meaning += &format!(" (also `{}`)", aliases.join("`, `"));
            }
            writeln!(out, "| `{name}` | {kind} | {default} | {meaning} |")?;
        }
    }
    Ok(())
}
