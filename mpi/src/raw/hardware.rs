//! The parts of a host by which communicators can be split, as the kernel describes them.

use std::fs;
use std::path::{Path, PathBuf};

use trunkline_framework::CpuMask;

use self::Resource::*;
use super::Info;

/// A kind of hardware that processors share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Resource {
    Host,
    Package,
    NumaNode,
    Cache(u8),
    Core,
    Thread,
}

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
    Resource::all()
        .map(|(resource, name)| (name, resource.instance().is_some().to_string()))
        .collect()
}

impl Resource {
    /// Every kind and its name, from large to small.
    pub fn all() -> impl Iterator<Item = (Self, &'static str)> {
        NAMES.into_iter().map(|(kind, name, _)| (kind, name))
    }

    /// Neither case nor the prefix `hwloc://` matters.
    pub fn named(name: &str) -> Option<Self> {
        let bare = |name: &str| name.to_ascii_lowercase().replace("hwloc://", "");
        let wanted = bare(name);
        let found = NAMES.into_iter().find(|(_, name, others)| {
            bare(name) == wanted || others.split_whitespace().any(|other| other == wanted)
        });
        found.map(|(resource, ..)| resource)
    }

    /// What tells this thread's instance from the host's others, if it is confined to one.
    pub fn instance(self) -> Option<String> {
        if self == Self::Host {
            return Some(String::new());
        }
        let allowed = CpuMask::own().ok()?;
        self.shared_by(allowed.cpus(), Path::new("/sys/devices/system/cpu"))
    }

    fn shared_by(self, cpus: impl IntoIterator<Item = usize>, sysfs: &Path) -> Option<String> {
        let mut instances =
            (cpus.into_iter()).map(|cpu| self.of_cpu(&sysfs.join(format!("cpu{cpu}"))));
        let first = instances.next()?;
        instances.all(|other| other == first).then_some(first)?
    }

    fn of_cpu(self, cpu: &Path) -> Option<String> {
        let read = |file: PathBuf| Some(fs::read_to_string(file).ok()?.trim().to_owned());
        let entries = |folder: &Path| Some(fs::read_dir(folder).ok()?.flatten());
        match self {
            Self::Host => Some(String::new()),
            Self::Package => read(cpu.join("topology/core_siblings_list")),
            // A kernel without NUMA has one node, and does not name it.
            Self::NumaNode => {
                let names = entries(cpu)?.filter_map(|entry| entry.file_name().into_string().ok());
                let mut nodes = names.filter(|name| name.starts_with("node"));
                Some(nodes.next().unwrap_or_default())
            }
            Self::Cache(level) => {
                let cache = entries(&cpu.join("cache"))?
                    .map(|entry| entry.path())
                    .find(|cache| {
                        read(cache.join("level")) == Some(level.to_string())
                            && read(cache.join("type")).as_deref() != Some("Instruction")
                    })?;
                read(cache.join("shared_cpu_list"))
            }
            Self::Core => read(cpu.join("topology/thread_siblings_list")),
            Self::Thread => Some(cpu.display().to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_has_an_instance_only_of_what_holds_all_its_processors() {
        // Two packages, each of two nodes of one core with two threads.
        let sysfs = tempfile::tempdir().unwrap();
        for cpu in 0..8 {
            let span = |width: usize| format!("{}-{}\n", cpu / width * width, cpu | (width - 1));
            for (file, text) in [
                ("topology/core_siblings_list", span(4)),
                ("topology/thread_siblings_list", span(2)),
                (&format!("node{}/cpulist", cpu / 2), span(2)),
                ("cache/index3/level", "3\n".to_owned()),
                ("cache/index3/shared_cpu_list", span(4)),
            ] {
                let file = sysfs.path().join(format!("cpu{cpu}/{file}"));
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::write(file, text).unwrap();
            }
        }
        let instance = |name, cpus| Resource::named(name).unwrap().shared_by(cpus, sysfs.path());

        assert_eq!(instance("socket", 4..8).unwrap(), "4-7");
        assert_eq!(instance("hwloc://NUMANode", 2..4).unwrap(), "node1");
        assert_eq!(instance("L3cache", 0..3).unwrap(), "0-3");
        assert_eq!(instance("core", 6..8).unwrap(), "6-7");
        assert_eq!(instance("package", 3..5), None);
        assert_eq!(instance("numa", 0..4), None);
        assert_eq!(instance("hwthread", 0..2), None);
        assert_eq!(instance("l2cache", 0..1), None);
    }
}
