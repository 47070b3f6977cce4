//! A daemon: a node that takes its orders from a parent.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd};

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrIn6, sockopt};
use trunkline_bootstrap::host_name;

use super::greeting::{Greeting, VERSION, own_addresses};
use super::link::{Ending, Link};
use super::secure::{HANDSHAKE_BYTES, Keys, PublicKey, SILENCE};
use crate::mailbox::{Event, Mailbox, lock};
use crate::node::Node;
use crate::protocol::{Addressed, Failure, Order, Report};
use crate::resources::{NO_THREAD, spawn_thread, with_limit};
use crate::signals;

/// How long a daemon waits for its parent's first call.
const FIRST_CONTACT: Duration = Duration::from_secs(60);
/// A parent that closes its connection and does not call again within this time is dead.
const CLOSED_GRACE: Duration = Duration::from_millis(1200);
/// Callers that have not spoken yet; past this the oldest is dropped.
const MAX_SILENT_CALLERS: usize = 128;

/// Runs this host's part of a job.
pub fn serve(parent_key: &OsStr) -> Result<()> {
    let parent_key = hex::FromHex::from_hex(parent_key.as_encoded_bytes()).ok();
    let parent_key = parent_key.context("--daemon is for mpirun's own use")?;
    let mut node = Node::new()?;
    let listener = listen()
        .map_err(with_limit)
        .context("cannot listen for mpirun")?;
    let parent = Arc::new(Parent {
        keys: Keys::generate()?,
        key: parent_key,
        link: Link::default(),
        mailbox: node.mailbox.clone(),
        link_timeout: Mutex::new(FIRST_CONTACT),
    });
    let greeting = Greeting {
        version: VERSION.to_owned(),
        node: std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| "-".to_owned()),
        key: parent.keys.public,
        port: listener.local_addr()?.port(),
        addresses: own_addresses(),
    };
    let answering = parent.clone();
    spawn_thread(move || answering.answer_calls(&listener))?;
    io::stdout().write_all(format!("{greeting}\n").as_bytes())?;
    relay(&mut node, &parent)
}

