//! The names of `MPI_Publish_name` and `MPI_Lookup_name`.
//!
//! The launcher knows a name on all of its hosts. For the user's other jobs on the publisher's
//! host, a thread answers at an abstract socket, which leaves nothing behind when the process dies.

use super::keys::derive;
use super::port_name::MAX_LEN;
use crate::api::RuntimeLocal;
use crate::error::Error;
use crate::lock::lock;
use crate::runtime::Runtime;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;
use socket2::SockRef;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use trunkline_bootstrap::Error::{NeedsMpirun, Refused};
use trunkline_bootstrap::limits;

/// How long a publisher may take to answer, as when it is stopped.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after a failure to accept, such as a lack of descriptors.
const RETRY_MILLISECONDS: u8 = 50;

/// Answers for one name until it is dropped.
struct NameServer {
    listener: Arc<UnixListener>,
    thread: Option<JoinHandle<()>>,
}

static SERVERS: RuntimeLocal<Mutex<BTreeMap<String, NameServer>>> =
    RuntimeLocal::new(Mutex::default);

fn address(service: &str) -> io::Result<SocketAddr> {
    let token = hex::encode(derive("name", service.as_bytes()));
    SocketAddr::from_abstract_name(format!("trunkline-name-{}-{token}", geteuid()))
}

fn is_own_user(stream: &UnixStream) -> bool {
    getsockopt(stream, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

impl NameServer {
    fn start(service: &str, port: &str) -> io::Result<Self> {
        let listener = Arc::new(UnixListener::bind_addr(&address(service)?)?);
        let (shared, port) = (listener.clone(), port.to_owned());
        // The thread inherits this mask, and so never takes the program's signals.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let thread = thread::Builder::new()
            .name("trunkline-names".into())
            .spawn(move || answer(&shared, &port));
        mask.thread_set_mask()?;
        Ok(Self {
            listener,
            thread: Some(thread?),
        })
    }
}

fn answer(listener: &UnixListener, port: &str) {
    for caller in listener.incoming() {
        match caller {
            Ok(caller) if is_own_user(&caller) => {
                let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
                let _left = SockRef::from(&caller).send_with_flags(port.as_bytes(), flags);
            }
            Ok(_) => {}
            // A lack of descriptors hides that the listener has been shut.
            Err(_) if is_shut_soon(listener) => return,
            Err(_) => {}
        }
    }
}

fn is_shut_soon(listener: &UnixListener) -> bool {
    let mut hangup = [PollFd::new(listener.as_fd(), PollFlags::empty())];
    poll(&mut hangup, RETRY_MILLISECONDS) == Ok(1)
}

impl Drop for NameServer {
    fn drop(&mut self) {
        if SockRef::from(&*self.listener)
            .shutdown(Shutdown::Both)
            .is_ok()
        {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

fn ask_publisher(service: &str) -> io::Result<String> {
    let stream = UnixStream::connect_addr(&address(service)?)?;
    if !is_own_user(&stream) {
        return Err(io::Error::other("another user answers for it"));
    }
    stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    io::read_to_string(stream.take(MAX_LEN as u64))
}

/// Makes `port` known as `service` under this launcher, and to this user's jobs on this host.
pub fn publish_name(service: &str, port: &str) -> Result<(), Error> {
    if port.is_empty() || port.len() > MAX_LEN {
        let text = format!("a port name has 1 to {MAX_LEN} bytes, not {}", port.len());
        return Err(Error::new(text));
    }
    let server = NameServer::start(service, port).map_err(|cause| {
        Error::new(match cause.kind() {
            ErrorKind::AddrInUse => format!("the name {service:?} is already published"),
            _ => format!(
                "cannot publish the name {service:?}: {}",
                limits::describe(&cause)
            ),
        })
    })?;
    match Runtime::current()
        .launcher
        .lock()?
        .publish_name(service, port)
    {
        Err(NeedsMpirun(_)) => Ok(()),
        outcome => outcome,
    }?;
    lock(SERVERS.get()).insert(service.to_owned(), server);
    Ok(())
}

/// Withdraws a name that this process has published.
pub fn unpublish_name(service: &str) -> Result<(), Error> {
    let unknown = || {
        Error::new(format!(
            "this process has not published the name {service:?}"
        ))
    };
    lock(SERVERS.get()).remove(service).ok_or_else(unknown)?;
    match Runtime::current().launcher.lock()?.unpublish_name(service) {
        Err(NeedsMpirun(_)) => Ok(()),
        outcome => outcome,
    }
    .map_err(Error::from)
}

pub(super) fn unpublish_all() {
    let services: Vec<_> = lock(SERVERS.get()).keys().cloned().collect();
    for service in services {
        // A launcher that is gone has forgotten them.
        let _gone = unpublish_name(&service);
    }
}

/// The port that is published as `service`.
pub fn look_up_name(service: &str) -> Result<String, Error> {
    let known = match Runtime::current().launcher.lock()?.lookup_name(service) {
        Err(NeedsMpirun(_) | Refused(_)) => Ok(None),
        outcome => outcome.map(Some),
    }?;
    match known.map_or_else(|| ask_publisher(service), Ok) {
        Ok(port) if !port.is_empty() => Ok(port),
        Err(cause) if cause.kind() != ErrorKind::ConnectionRefused => Err(Error::new(format!(
            "cannot look up the name {service:?}: {}",
            match cause.kind() {
                ErrorKind::WouldBlock => "its publisher does not answer".to_owned(),
                _ => limits::describe(&cause),
            }
        ))),
        _ => Err(Error::new(format!(
            "the name {service:?} is published neither in this job nor by this user on this host"
        ))),
    }
}
