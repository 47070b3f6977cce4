//! Host files and lists, rank files, schedulers' lists of hosts, and the kernel's files about a host.

#![no_main]

use trunkline_mpirun::{hosts, slurm};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let lists = [hosts::parse_file(text), hosts::parse_list(text)];
    let others = trunkline_mpirun::fuzz_placement(text);
    for entry in lists.into_iter().flatten().flatten().chain(others) {
        assert!(!entry.name.starts_with('-') && !entry.name.contains([' ', '$', ';', '\'']));
    }
    assert!(slurm::expand_nodes(text).unwrap_or_default().len() <= hosts::MAX_HOSTS);
    assert!(slurm::expand_counts(text).unwrap_or_default().len() <= hosts::MAX_HOSTS);
    trunkline_bootstrap::ranges::parse(text);
    trunkline_framework::fuzz_cgroup_files(text);
    trunkline_framework::fuzz_task_files(text);
});
