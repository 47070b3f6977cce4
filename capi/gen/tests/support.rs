//! The committed page of supported functions follows the table.

use trunkline_capi_gen::{Table, support};

#[test]
fn the_support_page_is_current() {
    let committed = std::fs::read_to_string(support::PAGE).unwrap();
    let current = support::generate(&Table::load().unwrap());
    assert!(
        committed == current,
        "docs/mpi-support.md is stale: run `cargo run -p trunkline-capi-gen`"
    );
}
