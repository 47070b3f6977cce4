//! Running a program's body between the start and the end of MPI.

use std::sync::Arc;

use super::Communicator;
use super::profile::{Kind, Profiled, Subject};
use crate::raw::{self, Class, Config, Error, ThreadLevel};

/// Starts MPI, runs `body` with the world communicator, and ends MPI. A process can do this once.
///
/// If `body` fails or panics, MPI is left as it is, since the other ranks may be waiting for this
/// one; when the process exits, the launcher ends the whole job.
#[track_caller]
pub fn run<T, E: From<Error>>(body: impl FnOnce(&Communicator) -> Result<T, E>) -> Result<T, E> {
    Builder::new().run(body)
}

/// Settings for [`run`].
///
/// ```
/// let builder = trunkline::Builder::new().parameter("btl", "self,tcp");
/// let route = builder.run(|world| world.route(world.rank()))?;
/// assert_eq!(route.transport, "self");
/// # Ok::<(), trunkline::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder(Config);

impl Builder {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets several threads communicate at once; see [`Communicator::share`].
    pub fn threads(mut self) -> Self {
        self.0.threads = ThreadLevel::Multiple;
        self
    }

    /// Sets an MCA parameter, ahead of the command line, the environment and files.
    pub fn parameter(mut self, name: &str, value: impl ToString) -> Self {
        self.0.parameters.push((name.to_owned(), value.to_string()));
        self
    }

    /// Like [`run`], with these settings.
    #[track_caller]
    pub fn run<T, E: From<Error>>(
        self,
        body: impl FnOnce(&Communicator) -> Result<T, E>,
    ) -> Result<T, E> {
        raw::init(self.0)?;
        let users = Arc::new(());
        let value = body(&Communicator::new(raw::world()?.clone(), users.clone()))?;
        if Arc::into_inner(users).is_none() {
            let message = "a communicator outlives the body of run; drop it before the body ends";
            return Err(Error::new(Class::Comm, message).into());
        }
        let _call = Profiled::new(&"MPI_Finalize", || Subject(Kind::Other, 0), 0);
        raw::finalize()?;
        Ok(value)
    }
}
