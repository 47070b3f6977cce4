//! Decides which sockets to read, and when.
//!
//! Asking epoll first costs a second system call per message. So the connections that spoke last
//! are hot: each poll simply reads them. A module where nothing has happened for a while is cold,
//! and only thorough polls look at it.

pub(super) const MAX_HOT: usize = 2;
/// How many polls a socket stays hot, or epoll stays in use, without an event.
const WARM_POLLS: u32 = 1024;
/// How many polls lie between two looks at epoll while it has lately had events, and otherwise.
const EPOLL_PERIODS: (u32, u32) = (2, 32);
/// After this many reads without a sleep, a hot socket leaves epoll, which taxes each packet.
const DIRECT_AFTER: u32 = 64;

#[derive(Clone, Copy)]
struct Hot {
    slot: usize,
    hits: u32,
    misses: u32,
}

#[derive(Default)]
pub(super) struct PollSchedule {
    hot: [Option<Hot>; MAX_HOT],
    /// For how many more polls epoll is likely to have events.
    eventful_polls: u32,
    polls_since_epoll: u32,
}

impl PollSchedule {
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

    /// The slot at `position`, if this poll should read it. A thorough poll learns from epoll about
    /// the sockets that are still in it.
    #[inline]
    pub fn slot_to_read(&self, position: usize, thorough: bool) -> Option<usize> {
        let hot = self.hot[position]?;
        (!thorough || hot.hits >= DIRECT_AFTER).then_some(hot.slot)
    }

    /// Notes a read at `position`. If that changes whether the socket should bypass epoll, it says
    /// to what.
    #[inline]
    pub fn count_read(&mut self, position: usize, was_empty: bool) -> Option<bool> {
        let hot = self.hot[position].as_mut()?;
        if was_empty {
            hot.misses += 1;
            self.hot[position]
                .take_if(|hot| hot.misses == WARM_POLLS)
                .map(|_| false)
        } else {
            hot.misses = 0;
            hot.hits = hot.hits.saturating_add(1);
            (hot.hits == DIRECT_AFTER).then_some(true)
        }
    }

    /// Lets the sockets after `position` go first next time.
    #[inline]
    pub fn rotate(&mut self, position: usize) {
        self.hot.rotate_left(position + 1);
    }

    /// Makes a slot hot, and returns the one that has to make room since it has been silent
    /// longest.
    pub fn warm(&mut self, slot: usize) -> Option<usize> {
        if self.position(slot).is_some() {
            return None;
        }
        let silence = |hot: &&mut Option<Hot>| hot.map_or(u32::MAX, |hot| hot.misses);
        let place = self.hot.iter_mut().max_by_key(silence)?;
        let cooled = place.replace(Hot {
            slot,
            hits: 0,
            misses: 0,
        })?;
        self.expect_events();
        Some(cooled.slot)
    }

    /// Begins to count reads anew before a sleep, and returns the hot slots.
    pub fn before_sleep(&mut self) -> [Option<usize>; MAX_HOT] {
        self.hot.iter_mut().flatten().for_each(|hot| hot.hits = 0);
        self.hot.map(|hot| hot.map(|hot| hot.slot))
    }

    pub fn count_epoll(&mut self) {
        self.polls_since_epoll = 0;
    }

    /// Counts a poll, and returns whether it should ask epoll.
    #[inline]
    pub fn epoll_is_due(&mut self, connections: usize) -> bool {
        self.polls_since_epoll += 1;
        if self.eventful_polls == 0 {
            let hot = self.hot.iter().flatten().count();
            return connections > hot && self.polls_since_epoll >= EPOLL_PERIODS.1;
        }
        self.eventful_polls -= 1;
        self.polls_since_epoll >= EPOLL_PERIODS.0
    }
}
