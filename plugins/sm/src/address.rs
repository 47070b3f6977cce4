//! The address that a module publishes in the modex, with which a peer finds its segment.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The version of the segment's layout.
    pub version: u64,
    pub user: u32,
    pub pid: i32,
    /// Names the segment.
    pub key: u64,
}

impl Address {
    pub fn encode(self) -> Vec<u8> {
        let words = [self.version, self.user.into(), self.pid as u64, self.key];
        words.map(u64::to_le_bytes).concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let words: [[u8; 8]; 4] = bytes.as_chunks().0.try_into().ok()?;
        let [version, user, pid, key] = words.map(u64::from_le_bytes);
        Some(Self {
            version,
            user: user.try_into().ok()?,
            pid: pid.try_into().ok()?,
            key,
        })
    }
}
