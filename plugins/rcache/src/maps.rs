//! The mappings of this process.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

pub struct Mapping {
    pub range: Range<usize>,
    /// Whether it is private and has no file, so that only this process can replace its pages.
    pub is_anonymous: bool,
    pub is_writable: bool,
}

/// Lists them by address. The kernel formats only as many as are taken.
pub fn mappings() -> io::Result<impl Iterator<Item = Mapping>> {
    let lines = BufReader::new(File::open("/proc/self/maps")?).split(b'\n');
    Ok(lines.map_while(|line| parse(&String::from_utf8_lossy(&line.ok()?))))
}

fn parse(line: &str) -> Option<Mapping> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let address = |text| usize::from_str_radix(text, 16).ok();
    let (permissions, device) = (fields.next()?, fields.nth(1)?);
    Some(Mapping {
        range: address(start)?..address(end)?,
        is_anonymous: permissions.ends_with('p') && device == "00:00",
        is_writable: permissions.starts_with("rw"),
    })
}

pub fn page_size() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
