//! The [`Inspector`], which passes a node's work on stacks to a thread that it starts when needed.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SendError, Sender};
use std::time::{Duration, Instant, SystemTime};

use trunkline_symbols::Symbolizer;

use super::dying::Dying;
use super::living::{self, Subject};
use crate::events::EventQueue;
use crate::protocol::{Fatality, HostId, Report, Round};
use crate::resources::spawn_thread;

/// The thread closes its object files when it has had no work for this long.
const IDLE: Duration = Duration::from_secs(60);

enum Task {
    Call(UnixStream),
    Locate(Round, HostId, Vec<Subject>),
}

pub struct Inspector {
    /// Without it, ranks do as under other launchers.
    listener: Option<UnixListener>,
    /// The name at which dying ranks call.
    pub address: OsString,
    worker: Option<Sender<Task>>,
    events: EventQueue,
}

impl Inspector {
    pub fn new(events: EventQueue) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let address = format!(
            "trunkline-stacks-{}-{:x}",
            std::process::id(),
            now.as_nanos()
        );
        let listen = || {
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?;
            listener.set_nonblocking(true)?;
            io::Result::Ok(listener)
        };
        Self {
            listener: listen().ok(),
            address: address.into(),
            worker: None,
            events,
        }
    }

    /// When it is readable, call [`accept`](Self::accept).
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// Takes the next call, if there is one. Its stack comes as a [`Report::Stack`].
    pub fn accept(&mut self) {
        match self.listener.as_ref().map(UnixListener::accept) {
            Some(Ok((caller, _))) => _ = self.submit(Task::Call(caller)),
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => self.listener = None,
            _ => {}
        }
    }

    /// The answer comes as a [`Report::Locations`].
    pub fn locate(&mut self, round: Round, host: HostId, subjects: Vec<Subject>) {
        if let Err(SendError(Task::Locate(.., subjects))) =
            self.submit(Task::Locate(round, host, subjects))
        {
            let pids = subjects.iter().map(|it| (it.id, it.pid)).collect();
            (self.events).report(Report::Locations(round, host, vec![(Vec::new(), pids)]));
        }
    }

    /// Fails if the thread could not start, or has panicked.
    fn submit(&mut self, task: Task) -> Result<(), SendError<Task>> {
        let worker = self.worker.take().unwrap_or_else(|| {
            let ((sender, tasks), events) = (mpsc::channel(), self.events.clone());
            let _ = spawn_thread(move || work(&tasks, &events));
            sender
        });
        worker.send(task).inspect(|()| self.worker = Some(worker))
    }
}

fn work(tasks: &Receiver<Task>, events: &EventQueue) {
    let (mut symbolizer, mut dying) = (Symbolizer::default(), Dying::default());
    loop {
        let left = (dying.deadline()).map(|it| it.saturating_duration_since(Instant::now()));
        match tasks.recv_timeout(left.unwrap_or(IDLE)) {
            Ok(Task::Call(caller)) => {
                if let Some(stack) = dying.admit(caller, &mut symbolizer) {
                    let is_abort = stack.fatality == Fatality::Abort;
                    events.report(Report::Stack(Box::new(stack)));
                    if is_abort {
                        dying.release();
                    }
                }
            }
            Ok(Task::Locate(round, host, subjects)) => {
                let groups = living::locate(subjects, &mut symbolizer);
                events.report(Report::Locations(round, host, groups));
            }
            Err(RecvTimeoutError::Timeout) if left.is_some() => dying.release(),
            Err(RecvTimeoutError::Timeout) => symbolizer = Symbolizer::default(),
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
