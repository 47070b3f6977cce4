//! The parts of a host that processors share, as the kernel describes them.

use std::fs;
use std::path::{Path, PathBuf};

use trunkline_bootstrap::CpuMask;

/// A kind of hardware that processors share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource {
    /// A whole host.
    Host,
    /// A socket.
    Package,
    /// A NUMA node.
    NumaNode,
    /// The data cache of this level.
    Cache(u8),
    /// A core.
    Core,
    /// A hardware thread.
    Thread,
}

impl Resource {
    /// The instance that holds all the processors which this thread may use, if one does.
    pub(super) fn of_this_thread(self) -> Option<String> {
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
    use super::{Resource::*, *};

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
        let instance = |kind: Resource, cpus| kind.shared_by(cpus, sysfs.path());

        assert_eq!(instance(Package, 4..8).unwrap(), "4-7");
        assert_eq!(instance(NumaNode, 2..4).unwrap(), "node1");
        assert_eq!(instance(Cache(3), 0..3).unwrap(), "0-3");
        assert_eq!(instance(Core, 6..8).unwrap(), "6-7");
        assert_eq!(instance(Package, 3..5), None);
        assert_eq!(instance(NumaNode, 0..4), None);
        assert_eq!(instance(Thread, 0..2), None);
        assert_eq!(instance(Cache(2), 0..1), None);
    }
}
