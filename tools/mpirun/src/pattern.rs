//! Expands Hydra's `%` escapes in the labels of output lines and in the names of output files.

use std::ffi::CStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::protocol::Source;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pattern(Vec<u8>);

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

    pub fn expand(&self, source: Source, host_names: &[String], time: SystemTime) -> Vec<u8> {
        let host_name = host_names
            .get(source.host as usize)
            .map_or("", String::as_str);
        let (mut text, mut rest) = (Vec::new(), self.0.iter());
        let since_1970 = time.duration_since(UNIX_EPOCH);
        let seconds = since_1970.unwrap_or_default().as_secs();
        while let Some(&byte) = rest.next() {
            let escape = if byte == b'%' { rest.next() } else { None };
            let _ = match escape {
                Some(b'r') => write!(text, "{}", source.rank.rank),
                Some(b'g') => write!(text, "{}", source.rank.world),
                Some(b'j') => write!(text, "{}", source.rank.world + 1),
                Some(b'p') => write!(text, "{}", source.host),
                Some(b'h') => write!(text, "{host_name}"),
                Some(b's') => write!(text, "{}", source.stream.name()),
                Some(b'e') => write!(text, "{}", &source.stream.name()[3..]),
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
