//! The identifiers of work requests. A failed completion has no valid opcode, so they say it all.

#[derive(Clone, Copy)]
pub enum Work {
    /// Anything on a connection's send queue.
    Send,
    /// This buffer of the connections' receive pool.
    Frame(u32),
    /// This buffer of the datagrams' receive pool.
    Datagram(u32),
    /// This buffer of the datagrams' send pool.
    SentDatagram(u32),
}

impl Work {
    #[inline(always)]
    pub fn id(self) -> u64 {
        match self {
            Self::Send => 0,
            Self::Frame(buffer) => 1 << 32 | u64::from(buffer),
            Self::Datagram(buffer) => 2 << 32 | u64::from(buffer),
            Self::SentDatagram(buffer) => 3 << 32 | u64::from(buffer),
        }
    }

    #[inline]
    pub fn from_id(id: u64) -> Self {
        match id >> 32 {
            0 => Self::Send,
            1 => Self::Frame(id as u32),
            2 => Self::Datagram(id as u32),
            _ => Self::SentDatagram(id as u32),
        }
    }
}
