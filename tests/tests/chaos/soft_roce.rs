//! The chaos program on Soft-RoCE, for `cargo xtask chaos --transport soft-roce`.

use trunkline_tests::{Guest, setting};

#[test]
fn over_soft_roce() {
    let first = setting("TRUNKLINE_CHAOS_FIRST", 0);
    let seeds = first..first + setting("TRUNKLINE_CHAOS_SEEDS", 4);
    seeds.fold(Guest::default(), Guest::chaos_step).run();
}
