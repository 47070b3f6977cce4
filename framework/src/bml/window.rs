//! The credit between this process and one peer.
//!
//! Every ordered frame costs its sender credit, and a message may start only while some is left.
//! The receiver counts the same cost, and returns it in a `Credit` frame when the PML says so.

/// What each ordered frame costs beyond its payload.
const FRAME_COST: usize = 128;

#[derive(Default)]
pub(super) struct Window {
    /// Bytes that we may still send.
    credit: isize,
    /// Bytes that the peer has sent since we last granted credit.
    used: usize,
    /// All credit that the peer has granted us, less all that we have granted it.
    granted: i64,
    /// How often either side has granted credit.
    grants: u32,
    /// Those grants, and the credit spent either way, at the last look for activity.
    seen: (u32, u32),
}

impl Window {
    #[inline(always)]
    pub fn has_credit(&self) -> bool {
        self.credit > 0
    }

    #[inline(always)]
    pub fn spend(&mut self, payload: usize) {
        self.credit -= (payload + FRAME_COST) as isize;
    }

    pub fn add_credit(&mut self, bytes: u32) {
        self.credit += bytes as isize;
        self.granted += i64::from(bytes);
        self.grants = self.grants.wrapping_add(1);
    }

    /// Books a frame from the peer.
    #[inline(always)]
    pub fn charge(&mut self, payload: usize) {
        self.used += payload + FRAME_COST;
    }

    #[inline(always)]
    pub fn used(&self) -> usize {
        self.used
    }

    /// Takes what the peer has used, to be returned to it.
    pub fn grant(&mut self) -> u32 {
        let granted = self.used.min(u32::MAX as usize);
        self.used -= granted;
        self.granted -= granted as i64;
        self.grants = self.grants.wrapping_add(1);
        granted as u32
    }

    /// Whether an ordered frame has gone either way since the last call.
    pub fn take_activity(&mut self) -> bool {
        let state = (self.grants, (self.used as isize - self.credit) as u32);
        std::mem::replace(&mut self.seen, state) != state
    }

    /// The credit that we have spent, less what the peer has spent on the frames that have come.
    /// No ordered frame is on its way if the balances of all processes add up to nothing.
    pub fn balance(&self) -> i64 {
        self.granted - self.credit as i64 - self.used as i64
    }
}
