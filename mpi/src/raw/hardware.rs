//! The names of the parts of a host by which communicators can be split.

use trunkline_framework::Resource::{self, *};

use super::Info;

/// From large to small, each with the name that is reported, then MPICH's and Open MPI's others.
const NAMES: [(Resource, &str, &str); 8] = [
    (Host, "mpi_shared_memory", "machine node host board"),
    (Package, "hwloc://Package", "socket cpu"),
    (NumaNode, "hwloc://NUMANode", "numa ddr"),
    (Cache(3), "hwloc://L3Cache", "l3 l3dcache l3ucache"),
    (Cache(2), "hwloc://L2Cache", "l2 l2dcache l2ucache"),
    (Core, "hwloc://Core", ""),
    (Cache(1), "hwloc://L1Cache", "l1 l1dcache l1ucache"),
    (Thread, "hwloc://PU", "hwthread"),
];

/// The kinds of hardware by which communicators can be split, and whether this process is
/// confined to one instance of each.
pub fn hardware_info() -> Info {
    resources()
        .map(|(resource, name)| (name, resource.instance().is_some().to_string()))
        .collect()
}

/// Every kind and its name, from large to small.
pub(super) fn resources() -> impl Iterator<Item = (Resource, &'static str)> {
    NAMES.into_iter().map(|(kind, name, _)| (kind, name))
}

/// Neither case nor the prefix `hwloc://` matters.
pub(super) fn resource_named(name: &str) -> Option<Resource> {
    let bare = |name: &str| name.to_ascii_lowercase().replace("hwloc://", "");
    let wanted = bare(name);
    let found = NAMES.into_iter().find(|(_, name, others)| {
        bare(name) == wanted || others.split_whitespace().any(|other| other == wanted)
    });
    found.map(|(resource, ..)| resource)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_libraries_names_are_known() {
        let found =
            ["socket", "hwloc://NUMANode", "L3cache", "hwthread", "rack"].map(resource_named);
        assert_eq!(
            found,
            [
                Some(Package),
                Some(NumaNode),
                Some(Cache(3)),
                Some(Thread),
                None
            ]
        );
    }
}
