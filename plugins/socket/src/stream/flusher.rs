//! A thread that sends what is left in send queues while the program computes.
//!
//! It starts when something is first left behind. It looks at each send queue in use once a tick,
//! so a burst costs no wake-up, and it sleeps for good once they have all been quiet for a while.

use super::{Backlog, Channel};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(1);
/// The pace while every socket left is full and its peer does not read.
const STALLED_TICK: Duration = Duration::from_millis(20);
/// After this many ticks without activity, a send queue counts as quiet.
const QUIET_TICKS: u32 = 20;

struct Worker {
    channels: Sender<Weak<Channel>>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
pub(crate) struct Flusher(OnceLock<Option<Worker>>);

impl Flusher {
    /// Has the thread watch `channel`, and returns false if there can be no thread.
    #[cold]
    pub fn watch(&self, channel: &Arc<Channel>) -> bool {
        let warn = |cause: &io::Error| {
            log::warn!(
                "cannot start the flusher thread ({cause}), so data that a socket does not take at \
                 once waits for the next MPI call; raise ulimit -u, ulimit -v or the cgroup's pids.max"
            );
        };
        let worker = self.0.get_or_init(|| spawn().inspect_err(warn).ok());
        let send = |worker: &Worker| worker.channels.send(Arc::downgrade(channel)).is_ok();
        worker.as_ref().is_some_and(send)
    }
}

impl Drop for Flusher {
    fn drop(&mut self) {
        if let Some(Worker { channels, thread }) = self.0.take().flatten() {
            drop(channels);
            let _ = thread.join();
        }
    }
}

fn spawn() -> io::Result<Worker> {
    let (channels, arrivals) = mpsc::channel();
    // The thread inherits this mask, so the program's signals never land on it.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let builder = thread::Builder::new().name("trunkline-flush".into());
    let thread = builder.spawn(move || run(&arrivals));
    mask.thread_set_mask()?;
    Ok(Worker {
        channels,
        thread: thread?,
    })
}

struct Watch {
    channel: Weak<Channel>,
    activity: u32,
    quiet_ticks: u32,
}

impl Watch {
    /// Flushes the send queue if that is due, and returns whether to go on watching it.
    fn tend(&mut self) -> bool {
        let Some(channel) = self.channel.upgrade() else {
            return false;
        };
        let mut send_queue = channel.send_queue();
        match send_queue.backlog {
            Backlog::Empty => {}
            // The module itself is feeding the socket.
            Backlog::Blocked if send_queue.activity != self.activity => {}
            Backlog::Held | Backlog::Blocked => send_queue.flush(&channel.socket),
        }
        let moved =
            std::mem::replace(&mut self.activity, send_queue.activity) != send_queue.activity;
        self.quiet_ticks = if moved { 0 } else { self.quiet_ticks + 1 };
        send_queue.watched = self.quiet_ticks < QUIET_TICKS;
        send_queue.watched || (send_queue.backlog != Backlog::Empty && send_queue.failure.is_none())
    }
}

fn run(arrivals: &Receiver<Weak<Channel>>) {
    let mut watches: Vec<Watch> = Vec::new();
    loop {
        let first = if watches.is_empty() {
            arrivals.recv().map_err(RecvTimeoutError::from)
        } else if watches.iter().all(|watch| watch.quiet_ticks >= QUIET_TICKS) {
            arrivals.recv_timeout(STALLED_TICK)
        } else {
            arrivals.recv_timeout(Duration::ZERO)
        };
        if matches!(first, Err(RecvTimeoutError::Disconnected)) {
            return;
        }
        thread::sleep(TICK);
        for channel in first.into_iter().chain(arrivals.try_iter()) {
            watches.retain(|watch| !watch.channel.ptr_eq(&channel));
            watches.push(Watch {
                channel,
                activity: 0,
                quiet_ticks: 0,
            });
        }
        watches.retain_mut(Watch::tend);
    }
}
