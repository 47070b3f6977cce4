//! Loads a plugin file and collects its modules.

use crate::host;
use crate::module::Module;
use anyhow::{Context, Result, bail, ensure};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use mca_params::Registry;
use std::path::Path;
use std::ptr;
use trunkline_plugin_sdk::Process;
use trunkline_plugin_sdk::abi::{
    self, ComponentTable, Entry, LayoutEntry, ModuleTable, OfferTable, read_table,
};
use trunkline_plugin_sdk::layouts_agree;

/// An opened component.
pub(crate) struct Plugin {
    table: ComponentTable,
    state: *mut (),
}

impl Plugin {
    pub fn open(file: &Path, parameters: &Registry) -> Result<Self> {
        let entry = load(file)?;
        let host = host::table();
        // SAFETY: the entry gets a table that is never freed, and returns one that starts with its
        // size and whose optional entries may be null.
        let table = unsafe { entry(host).as_ref().map(|table| read_table(table)) };
        let table = table.context("the entry point returned no table")?;
        ensure!(
            table.version == abi::ABI_VERSION,
            "it is built for ABI version {}, not {}",
            table.version,
            abi::ABI_VERSION
        );
        // SAFETY: a table of our version has a readable name.
        host::serve_parameters(parameters, &unsafe { table.name.to_text() });
        let open = table.open.context("the component lacks open")?;
        let mut state = ptr::null_mut();
        // SAFETY: `open` gets the same table as the entry, and a writable slot.
        match unsafe { open(host, &mut state) } {
            abi::OK => Ok(Self { table, state }),
            status => Err(host::unexpected("open", status)),
        }
    }

    pub fn query(&self, process: &Process) -> Result<Vec<Module>> {
        type Offered = Vec<(ModuleTable, String)>;
        unsafe extern "C" fn offer(context: *mut (), module: *const ModuleTable) {
            // SAFETY: the plugin passes our context, and lends a table as for the component.
            unsafe {
                let table = read_table(module);
                (*context.cast::<Offered>()).push((table, table.name.to_text()));
            }
        }
        let mut offered = Offered::new();
        let offers = OfferTable {
            size: size_of::<OfferTable>() as u32,
            context: ptr::from_mut(&mut offered).cast(),
            offer,
        };
        let query = self.table.query.context("the component lacks query")?;
        // SAFETY: the component is open, and both tables outlive the call.
        let status = unsafe { query(self.state, process, &offers) };
        if ![abi::OK, abi::AGAIN].contains(&status) {
            return Err(host::unexpected("query", status));
        }
        if offered.is_empty() {
            let reason = host::take_error().unwrap_or_else(|| "it gives no reason".into());
            bail!("it offers no module here, so nothing can be checked: {reason}");
        }
        let modules = offered.into_iter();
        modules
            .map(|(table, name)| Module::new(table, name))
            .collect()
    }

    /// Its modules must be closed already.
    pub fn close(self) {
        if let Some(close) = self.table.close {
            // SAFETY: the state comes from `open`, and `self` is consumed.
            unsafe { close(self.state) }
        }
    }
}

fn load(file: &Path) -> Result<Entry> {
    // A bare name would be looked up among the system's libraries.
    let file = std::path::absolute(file)?;
    // SAFETY: the user asked to run this file. The symbols have the types that the ABI gives them,
    // and the library is never unloaded.
    unsafe {
        let library = Library::open(Some(file), RTLD_NOW | RTLD_LOCAL);
        let library = Box::leak(Box::new(library.context("it cannot be loaded")?));
        if let Ok(layout) = library.get::<LayoutEntry>(abi::LAYOUT_SYMBOL.as_bytes()) {
            let compatible = layouts_agree(abi::layout(), layout());
            ensure!(compatible, "the layout of its tables is not this ABI's");
        }
        let entry = library.get::<Entry>(abi::ENTRY_SYMBOL.as_bytes()).ok();
        Ok(*entry.with_context(|| format!("it does not export {}", abi::ENTRY_SYMBOL))?)
    }
}
