//! Plays the host of a later release, whose packing table has gained an entry.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use mca_params::Registry;
use trunkline_plugin_host::{Component, Origin, Services, Table, table};
use trunkline_plugin_sdk::{Process, abi};
use trunkline_tests::prefix;

use crate::Plugin;

#[repr(C)]
#[derive(Clone, Copy)]
struct GrownPacking {
    size: u32,
    send_packed: extern "C" fn(),
    later: Option<extern "C" fn() -> u32>,
}

table!(
    "packing",
    GrownPacking = abi::EXTENSION_PACKING,
    [send_packed],
    optional[later]
);

struct Parameters(Mutex<Registry>);

impl Services for Parameters {
    fn log(&self, _: &str) {}

    fn notice(&self, _: &str, _: &str) {}

    fn parameters(&self) -> MutexGuard<'_, Registry> {
        self.0.lock().unwrap()
    }
}

/// Calls the later entry of the plugin's packing table, if it has that.
fn call_later_entry(file: PathBuf, fault: &str) -> Option<u32> {
    let registry = Registry::isolated([("btl_pipe_fault", fault)]);
    let services = Arc::new(Parameters(registry.into()));
    let component = Component::open("btl", &Origin::File(file), services, 0).unwrap();
    let process = Process {
        id: fastrand::u64(..),
        host: 1,
        secret: [0; 32],
        flags: abi::PROCESS_SINGLE_HOST,
        local_size: 1,
    };
    // SAFETY: this thread alone uses the module, and closes it once, before the component.
    let modules = unsafe { component.query(&process, 0) };
    let module = modules.unwrap().unwrap().remove(0);
    let packing = module.extension::<GrownPacking>().unwrap().unwrap();
    module.close();
    component.close();
    packing.later.map(|entry| entry())
}

#[test]
fn an_entry_that_the_plugin_lacks_is_absent() {
    let plugin = Plugin::faulty();
    assert_eq!(call_later_entry(plugin.file(), "newer"), Some(42));
    assert_eq!(call_later_entry(plugin.file(), "first_extension"), None);
    let in_rust = prefix().join("lib/trunkline/mca_btl_self.so");
    assert_eq!(call_later_entry(in_rust, ""), None);
}

/// Released plugins have tables of these sizes, so the host may never ask for more.
#[test]
fn the_least_sizes_are_frozen() {
    assert_eq!(abi::PackingTable::LEAST_SIZE, 16);
    assert_eq!(abi::RdmaTable::LEAST_SIZE, 40);
    assert_eq!(abi::RegionTable::LEAST_SIZE, 40);
    assert_eq!(abi::TaggedTable::LEAST_SIZE, 40);
    assert_eq!(abi::TaggedLimitsTable::LEAST_SIZE, 16);
    assert_eq!(abi::WithdrawalTable::LEAST_SIZE, 16);
    assert_eq!(abi::OneSidedTable::LEAST_SIZE, 48);
    assert_eq!(abi::PipelineTable::LEAST_SIZE, 16);
    assert_eq!(abi::DescriptionTable::LEAST_SIZE, 16);
}
