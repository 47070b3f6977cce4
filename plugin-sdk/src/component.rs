//! [`Component`] is where a plugin starts: the host opens it, and it offers its modules.

use crate::abi::OfferTable;
use crate::{Btl, Host, Process, Result, export};

/// A kind of transport. The host opens it, then queries it for modules.
pub trait Component: Sized + Send + 'static {
    /// The name that users select; the file is `mca_btl_<NAME>.so`.
    const NAME: &'static str;

    /// Declares the parameters. Touches no device.
    fn open(host: Host) -> Result<Self>;

    /// Offers a module per usable interface or port.
    fn query(&mut self, process: &Process, offers: &mut Offers<'_>) -> Result<()>;
}

/// Takes the modules that [`Component::query`] finds.
pub struct Offers<'a> {
    pub(crate) table: &'a OfferTable,
    pub(crate) host: Host,
    pub(crate) absence: Option<String>,
}

impl Offers<'_> {
    /// Hands a module to the host.
    pub fn add<M: Btl>(&mut self, module: M) {
        let info = module.info();
        let module = export::module_table(module, &info, self.host);
        // SAFETY: the function gets its own context, and copies the table before it returns.
        unsafe { (self.table.offer)(self.table.context, &module) }
    }

    /// Says why there is no module here. That is no fault, so only `--explain` shows it.
    pub fn none_because(&mut self, reason: impl Into<String>) {
        self.absence = Some(reason.into());
    }
}
