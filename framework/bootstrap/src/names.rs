//! The table behind `MPI_Publish_name`, from names of services to ports.
//!
//! `mpirun` keeps one for all of its worlds, and a process without `mpirun` keeps its own.

use std::collections::HashMap;

use crate::wire::Message;

/// Why a request about a name was declined.
#[derive(Debug, thiserror::Error)]
pub enum NameError {
    /// The name is taken.
    #[error("the name {0:?} is already published")]
    Taken(String),
    /// The name is not in the table.
    #[error("the name {0:?} is not published in this job")]
    Unpublished(String),
}

/// Published names and their ports.
#[derive(Default)]
pub struct NameTable(HashMap<String, String>);

impl NameTable {
    /// Carries out `publish_name`, `unpublish_name` or `lookup_name`. Only a lookup gives a port.
    pub fn serve(&mut self, request: &Message) -> Result<Option<String>, NameError> {
        let service = request.text("service");
        match (request.command(), self.0.get(&service)) {
            ("publish_name", None) => Ok(self.0.insert(service, request.text("port"))),
            ("publish_name", Some(_)) => Err(NameError::Taken(service)),
            (_, None) => Err(NameError::Unpublished(service)),
            ("lookup_name", Some(port)) => Ok(Some(port.clone())),
            _ => Ok(self.0.remove(&service).and(None)),
        }
    }

    pub(crate) fn into_entries(self) -> impl Iterator<Item = (String, String)> {
        self.0.into_iter()
    }
}
