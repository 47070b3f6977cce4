//! A plugin in Rust with the fault that the variable `FAULT` names.

use abi_stable::StableAbi;
use trunkline_plugin_sdk::abi::{self, ComponentTable, HostTable};
use trunkline_plugin_sdk::export::{TypeLayout, dynamic_entry};
use trunkline_plugin_sdk::{Component, Host, Offers, Process, Result};

fn has(fault: &str) -> bool {
    std::env::var("FAULT").is_ok_and(|chosen| chosen == fault)
}

struct Unruly;

impl Component for Unruly {
    const NAME: &'static str = "unruly";

    fn open(_: Host) -> Result<Self> {
        assert!(!has("open"), "open went wrong");
        Ok(Self)
    }

    fn query(&mut self, _: &Process, _: &mut Offers<'_>) -> Result<()> {
        panic!("query went wrong");
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn trunkline_plugin(host: *const HostTable) -> *const ComponentTable {
    // SAFETY: the host passes its own table.
    unsafe { dynamic_entry::<Unruly>(host) }
}

#[unsafe(no_mangle)]
extern "C" fn trunkline_plugin_layout() -> &'static TypeLayout {
    if has("layout") {
        ComponentTable::LAYOUT
    } else {
        abi::layout()
    }
}
