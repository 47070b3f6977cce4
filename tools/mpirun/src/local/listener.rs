//! Another PMI socket for a rank whose wrapper has closed the inherited one, as Python's does.
//!
//! The kernel says which process calls, and its ancestors say which rank that is, so there is no
//! secret to keep.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::SystemTime;

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Pid;
use trunkline_bootstrap::{host_name, limits, processes};

use super::Local;
use crate::protocol::{Failure, Report};

/// No rank has this token.
pub const TOKEN: u64 = u64::MAX;

/// An abstract socket, which leaves no file behind and reaches no network.
pub struct Listener {
    socket: UnixListener,
    name: String,
}

impl Listener {
    pub fn new(epoll: &Epoll) -> io::Result<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("trunkline-pmi-{}-{:x}", Pid::this(), now.as_nanos());
        let socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        socket.set_nonblocking(true)?;
        epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, TOKEN))?;
        Ok(Self { socket, name })
    }

    pub fn address(&self) -> OsString {
        self.name.clone().into()
    }
}

impl Local {
    pub(super) fn on_call(&mut self) {
        match self.listener.as_ref().map(|it| it.socket.accept()) {
            Some(Ok((caller, _))) => _ = self.admit(caller),
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => {
                self.listener = None;
                let (host, cause) = (host_name(), limits::describe(&error));
                let message = format!("on {host}: cannot accept a rank's call: {cause}");
                self.reports.push(Report::Failed(Failure::new(message)));
            }
            _ => {}
        }
    }

    /// Hangs up on a process that belongs to no rank, or whose rank has an MPI process already.
    fn admit(&mut self, caller: UnixStream) -> Option<()> {
        let pid = getsockopt(&caller, PeerCredentials).ok()?.pid();
        let rank_of = |pid| self.by_pid.get(&Pid::from_raw(pid)).copied();
        let id = processes::lineage(pid).find_map(rank_of)?;
        // The wrapper's previous program may have said that it has finalised.
        while self.serve(id) {}
        let connection = &mut self.ranks.get_mut(&id)?.pmi;
        connection.replace(caller, id, &self.requests).ok()
    }
}
