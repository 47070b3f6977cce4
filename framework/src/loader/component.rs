//! Loads one plugin and talks to its component.

use super::host::HostSide;
use super::{Module, read_table};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use std::path::{Path, PathBuf};
use std::{fmt, ptr};
use trunkline_bootstrap::limits;
use trunkline_plugin_sdk::abi::{
    self, ComponentTable, Entry, LayoutEntry, ModuleTable, OfferTable,
};
use trunkline_plugin_sdk::{Error, Process, Result, layouts_agree};

/// Where a component's code is.
#[derive(Clone)]
pub(crate) enum Origin {
    File(PathBuf),
    Linked(Entry),
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(formatter),
            Self::Linked(_) => formatter.write_str("linked in"),
        }
    }
}

/// An opened component.
pub(crate) struct Component {
    pub name: String,
    pub origin: Origin,
    /// Whether the user asked for it by name.
    pub required: bool,
    table: ComponentTable,
    state: *mut (),
    host: &'static HostSide,
}

// SAFETY: the ABI lets successive calls come from different threads.
unsafe impl Send for Component {}

impl Component {
    /// The name of a component that is linked in.
    pub fn linked_name(entry: Entry) -> String {
        let (_, host) = HostSide::leak(String::new(), 0);
        // SAFETY: linked entries come from the SDK, whose tables are whole and constant.
        unsafe { (*entry(host)).name.to_text() }
    }

    /// Loads the plugin, checks it and opens its component.
    pub fn open(
        framework: &str,
        name: &str,
        origin: &Origin,
        verbosity: u64,
        required: bool,
    ) -> Result<Self> {
        let entry = match origin {
            Origin::File(path) => load(path)?,
            Origin::Linked(entry) => *entry,
        };
        let (host, host_table) = HostSide::leak(format!("{framework}_{name}"), verbosity);
        // SAFETY: the entry gets a table that is never freed, and returns one that starts with its
        // size and whose optional entries may be null.
        let table = unsafe { entry(host_table).as_ref().map(|table| read_table(table)) };
        let table = table.ok_or_else(|| Error::declined("its entry point returned no table"))?;
        if table.version != abi::ABI_VERSION {
            return Err(Error::declined(format!(
                "it is built for plugin ABI version {}, and this is version {}; rebuild it",
                table.version,
                abi::ABI_VERSION
            )));
        }
        let (Some(open), Some(_)) = (table.open, table.query) else {
            return Err(Error::declined("its table lacks open or query"));
        };
        // SAFETY: a table of our version has a readable name.
        let own_name = unsafe { table.name.to_text() };
        if own_name != name {
            return Err(Error::declined(format!(
                "it calls itself {own_name}; name the file mca_{framework}_{own_name}.so"
            )));
        }
        let mut state = ptr::null_mut();
        // SAFETY: `open` gets the same table as the entry, and a writable slot.
        if unsafe { open(host_table, &mut state) } != abi::OK {
            return Err(host.take_error());
        }
        Ok(Self {
            name: own_name,
            origin: origin.clone(),
            required,
            table,
            state,
            host,
        })
    }

    /// Collects the modules and numbers them from `first_index`, or says why there are none.
    pub fn query(
        &self,
        process: &Process,
        first_index: usize,
    ) -> Result<std::result::Result<Vec<&'static Module>, String>> {
        type Offered = Vec<(ModuleTable, String)>;
        unsafe extern "C" fn offer(context: *mut (), module: *const ModuleTable) {
            // SAFETY: the plugin passes our context, and lends a table that starts with its size
            // and whose optional entries may be null.
            unsafe {
                let table = read_table(module);
                (*context.cast::<Offered>()).push((table, table.name.to_text()));
            }
        }
        let mut offered = Offered::new();
        let context = ptr::from_mut(&mut offered).cast();
        let offers = OfferTable {
            size: size_of::<OfferTable>() as u32,
            context,
            offer,
        };
        // SAFETY: the component is open, and both tables outlive the call.
        let status = self
            .table
            .query
            .map(|query| unsafe { query(self.state, process, &offers) });
        if status == Some(abi::FAILED) {
            return Err(self.host.take_error());
        }
        if offered.is_empty() {
            let reason = self.host.take_reason().map(|reason| reason.to_string());
            return Ok(Err(
                reason.unwrap_or_else(|| "it offers no module here".to_owned())
            ));
        }
        let modules = offered
            .into_iter()
            .zip(first_index..)
            .map(|((table, name), index)| {
                Module::new(table, &self.name, name, index, self.host)
                    .map(|module| &*Box::leak(Box::new(module)))
            });
        modules.collect::<Result<_>>().map(Ok)
    }

    /// Frees the component's state.
    pub fn close(self) {
        if let Some(close) = self.table.close {
            // SAFETY: the state comes from `open`, and `self` is consumed.
            unsafe { close(self.state) }
        }
    }
}

/// The dynamic loader does not say when a limit has refused a mapping.
fn not_loaded(cause: libloading::Error) -> Error {
    let refusal = limits::check_address_space().err();
    Error::declined(match refusal.as_ref().and_then(limits::remedy) {
        Some(remedy) => format!("it cannot be loaded: {cause}; {remedy}"),
        None => format!("it cannot be loaded: {cause}"),
    })
}

/// Opens a plugin file for good and returns its entry point.
fn load(path: &Path) -> Result<Entry> {
    // SAFETY: the user chose to run the code in this folder. The two symbols have the types that
    // the ABI gives them, and the library is never unloaded.
    let (entry, layout) = unsafe {
        let library = Library::open(Some(path), RTLD_NOW | RTLD_LOCAL).map_err(not_loaded)?;
        let entry = library
            .get::<Entry>(abi::ENTRY_SYMBOL.as_bytes())
            .map(|symbol| *symbol);
        let layout = library
            .get::<LayoutEntry>(abi::LAYOUT_SYMBOL.as_bytes())
            .map(|symbol| *symbol);
        library.into_raw();
        (entry, layout)
    };
    let entry = entry.map_err(|_| {
        Error::declined(format!(
            "it is no Trunkline plugin: it lacks {}",
            abi::ENTRY_SYMBOL
        ))
    })?;
    if layout.is_ok_and(|layout| !layouts_agree(abi::layout(), layout())) {
        return Err(Error::declined(
            "the layout of its tables differs from this ABI's; rebuild it with this release's SDK",
        ));
    }
    Ok(entry)
}
