//! A thread that answers pings, whatever the program is doing.
//!
//! Only a rank that makes progress answers other datagrams. A sender that hears nothing pings this
//! thread, to tell a peer that computes from a dead path. The thread sleeps until then.

use crate::datagrams::{Datagrams, FLUSH_TIME};
use crate::handshake::{Message, SignedPacket};
use crate::pool::Counts;
use crate::port::Port;
use crate::verbs::Completions;
use crate::verbs::sys::ibv_wc;
use crate::work::Work;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{io, process};
use trunkline_plugin_sdk::Process;

/// The buffers in each direction, at first. A ping that finds none is repeated.
pub const BUFFERS: u32 = 16;
/// Many ranks may wait for one, and whichever loses too many pings in a row gives it up.
const MOST_PINGS: u32 = 1024;
/// What the module adds to the counter by which it tells the thread something.
const RESTART: u64 = 1;
const STOP: u64 = 1 << 32;

pub struct Responder {
    pub queue_pair: u32,
    orders: Arc<EventFd>,
    /// With the process that has it, which a child is not.
    thread: Option<(JoinHandle<()>, u32)>,
}

struct Server {
    datagrams: Datagrams,
    completions: Completions,
    unanswered: VecDeque<SignedPacket>,
    port: Arc<Port>,
    process: Process,
    orders: Arc<EventFd>,
}

impl Responder {
    pub fn start(port: Arc<Port>, process: Process) -> io::Result<Self> {
        let orders = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let limits = &port.device.limits;
        let up_to = |most| Counts {
            first: BUFFERS,
            most,
        };
        let receives = up_to(MOST_PINGS).within(limits.max_srq_wr.min(limits.max_cqe / 2) as u32);
        let sends = up_to(BUFFERS).within(limits.max_qp_wr as u32);
        let completions = Completions::new(&port.device, receives.most + sends.most)?;
        let datagrams = Datagrams::new(&port, &completions, receives, sends)?;
        let queue_pair = datagrams.number();
        let mut server = Server {
            datagrams,
            completions,
            unanswered: VecDeque::new(),
            port,
            process,
            orders: orders.clone(),
        };
        // The thread inherits this mask, so the program's signals never land on it.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let builder = thread::Builder::new().name("trunkline-ping".into());
        let thread = builder.stack_size(256 << 10).spawn(move || {
            if let Err(cause) = server.run() {
                log::warn!("{} answers no more pings: {cause}", server.port.name);
            }
        });
        mask.thread_set_mask()?;
        Ok(Self {
            queue_pair,
            orders,
            thread: Some((thread?, process::id())),
        })
    }

    /// Restarts the thread's queue pair, which the device has stopped or whose entries have moved.
    pub fn restart(&self) {
        if let Err(cause) = self.orders.write(RESTART) {
            log::warn!("cannot restart the answers to pings: {cause}");
        }
    }

    pub fn stop(&mut self) {
        if let Some((thread, _)) = self.thread.take_if(|(_, owner)| *owner == process::id())
            && self.orders.write(STOP).is_ok()
        {
            let _reported_by_the_thread = thread.join();
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Server {
    fn run(&mut self) -> io::Result<()> {
        let mut polled = Completions::list(2 * BUFFERS as usize);
        loop {
            self.completions.arm()?;
            let is_idle = self.take_completions(&mut polled)? == 0;
            self.answer_pings();
            if is_idle {
                self.datagrams.restart_if_due(&self.port)?;
            }
            match self.sleep(is_idle)? {
                0 => {}
                STOP.. => return Ok(()),
                _ => self.datagrams.stop(),
            }
        }
    }

    /// Takes all that there are, and counts them.
    fn take_completions(&mut self, polled: &mut Vec<ibv_wc>) -> io::Result<usize> {
        let (mut count, mut received) = (0, 0);
        loop {
            self.completions.poll(polled)?;
            if polled.is_empty() {
                break;
            }
            count += polled.len();
            for completion in polled.drain(..) {
                match Work::from_id(completion.wr_id) {
                    Work::Datagram(buffer) => {
                        received += 1;
                        let datagram = self.datagrams.received(buffer, &completion);
                        let ping = SignedPacket::unseal(datagram, &self.process.secret, |_| None);
                        let has_room = self.unanswered.len() < MOST_PINGS as usize;
                        self.unanswered.extend(ping.filter(|_| has_room));
                    }
                    Work::SentDatagram(buffer) => self.datagrams.sent(buffer, &completion),
                    Work::Send | Work::Frame(_) => {}
                }
            }
        }
        // Only the module hears the adapter's event for a queue that runs low.
        let (receives, useful) = (&mut self.datagrams.receives, 4 * received);
        while receives.may_grow() && receives.count() < useful {
            receives.grow_towards(&self.port.device, useful)?;
        }
        receives.refill().map(|()| count)
    }

    /// Answers as many as there is room for.
    fn answer_pings(&mut self) {
        if self.unanswered.is_empty() {
            return;
        }
        // A module whose program computes does not hear that its GID has moved.
        self.port.follow_tables();
        while let Some(&ping) = self.unanswered.front() {
            match self.answer(&ping) {
                Ok(false) => break,
                Ok(true) => {}
                Err(cause) => log::debug!("cannot answer a ping: {cause}"),
            }
            self.unanswered.pop_front();
            // Pings come when a path is in doubt, so the next answer should not rely on this one's.
            self.datagrams.forget_path(&ping.reply_to);
        }
    }

    /// Returns false if there is no room.
    fn answer(&mut self, ping: &SignedPacket) -> io::Result<bool> {
        let Message::Ping { to } = ping.message else {
            return Ok(true);
        };
        let pong = SignedPacket {
            from: self.process.id,
            to: ping.from,
            reply_to: to,
            message: Message::Pong,
        };
        let (datagram, back) = (pong.seal(&self.process.secret, 0), &ping.reply_to);
        (self.datagrams).send(&self.port, back, back.ud_queue_pair, [&datagram, &[]])
    }

    /// Returns the sum of the orders that have come.
    fn sleep(&self, is_idle: bool) -> io::Result<u64> {
        let timeout = match (is_idle, self.datagrams.is_stopped()) {
            (false, _) => PollTimeout::ZERO,
            (true, true) => PollTimeout::from(FLUSH_TIME.as_millis() as u16),
            (true, false) => PollTimeout::NONE,
        };
        let fds = [self.orders.as_fd(), self.completions.fd()];
        let mut fds = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut fds, timeout) {
            Ok(_) if fds[0].any() == Some(true) => Ok(self.orders.read()?),
            Ok(_) | Err(Errno::EINTR) => Ok(0),
            Err(cause) => Err(cause.into()),
        }
    }
}
