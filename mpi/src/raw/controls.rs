//! MCA parameters as control variables, for tools.
//!
//! Components read their parameters once, so a variable can be written only while MPI is not
//! running. It counts from the next start.

use std::sync::{Mutex, MutexGuard};

pub use mca_params::{Parameter, Value};
use trunkline_framework::{self as framework, RuntimeLocal, with_parameters};

use super::error::fail;
use super::mutex::lock;
use super::runtime::{self, Config};
use super::{Class, Error, Result};

/// The variables. The list only grows, so that an index keeps its meaning.
fn controls() -> MutexGuard<'static, Vec<Parameter>> {
    static CONTROLS: RuntimeLocal<Mutex<Vec<Parameter>>> = RuntimeLocal::new(Mutex::default);
    lock(CONTROLS.get())
}

/// Makes the variables known. Before MPI starts, that opens and closes the selected components.
pub fn discover() -> Result<()> {
    let found = runtime::before_start(|| {
        framework::inventory(&runtime::options(Config::default()))?;
        runtime::declare_own_parameters()
    });
    found.unwrap_or(Ok(()))?;
    absorb(&mut controls());
    Ok(())
}

fn absorb(known: &mut Vec<Parameter>) {
    with_parameters(|registry| {
        for parameter in registry.parameters() {
            match known.iter_mut().find(|each| each.name == parameter.name) {
                Some(earlier) => earlier.clone_from(parameter),
                None => known.push(parameter.clone()),
            }
        }
    });
}

/// Every variable, in the order of their indices.
pub fn all() -> Vec<Parameter> {
    let started = !are_writable();
    let mut controls = controls();
    if started {
        absorb(&mut controls);
    }
    controls.clone()
}

/// Whether MPI has yet to start, or to start again.
pub fn are_writable() -> bool {
    runtime::before_start(|| ()).is_some()
}

/// Sets a variable, above every source but [`Config::parameters`].
pub fn write(index: usize, text: &str) -> Result<()> {
    let written = runtime::before_start(|| {
        let mut known = controls();
        let Some(parameter) = known.get_mut(index) else {
            fail!(Arg, "there is no control variable {index}");
        };
        let name = &parameter.name;
        let invalid = |reason| Error::new(Class::Arg, format!("{name} = {text}: {reason}"));
        parameter.value = parameter.kind.parse(text).map_err(invalid)?;
        runtime::set_parameter(name, text);
        Ok(())
    });
    written.unwrap_or_else(|| fail!(Other, "set control variables before MPI starts"))
}
