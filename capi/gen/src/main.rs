//! Rewrites `docs/mpi-support.md` from the table.

use trunkline_capi_gen::{Table, support};

fn main() -> anyhow::Result<()> {
    Ok(std::fs::write(
        support::PAGE,
        support::generate(&Table::load()?),
    )?)
}
