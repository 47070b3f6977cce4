//! The session model, in which a library starts MPI for itself and makes its groups from process
//! sets.

use super::error::fail;
use super::group::{PROCESS_SETS, process_set};
use super::{Errhandler, Group, Guarded, Info, Result, SendBuffer, ThreadLevel, runtime};

/// One user's hold on MPI, independent of [`init`](super::init) and of other sessions.
pub struct Session {
    level: ThreadLevel,
    errhandler: Guarded<Errhandler>,
    send_buffer: SendBuffer,
    open: Guarded<bool>,
}

impl Session {
    /// The names of the process sets.
    pub const PSETS: [&str; 2] = PROCESS_SETS;

    /// Opens a session. Its thread level is the hint `thread_level`, or else the highest.
    pub fn new(info: &Info, errhandler: Errhandler) -> Result<Self> {
        let name = (info.get("thread_level")).unwrap_or(ThreadLevel::Multiple.name());
        let Some(wanted) = ThreadLevel::ALL.iter().find(|level| level.name() == name) else {
            fail!(
                InfoValue,
                "{name:?} is no thread level; use a name like MPI_THREAD_SINGLE"
            );
        };
        runtime::acquire_for_session()?;
        Ok(Self {
            level: wanted.granted(),
            errhandler: Guarded::new(errhandler),
            send_buffer: SendBuffer::new(),
            open: Guarded::new(true),
        })
    }

    /// Closes the session.
    pub fn finalize(&self) -> Result<()> {
        if !self.open.with(std::mem::take) {
            fail!(Session, "the session was finalised before");
        }
        self.send_buffer.flush_for_good().and(runtime::release())
    }

    /// The hints in effect.
    pub fn info(&self) -> Info {
        Info::from_iter([
            ("thread_level", self.level.name()),
            ("mpi_memory_alloc_kinds", "mpi,system"),
        ])
    }

    /// The members of a process set.
    pub fn group(&self, pset: &str) -> Result<Group> {
        let mut group = process_set(pset)?;
        group.send_buffer = Some(self.send_buffer.clone());
        Ok(group)
    }

    /// The properties of a process set.
    pub fn pset_info(&self, pset: &str) -> Result<Info> {
        let size = process_set(pset)?.size().to_string();
        Ok(Info::from_iter([("mpi_size", size)]))
    }

    /// The error handler.
    pub fn errhandler(&self) -> Errhandler {
        self.errhandler.with(|handler| handler.clone())
    }

    /// Replaces the error handler.
    pub fn set_errhandler(&self, errhandler: Errhandler) {
        self.errhandler
            .with(|own| std::mem::replace(own, errhandler));
    }

    /// The buffer for buffered sends on this session's communicators.
    pub fn send_buffer(&self) -> &SendBuffer {
        &self.send_buffer
    }
}
