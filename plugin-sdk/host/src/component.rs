//! Loads one plugin, checks it, opens its component and asks that for its modules.

use crate::context::{Context, Services};
use crate::module::Module;
use crate::tables;
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, ptr};
use trunkline_plugin_sdk::abi::{
    self, ComponentTable, Entry, LayoutEntry, ModuleTable, OfferTable,
};
use trunkline_plugin_sdk::{Error, Process, Result, layouts_agree};

/// Where a component's code is.
#[derive(Clone)]
pub enum Origin {
    /// In a shared library.
    File(PathBuf),
    /// In this program, behind an entry that the SDK made.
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

/// The framework and the component of a file named `mca_<framework>_<component>.so`.
pub fn parse_file_name(file: &Path) -> Option<(&str, &str)> {
    let name = file.file_name()?.to_str()?;
    name.strip_prefix("mca_")?
        .strip_suffix(".so")?
        .split_once('_')
}

/// An opened component.
pub struct Component {
    /// The name that users select.
    pub name: String,
    /// Where it was loaded from.
    pub origin: Origin,
    table: ComponentTable,
    state: *mut (),
    context: &'static Context,
}

// SAFETY: the ABI lets successive calls come from different threads.
unsafe impl Send for Component {}

impl Component {
    /// The name of a component that is linked in.
    pub fn linked_name(entry: Entry, services: Arc<dyn Services>) -> String {
        let (_, host) = Context::leak(services, 0);
        // SAFETY: linked entries come from the SDK, whose tables are whole and constant.
        unsafe { (*entry(host)).name.to_text() }
    }

    /// Loads the plugin, checks it and opens its component, which logs by `verbosity` (0 to 100).
    pub fn open(
        framework: &str,
        origin: &Origin,
        services: Arc<dyn Services>,
        verbosity: u64,
    ) -> Result<Self> {
        let (entry, named) = match origin {
            Origin::File(path) => (load(path, &*services)?, parse_file_name(path)),
            Origin::Linked(entry) => (*entry, None),
        };
        let (context, host) = Context::leak(services, verbosity);
        if let Some((_, name)) = named {
            context.set_name(framework, name);
        }
        // SAFETY: the entry gets a table that is never freed.
        let table = unsafe { entry(host) };
        if table.is_null() {
            return Err(Error::declined("its entry point returned no table"));
        }
        // SAFETY: the entry returns its component's table.
        let table = unsafe { tables::read(table) }?;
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
        let name = unsafe { table.name.to_text() };
        if named.is_some_and(|(_, expected)| expected != name) {
            return Err(Error::declined(format!(
                "it calls itself {name}; name the file mca_{framework}_{name}.so"
            )));
        }
        context.set_name(framework, &name);
        let mut state = ptr::null_mut();
        // SAFETY: `open` gets the same table as the entry, and a writable slot.
        match unsafe { open(host, &mut state) } {
            abi::OK => Ok(Self {
                name,
                origin: origin.clone(),
                table,
                state,
                context,
            }),
            status => Err(context.failure(status)),
        }
    }

    /// Collects the modules and numbers them from `first_index`, or says why there are none.
    ///
    /// # Safety
    /// The caller keeps the ABI's promises to the modules. Calls into one never overlap, the bytes
    /// passed to it are readable, it is closed at most once and before its component, and after
    /// that only its registrations and regions are given back.
    pub unsafe fn query(
        &self,
        process: &Process,
        first_index: usize,
    ) -> Result<std::result::Result<Vec<Module>, String>> {
        type Offered = Vec<Result<(ModuleTable, String)>>;
        unsafe extern "C" fn offer(context: *mut (), module: *const ModuleTable) {
            // SAFETY: the plugin passes our context, and lends a module's table with its name.
            unsafe {
                let named = tables::read(module).map(|table| (table, table.name.to_text()));
                (*context.cast::<Offered>()).push(named);
            }
        }
        let mut offered = Offered::new();
        let offers = OfferTable {
            size: size_of::<OfferTable>() as u32,
            context: ptr::from_mut(&mut offered).cast(),
            offer,
        };
        let status = self.table.query.map_or(abi::FAILED, |query| {
            // SAFETY: the component is open, and both tables outlive the call.
            unsafe { query(self.state, process, &offers) }
        });
        if ![abi::OK, abi::AGAIN].contains(&status) {
            return Err(self.context.failure(status));
        }
        if offered.is_empty() {
            let reason = self.context.take_reason().map(|reason| reason.to_string());
            return Ok(Err(reason.unwrap_or("it offers no module here".to_owned())));
        }
        let modules = offered
            .into_iter()
            .zip(first_index..)
            .map(|(offer, index)| {
                let (table, name) = offer?;
                Module::new(table, &self.name, name, index, self.context)
            });
        modules.collect::<Result<_>>().map(Ok)
    }

    /// Frees the component's state. Its modules must be closed already.
    pub fn close(self) {
        if let Some(close) = self.table.close {
            // SAFETY: the state comes from `open`, and `self` is consumed.
            unsafe { close(self.state) }
        }
    }
}

/// Opens a plugin file for good and returns its entry point.
fn load(path: &Path, services: &dyn Services) -> Result<Entry> {
    // The dynamic loader does not say when a limit has refused a mapping.
    let not_loaded = |cause| {
        Error::declined(match services.exhausted_limit() {
            Some(remedy) => format!("it cannot be loaded: {cause}; {remedy}"),
            None => format!("it cannot be loaded: {cause}"),
        })
    };
    // A bare name would be looked up among the system's libraries.
    let path = match path.parent() {
        Some(folder) if folder.as_os_str().is_empty() => Path::new(".").join(path),
        _ => path.to_owned(),
    };
    // SAFETY: the user chose to run this file. The two symbols have the types that
    // the ABI gives them, and the library is never unloaded.
    let (entry, layout) = unsafe {
        let library = Library::open(Some(path), RTLD_NOW | RTLD_LOCAL).map_err(not_loaded)?;
        let library = ManuallyDrop::new(library);
        let entry = library.get::<Entry>(abi::ENTRY_SYMBOL.as_bytes());
        (
            entry,
            library.get::<LayoutEntry>(abi::LAYOUT_SYMBOL.as_bytes()),
        )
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
    Ok(*entry)
}
