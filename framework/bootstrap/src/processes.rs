//! Reads a process's state and ancestors from `/proc`, which tell what rank it belongs to.

use std::fs;

/// A process's state, as the letter that `ps` shows.
pub fn state(pid: i32) -> Option<char> {
    read_stat(pid).map(|(state, _)| state)
}

/// A process's parent, unless that is outside this pid namespace.
pub fn parent(pid: i32) -> Option<i32> {
    read_stat(pid).map(|(_, pid)| pid).filter(|&pid| pid > 0)
}

/// The process itself, its parent, and so on up.
pub fn lineage(pid: i32) -> impl Iterator<Item = i32> {
    std::iter::successors(Some(pid), |&pid| parent(pid))
}

fn read_stat(pid: i32) -> Option<(char, i32)> {
    parse_stat(&fs::read(format!("/proc/{pid}/stat")).ok()?)
}

/// The fields follow the program's name, which may hold any bytes.
pub(crate) fn parse_stat(stat: &[u8]) -> Option<(char, i32)> {
    let stat = String::from_utf8_lossy(stat);
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}
