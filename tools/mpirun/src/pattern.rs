//! Expands Hydra's `%` escapes in the labels of output lines and in the names of output files.

use std::ffi::CStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::protocol::{HostId, RankId, Stream};

#[derive(Clone, Debug, Default)]
pub struct Pattern(Vec<u8>);

/// What a pattern is filled in with.
pub struct Subject<'a> {
    pub from: RankId,
    pub stream: Stream,
    pub host: HostId,
    pub host_name: &'a str,
    pub time: SystemTime,
}

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut rest = text.chars();
        while rest.any(|c| c == '%') {
            rest.next().filter(|&c| "rgpht%".contains(c)).ok_or(
                "write %r for the rank, %h for the host, %p for its number, %g for the world, \
                 %t for the time or %% for %",
            )?;
        }
        Ok(Self(text.into()))
    }
}

impl Pattern {
    /// The literal `start`, then `escapes`. These may also hold `%j` for the world counted from 1,
    /// `%s` for `stdout` or `stderr`, `%e` for `out` or `err`, and `%d` for the date.
    pub fn new(start: &Path, escapes: &str) -> Self {
        let start = start.as_os_str().as_bytes();
        let parts: Vec<_> = start.split(|&it| it == b'%').collect();
        Self([&parts.join(&b"%%"[..]), escapes.as_bytes()].concat())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn expand(&self, subject: &Subject) -> Vec<u8> {
        let (mut text, mut rest) = (Vec::new(), self.0.iter());
        let since_1970 = subject.time.duration_since(UNIX_EPOCH);
        let seconds = since_1970.unwrap_or_default().as_secs();
        while let Some(&byte) = rest.next() {
            let escape = if byte == b'%' { rest.next() } else { None };
            let _ = match escape {
                Some(b'r') => write!(text, "{}", subject.from.rank),
                Some(b'g') => write!(text, "{}", subject.from.world),
                Some(b'j') => write!(text, "{}", subject.from.world + 1),
                Some(b'p') => write!(text, "{}", subject.host),
                Some(b'h') => write!(text, "{}", subject.host_name),
                Some(b's') => write!(text, "{}", subject.stream.name()),
                Some(b'e') => write!(text, "{}", &subject.stream.name()[3..]),
                Some(b't') => write!(text, "{seconds}"),
                Some(b'd') => write!(text, "{}", date(seconds)),
                _ => text.write_all(&[byte]),
            };
        }
        text
    }
}

/// The local time, as Open MPI writes it.
fn date(seconds: u64) -> String {
    let mut buffer = [0u8; 64];
    // SAFETY: both pointers are valid, and the call writes at most 26 bytes.
    unsafe { libc::ctime_r(&(seconds as _), buffer.as_mut_ptr().cast()) };
    let text = CStr::from_bytes_until_nul(&buffer).unwrap_or_default();
    text.to_string_lossy().trim_end().to_owned()
}
