//! Reading ranks' output in whole lines, no faster than the root writes it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::{ready, token};
use crate::protocol::{HostId, Output, RankId, Report, Stream};

/// Longer lines are passed on in pieces.
const MAX_LINE: usize = 1 << 20;
/// Reading pauses while this much has been sent but not yet written.
const WINDOW: usize = 128 << 10;
const CHUNK: usize = 64 << 10;
/// Enough reads to empty the largest pipe, yet finite if a rank's child keeps writing.
const DRAIN_READS: usize = 64;

struct Source {
    from: RankId,
    stream: Stream,
    file: File,
    /// The start of a line.
    held: Vec<u8>,
    hold_lines: bool,
}

pub struct Outputs {
    epoll: Epoll,
    sources: HashMap<u64, Source>,
    unwritten: usize,
    buffer: Vec<u8>,
}

impl Outputs {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            sources: HashMap::new(),
            unwritten: 0,
            buffer: vec![0; CHUNK],
        })
    }

    pub fn add(
        &mut self,
        from: RankId,
        stream: Stream,
        fd: OwnedFd,
        hold_lines: bool,
    ) -> nix::Result<()> {
        let token = token(from, stream == Stream::Stderr);
        fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        self.epoll
            .add(&fd, EpollEvent::new(EpollFlags::EPOLLIN, token))?;
        let source = Source {
            from,
            stream,
            file: fd.into(),
            held: Vec::new(),
            hold_lines,
        };
        self.sources.insert(token, source);
        Ok(())
    }

    /// Readable when there is output; `None` while reading is paused.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        (self.unwritten < WINDOW).then(|| self.epoll.0.as_fd())
    }

    pub fn all_closed(&self) -> bool {
        self.sources.is_empty()
    }

    pub fn on_written(&mut self, bytes: usize) {
        self.unwritten = self.unwritten.saturating_sub(bytes);
    }

    pub fn read_ready(&mut self, host: HostId, reports: &mut Vec<Report>) {
        if self.unwritten < WINDOW {
            for token in ready(&self.epoll) {
                self.read(token, host, reports);
            }
        }
    }

    /// Reads what a rank that has ended left in its pipes.
    pub fn drain(&mut self, rank: RankId, host: HostId, reports: &mut Vec<Report>) {
        for token in [token(rank, false), token(rank, true)] {
            self.drain_source(token, host, reports);
        }
    }

    /// Takes what is left from every source, and stops reading.
    pub fn close(&mut self, host: HostId, reports: &mut Vec<Report>) {
        for token in self.sources.keys().copied().collect::<Vec<_>>() {
            self.drain_source(token, host, reports);
            self.emit(token, usize::MAX, host, reports);
        }
        self.sources.clear();
    }

    fn drain_source(&mut self, token: u64, host: HostId, reports: &mut Vec<Report>) {
        for _ in 0..DRAIN_READS {
            if !self.read(token, host, reports) {
                break;
            }
        }
    }

    /// Reads once, and returns whether there may be more.
    fn read(&mut self, token: u64, host: HostId, reports: &mut Vec<Report>) -> bool {
        let Some(source) = self.sources.get_mut(&token) else {
            return false;
        };
        match source.file.read(&mut self.buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => false,
            // A terminal ends with an error.
            Ok(0) | Err(_) => {
                let _ = self.epoll.delete(&source.file);
                self.emit(token, usize::MAX, host, reports);
                self.sources.remove(&token);
                false
            }
            Ok(length) => {
                let (fresh, before) = (&self.buffer[..length], source.held.len());
                source.held.extend_from_slice(fresh);
                let complete = match fresh.iter().rposition(|&byte| byte == b'\n') {
                    _ if !source.hold_lines => usize::MAX,
                    Some(newline) => before + newline + 1,
                    None if source.held.len() > MAX_LINE => usize::MAX,
                    None => 0,
                };
                self.emit(token, complete, host, reports);
                true
            }
        }
    }

    /// Passes on up to `length` held bytes.
    fn emit(&mut self, token: u64, length: usize, host: HostId, reports: &mut Vec<Report>) {
        if let Some(source) = self.sources.get_mut(&token)
            && let length @ 1.. = length.min(source.held.len())
        {
            let rest = source.held.split_off(length);
            let bytes = std::mem::replace(&mut source.held, rest);
            self.unwritten += length;
            reports.push(Report::Output(Output {
                host,
                from: source.from,
                stream: source.stream,
                bytes,
            }));
        }
    }
}