fn relay(node: &mut Node, parent: &Parent) -> Result<()> {
    let (mut orphaned, mut said_goodbye) = (false, false);
    while !(orphaned && node.is_finished()) {
        if node.is_finished() && !std::mem::replace(&mut said_goodbye, true) {
            parent.link.send(&None::<Report>);
        }
        for event in node.wait(None)? {
            match event {
                Event::Report(report) => parent.link.send(&Some(report)),
                // SIGHUP only means that ssh's connection has broken, which the link survives.
                Event::Signal(signal)
                    if signal != Signal::SIGHUP && signals::ENDING.contains(&signal) =>
                {
                    let cause = signals::describe(signal as i32);
                    let message =
                        format!("the daemon on host {} was ended by {cause}", host_name());
                    let failure = Failure {
                        status: signals::status(signal as i32),
                        message,
                    };
                    parent.link.send(&Some(Report::Failed(failure)));
                    orphaned |= parent.link.generation() == 0;
                    node.broadcast(Order::End {
                        signal: signal as i32,
                        grace: CLOSED_GRACE,
                    });
                }
                Event::ParentGone => {
                    orphaned = true;
                    node.broadcast(Order::End {
                        signal: libc::SIGKILL,
                        grace: Duration::ZERO,
                    });
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Listens on every address of both families, or of IPv4 where the kernel has no other.
fn listen() -> io::Result<TcpListener> {
    let both = || {
        let fd = socket::socket(
            AddressFamily::Inet6,
            SockType::Stream,
            SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        socket::setsockopt(&fd, sockopt::Ipv6V6Only, &false)?;
        let any = std::net::SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, 0, 0, 0);
        socket::bind(fd.as_raw_fd(), &SockaddrIn6::from(any))?;
        socket::listen(&fd, Backlog::MAXCONN).map(|()| TcpListener::from(fd))
    };
    let listener = both().or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

struct Parent {
    keys: Keys,
    key: PublicKey,
    link: Link,
    mailbox: Mailbox,
    link_timeout: Mutex<Duration>,
}

impl Parent {
    /// Strangers cost a descriptor each, up to a limit, and never a thread.
    fn answer_calls(self: Arc<Self>, listener: &TcpListener) {
        let (started, stdout) = (Instant::now(), io::stdout());
        let mut callers = VecDeque::<TcpStream>::new();
        loop {
            let is_adopted = self.link.generation() > 0;
            let sockets = callers.iter().map(AsFd::as_fd).chain([listener.as_fd()]);
            let mut watched: Vec<_> = sockets
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
                .collect();
            if !is_adopted {
                watched.push(PollFd::new(stdout.as_fd(), PollFlags::empty()));
            }
            let _ = poll(&mut watched, (!is_adopted).then_some(1000u16));
            let ready: Vec<bool> = watched.iter().map(|fd| fd.any() == Some(true)).collect();
            let agent_is_gone = !is_adopted && ready.last() == Some(&true);
            if self.link.generation() == 0 && (agent_is_gone || started.elapsed() > FIRST_CONTACT) {
                return self.mailbox.post(Event::ParentGone);
            }
            for (caller, has_spoken) in std::mem::take(&mut callers).into_iter().zip(ready) {
                if has_spoken {
                    self.clone().check(caller);
                } else {
                    callers.push_back(caller);
                }
            }
            if let Ok((caller, _)) = listener.accept() {
                // It becomes readable only when the whole first message has come.
                let _ = socket::setsockopt(&caller, ReceiveLowWater, &HANDSHAKE_BYTES);
                callers.push_back(caller);
                callers.drain(..callers.len().saturating_sub(MAX_SILENT_CALLERS));
            }
        }
    }

    fn check(self: Arc<Self>, caller: TcpStream) {
        let _ = socket::setsockopt(&caller, ReceiveLowWater, &1);
        let Ok(connection) = self.keys.handshake(caller, &self.key, false) else {
            return;
        };
        let parent = self.clone();
        let serving = spawn_thread(move || {
            // Of the connections that the parent opens, it uses one.
            if let Ok(session) = self.link.accept(connection) {
                let generation = session.generation();
                match session.run(|addressed| self.deliver(addressed)) {
                    Ok(()) => self.mailbox.post(Event::ParentGone),
                    Err(error) if error.kind() == NO_THREAD => self.give_up(error),
                    Err(error) => self.await_return(generation, self.link.ending(&error)),
                }
            }
        });
        serving.unwrap_or_else(|error| parent.give_up(error));
    }

    /// Without its threads the link cannot carry the cause, so the agent does.
    fn give_up(&self, error: io::Error) {
        crate::complain(error.into());
        self.mailbox.post(Event::ParentGone);
    }

    /// Returns whether more is to come.
    fn deliver(&self, addressed: Addressed) -> bool {
        match &addressed.order {
            Order::Adopt { settings, .. } => *lock(&self.link_timeout) = settings.link_timeout,
            Order::Dismiss => return false,
            _ => {}
        }
        self.mailbox.post(Event::Order(addressed));
        true
    }

    /// Gives the parent time to replace connection number `generation`.
    fn await_return(&self, generation: u64, ending: Ending) {
        // The parent may notice the break later than we did.
        let patience = *lock(&self.link_timeout) + SILENCE;
        match ending {
            Ending::Closed => thread::sleep(CLOSED_GRACE),
            // A parent that has ended takes its agent along, which closes our output.
            Ending::Reset => {
                let stdout = io::stdout();
                let mut agent = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
                let _ = poll(&mut agent, patience.try_into().unwrap_or(PollTimeout::MAX));
                thread::sleep(CLOSED_GRACE);
            }
            Ending::Lost => thread::sleep(patience),
        }
        if self.link.generation() == generation {
            self.mailbox.post(Event::ParentGone);
        }
    }
}

use nix::{setsockopt_impl, sockopt_impl};
sockopt_impl!(
    /// `SO_RCVLOWAT`.
    ReceiveLowWater,
    SetOnly,
    libc::SOL_SOCKET,
    libc::SO_RCVLOWAT,
    usize
);
