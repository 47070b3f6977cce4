//! Opening ports, accepting and connecting at them, and publishing their names.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use trunkline_framework::dpm::{self, Connection, Port, PortName, PortOptions, Reason};
use trunkline_framework::{self as framework, Guarded, RuntimeLocal, survives_deaths};

use super::hints::{hint, timeout};
use crate::raw::error::as_class;
use crate::raw::mutex::lock;
use crate::raw::{Class, Comm, Error, Info, Result, job};

/// This process's open ports, by name. Threads that accept at one port take turns.
static PORTS: RuntimeLocal<Guarded<BTreeMap<String, Arc<Mutex<Port>>>>> =
    RuntimeLocal::new(Guarded::default);

pub(super) fn new_port(info: &Info) -> Result<Port> {
    job()?;
    let tcp_port = hint(info, "ip_port", "0 to 65535", |text| text.parse().ok())?.unwrap_or(0);
    let address = hint(info, "ip_address", "an IP address", |it| it.parse().ok())?;
    Port::open(PortOptions { address, tcp_port }).map_err(as_class(Class::Port))
}

/// Starts to listen for other jobs, and returns the name that they need. Hints: `ip_address`,
/// `ip_port`.
pub fn open_port(info: &Info) -> Result<String> {
    let port = new_port(info)?;
    let name = port.name().to_string();
    let port = Arc::new(Mutex::new(port));
    PORTS.get().with(|ports| ports.insert(name.clone(), port));
    Ok(name)
}

fn parse(name: &str) -> Result<PortName> {
    job()?;
    name.parse().map_err(as_class(Class::Port))
}

fn not_open() -> Error {
    let message = "the port was not opened by this process, or has been closed";
    Error::new(Class::Port, message)
}

/// Stops listening. Jobs that wait at the port get an error; those that have joined stay.
pub fn close_port(name: &str) -> Result<()> {
    let name = parse(name)?.to_string();
    let port = PORTS.get().with(|ports| ports.remove(&name));
    port.map(drop).ok_or_else(not_open)
}

/// Makes `port` known as `service` under this launcher, and to this user's jobs on this host.
pub fn publish_name(service: &str, port: &str) -> Result<()> {
    job()?;
    dpm::publish_name(service, port).map_err(as_class(Class::Service))
}

/// Withdraws a name that this process has published.
pub fn unpublish_name(service: &str) -> Result<()> {
    job()?;
    dpm::unpublish_name(service).map_err(as_class(Class::Service))
}

/// The port that is published as `service`.
pub fn look_up_name(service: &str) -> Result<String> {
    job()?;
    dpm::look_up_name(service).map_err(as_class(Class::Name))
}

impl Comm {
    /// Waits for a group to [`connect`](Self::connect) to a port that `root` has opened. Only the
    /// root calls `port`, which gives the name and the hints (`timeout`).
    pub fn accept(
        &self,
        root: i32,
        port: impl FnOnce() -> Result<(String, Info)>,
    ) -> Result<Arc<Self>> {
        self.join_over(root, || {
            let (name, info) = port()?;
            let name = parse(&name)?.to_string();
            let port = PORTS.get().with(|ports| ports.get(&name).cloned());
            let port = port.ok_or_else(not_open)?;
            let timeout = timeout(&info)?;
            self.until_fault(|reason| lock(&port).accept_unless(timeout, reason))
        })
    }

    /// Waits for the owner of a port to [`accept`](Self::accept). Only the root calls `port`.
    pub fn connect(
        &self,
        root: i32,
        port: impl FnOnce() -> Result<(String, Info)>,
    ) -> Result<Arc<Self>> {
        self.join_over(root, || {
            let (name, info) = port()?;
            let (name, timeout) = (parse(&name)?, timeout(&info)?);
            self.until_fault(|reason| name.connect_unless(timeout, reason))
        })
    }

    /// Runs the root's `wait` for another job. In a job that survives deaths, the root gives that up
    /// for whatever makes the other ranks leave the call.
    fn until_fault(
        &self,
        wait: impl FnOnce(Option<&Reason>) -> Result<Connection, framework::Error>,
    ) -> Result<Connection> {
        let fault = || self.pml.fault().filter(|_| survives_deaths());
        let reason = || fault().map(|fault| fault.to_string());
        wait(survives_deaths().then_some(&reason))
            .map_err(|cause| fault().map_or_else(|| as_class(Class::Port)(cause), Error::from))
    }
}
