//! Decides which sockets to read, and when.
//!
//! Asking epoll first costs a second system call per message. So the connections that spoke last
//! are hot: each poll simply reads them. A module where nothing has happened for a while is cold,
//! and only thorough polls look at it.

use super::Module;
use super::peer::Remote;
use crate::Protocol;
use crate::poller::{Source, WRITE};
use nix::sys::epoll::EpollEvent;
use trunkline_plugin_sdk::{Result, Sink};

const MAX_HOT: usize = 2;
/// How many polls a socket stays hot, or epoll stays in use, without an event.
const WARM_POLLS: u32 = 1024;
/// How many polls lie between two looks at epoll while it has lately had events, and otherwise.
const EPOLL_PERIODS: (u32, u32) = (2, 32);
/// After this many reads without a sleep, a hot socket leaves epoll, which taxes each packet.
const DIRECT_AFTER: u32 = 64;
const EVENTS_PER_POLL: usize = 64;

#[derive(Clone, Copy)]
struct Hot {
    slot: usize,
    hits: u32,
    misses: u32,
}

#[derive(Default)]
pub(super) struct Heat {
    hot: [Option<Hot>; MAX_HOT],
    /// For how many more polls epoll is likely to have events.
    eventful_polls: u32,
    polls_since_epoll: u32,
}

impl Heat {
    #[inline]
    pub fn is_cold(&self) -> bool {
        self.eventful_polls == 0 && self.hot.iter().all(Option::is_none)
    }

    pub fn expect_events(&mut self) {
        self.eventful_polls = WARM_POLLS;
    }

    fn position(&self, slot: usize) -> Option<usize> {
        let is_slot = |hot: &Option<Hot>| hot.is_some_and(|hot| hot.slot == slot);
        self.hot.iter().position(is_slot)
    }

    pub fn forget(&mut self, slot: usize) {
        if let Some(position) = self.position(slot) {
            self.hot[position] = None;
        }
    }

    /// Counts a poll, and returns whether it should ask epoll.
    #[inline]
    fn epoll_is_due(&mut self, others_are_connected: bool) -> bool {
        self.polls_since_epoll += 1;
        if self.eventful_polls == 0 {
            return others_are_connected && self.polls_since_epoll >= EPOLL_PERIODS.1;
        }
        self.eventful_polls -= 1;
        self.polls_since_epoll >= EPOLL_PERIODS.0
    }
}

impl<P: Protocol> Module<P> {
    pub(super) fn poll(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32> {
        let mut events = 0;
        for position in 0..MAX_HOT {
            // A thorough poll learns from epoll about the sockets that are still in it.
            if let Some(hot) = self.heat.hot[position]
                && (!thorough || hot.hits >= DIRECT_AFTER)
            {
                events += self.read_hot(position, hot.slot, sink);
                if events != 0 && !thorough {
                    // The host may have what it waits for. The other socket goes first next time.
                    self.heat.hot.rotate_left(position + 1);
                    return Ok(events);
                }
            }
        }
        let hot = self.heat.hot.iter().flatten().count();
        let in_use = self.reception.is_open() || !self.peers.is_empty();
        if (thorough || self.heat.epoll_is_due(self.connections > hot)) && in_use {
            events += self.handle_events(sink)?;
        }
        Ok(events)
    }

    #[inline]
    fn read_hot(&mut self, position: usize, slot: usize, sink: &mut Sink<'_>) -> u32 {
        let reads = self.read(slot, sink);
        let Some(hot) = &mut self.heat.hot[position] else {
            return reads;
        };
        if reads == 0 {
            hot.misses += 1;
            if hot.misses == WARM_POLLS {
                self.cool(position);
            }
        } else {
            hot.misses = 0;
            hot.hits = hot.hits.saturating_add(1);
            if hot.hits == DIRECT_AFTER {
                self.set_polled_directly(slot, true);
            }
        }
        reads
    }

    /// Reads one connection, and returns how many things happened.
    #[inline]
    pub(super) fn read(&mut self, slot: usize, sink: &mut Sink<'_>) -> u32 {
        let Some(connection) = self.peers.get_mut(slot).and_then(Remote::connection) else {
            return 0;
        };
        let socket = &connection.channel.socket;
        let outcome = connection.inbox.receive(socket, &mut self.staging, sink);
        outcome.unwrap_or_else(|cause| {
            self.lose(slot, cause, sink);
            1
        })
    }

    fn set_polled_directly(&mut self, slot: usize, directly: bool) {
        if let Some(connection) = self.peers[slot].connection() {
            connection.polled_directly = directly;
            connection.update_interest(&self.station.poller, slot);
        }
    }

    fn cool(&mut self, position: usize) {
        if let Some(hot) = self.heat.hot[position].take() {
            self.set_polled_directly(hot.slot, false);
        }
    }

    /// Makes a connection hot, in place of the one that has been silent longest.
    fn warm(&mut self, slot: usize) {
        if self.heat.position(slot).is_some() {
            return;
        }
        if self.heat.hot.iter().all(Option::is_some) {
            self.heat.expect_events();
        }
        let silence =
            |&position: &usize| self.heat.hot[position].map_or(u32::MAX, |hot| hot.misses);
        let position = (0..MAX_HOT).max_by_key(silence).unwrap_or(0);
        self.cool(position);
        self.heat.hot[position] = Some(Hot {
            slot,
            hits: 0,
            misses: 0,
        });
    }

    /// Puts the hot sockets back into epoll, so that they end a sleep.
    pub(super) fn watch_hot_sockets(&mut self) {
        for position in 0..MAX_HOT {
            if let Some(hot) = &mut self.heat.hot[position] {
                hot.hits = 0;
                let slot = hot.slot;
                self.set_polled_directly(slot, false);
            }
        }
    }

    #[inline(never)]
    fn handle_events(&mut self, sink: &mut Sink<'_>) -> Result<u32> {
        self.heat.polls_since_epoll = 0;
        let mut events = [EpollEvent::empty(); EVENTS_PER_POLL];
        let count = self.station.poller.ready(&mut events);
        let mut happened = 0;
        let mut timer_fired = false;
        for event in &events[..count] {
            match Source::of(event) {
                Source::Connection(slot) => {
                    happened += self.serve(slot, event, sink);
                    continue;
                }
                Source::Timer => {
                    timer_fired = true;
                    continue;
                }
                Source::Listener(family) => self.accept(family)?,
                Source::Caller(fd) => self.hear_caller(fd, sink),
                Source::Attempt(slot, fd) => self.hear_attempt(slot, fd, sink),
            }
            self.heat.expect_events();
            happened += 1;
        }
        // After the program has computed for long, answers that wait here must beat the deadlines.
        if timer_fired && count < EVENTS_PER_POLL {
            happened += self.tick(sink);
        }
        Ok(happened)
    }

    fn serve(&mut self, slot: usize, event: &EpollEvent, sink: &mut Sink<'_>) -> u32 {
        let writable = event.events().contains(WRITE);
        if writable {
            self.drain(slot);
            self.heat.expect_events();
        }
        let reads = match event.events() {
            WRITE => 0,
            _ => self.read(slot, sink),
        };
        if reads != 0
            && self
                .peers
                .get_mut(slot)
                .and_then(Remote::connection)
                .is_some()
        {
            self.warm(slot);
        }
        reads + u32::from(writable)
    }
}
