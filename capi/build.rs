//! Generates the bindings from the table.

use std::path::PathBuf;
use std::{env, fs};

use trunkline_capi_gen::{Table, rust};

fn main() -> anyhow::Result<()> {
    // The table is compiled into the generator, so Cargo notices its changes by itself.
    println!("cargo::rerun-if-changed=build.rs");
    let table = Table::load()?;
    let directory = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(directory.join("constants.rs"), rust::constants(&table))?;
    fs::write(directory.join("bindings.rs"), rust::bindings(&table))?;
    Ok(())
}
