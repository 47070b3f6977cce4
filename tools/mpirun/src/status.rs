//! Implements both ends of `mpirun --status`, which asks a running job's launcher what its ranks
//! do.
//!
//! The launcher listens on an abstract socket, which leaves no file behind and reaches no network.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{UnixCredentials, getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;

use crate::events::{Event, EventQueue};
use crate::resources::spawn_thread;

const NAME: &str = "trunkline-mpirun-";
const TIMEOUT: Duration = Duration::from_secs(30);

fn address(pid: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{NAME}{pid}"))
}

fn peer(stream: &UnixStream) -> Option<UnixCredentials> {
    getsockopt(stream, PeerCredentials).ok()
}

/// Posts an event for each request of this user's or root's. The job runs even if that fails.
pub fn listen(events: EventQueue) {
    let Ok(listener) = address(std::process::id()).and_then(|it| UnixListener::bind_addr(&it))
    else {
        return;
    };
    let is_entitled = |asker: &UnixStream| {
        peer(asker).is_some_and(|peer| [0, geteuid().as_raw()].contains(&peer.uid()))
    };
    let _ = spawn_thread(move || {
        loop {
            match listener.accept() {
                Ok((asker, _)) if is_entitled(&asker) => events.post(Event::StatusAsked(asker)),
                Ok(_) => {}
                // Descriptors may be short for a while.
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
    });
}

/// Answers a request, without waiting for a reader that stalls.
pub fn reply(asker: UnixStream, text: String) {
    let request = Arc::new((asker, text));
    let answer = move |patience| {
        let (asker, text) = &*request;
        let _ = (asker.set_write_timeout(Some(patience)))
            .and_then(|()| (&mut &*asker).write_all(text.as_bytes()));
    };
    let patiently = answer.clone();
    if spawn_thread(move || patiently(TIMEOUT)).is_err() {
        answer(Duration::from_millis(100));
    }
}

/// An answer has both parts, with a [`SEPARATOR`] between them.
#[derive(Clone, Copy)]
pub enum Part {
    Summary,
    List,
}

pub const SEPARATOR: char = '\0';

/// Prints the status of the job whose `mpirun` has this process id, or of all the user's jobs here.
pub fn show(pid: Option<u32>, part: Part) -> Result<()> {
    let answers = match pid {
        Some(pid) => vec![(pid, ask(pid)?)],
        None => (launchers()?.into_iter())
            .filter_map(|pid| Some((pid, ask(pid).ok()?)))
            .collect(),
    };
    ensure!(
        !answers.is_empty(),
        "no job of yours answers; run this on the host where its mpirun runs"
    );
    for (pid, answer) in answers {
        let answer = answer
            .split(SEPARATOR)
            .nth(part as usize)
            .unwrap_or(&answer);
        write!(io::stdout(), "mpirun {pid}: {answer}")?;
    }
    Ok(())
}

fn ask(pid: u32) -> Result<String> {
    let stream = UnixStream::connect_addr(&address(pid)?).ok();
    // Anybody can take a name, but not a process id.
    let stream = stream.filter(|it| peer(it).is_some_and(|peer| peer.pid() as u32 == pid));
    let Some(mut stream) = stream else {
        bail!("process {pid} is no mpirun on this host; give the id of the job's mpirun");
    };
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut answer = String::new();
    (stream.read_to_string(&mut answer))
        .with_context(|| format!("mpirun {pid} does not answer; is it stopped?"))?;
    ensure!(
        !answer.is_empty(),
        "mpirun {pid} has just ended, or belongs to another user"
    );
    Ok(answer)
}

/// The launchers that listen on this host and whose processes are the user's, or all for root.
fn launchers() -> Result<Vec<u32>> {
    use std::os::unix::fs::MetadataExt;
    let sockets = fs::read("/proc/net/unix").context("cannot list the jobs; give a process id")?;
    let sockets = String::from_utf8_lossy(&sockets);
    let named = sockets.lines().filter_map(|line| line.rsplit_once(NAME));
    let mut pids: Vec<u32> = named.filter_map(|(_, pid)| pid.parse().ok()).collect();
    pids.sort_unstable();
    pids.dedup();
    let owner = |pid: &u32| fs::metadata(format!("/proc/{pid}")).map(|process| process.uid());
    pids.retain(|pid| owner(pid).is_ok_and(|uid| geteuid().is_root() || uid == geteuid().as_raw()));
    Ok(pids)
}
