//! The identifiers of work requests. A failed completion has no valid opcode, so they say it all.

#[derive(Clone, Copy)]
pub enum Work {
    /// A buffer of the shared receive queue, which is identified by its bare index.
    Frame { buffer: u32 },
    /// Anything on a connection's send queue.
    Send,
    /// A buffer of the UD queue pair, posted after it had been restarted this many times.
    Datagram { buffer: u32, restarts: u16 },
}

impl Work {
    pub fn id(self) -> u64 {
        match self {
            Self::Frame { buffer } => buffer.into(),
            Self::Send => 1 << 48,
            Self::Datagram { buffer, restarts } => {
                2 << 48 | u64::from(restarts) << 32 | u64::from(buffer)
            }
        }
    }

    pub fn from_id(id: u64) -> Self {
        match id >> 48 {
            0 => Self::Frame { buffer: id as u32 },
            1 => Self::Send,
            _ => Self::Datagram {
                buffer: id as u32,
                restarts: (id >> 32) as u16,
            },
        }
    }
}
