//! Reads the ranks' output and reports it to the root, no faster than the root writes it.
//!
//! It is passed on in whole lines, except for a line that its rank leaves unfinished for a while.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use super::token::{ready, token};
use crate::protocol::{HostId, Output, RankId, Report, Stream, Tail, TerminalSize};
use crate::terminal;

/// Longer lines are passed on in pieces.
const MAX_LINE: usize = 1 << 20;
/// Reading pauses while this much has been sent but not yet written.
const WINDOW: usize = 128 << 10;
const CHUNK: usize = 64 << 10;
/// Enough reads to empty the largest pipe, yet finite if a rank's child keeps writing.
const DRAIN_READS: usize = 64;
/// How long the start of a line waits for the rest.
const HOLD: Duration = Duration::from_millis(100);
/// Runtimes that buffer their output write at least this much when the buffer is full.
const BLOCK: usize = 4096;

/// The rank that writes, with what decides when its unfinished line is passed on.
#[derive(Clone, Copy)]
pub struct Origin {
    pub rank: RankId,
    pub host: HostId,
    /// No other rank's lines can get in its way.
    pub is_alone: bool,
    /// Whoever supplies its input may be waiting for a prompt.
    pub prompts: bool,
}

struct Source {
    stream: Stream,
    file: File,
    /// The start of a line.
    held: Vec<u8>,
    origin: Origin,
    /// When to pass on `held`, even if its line has not ended.
    due: Option<Instant>,
    /// The start of the current line has been passed on.
    is_open: bool,
}

impl Source {
    /// Whether `held`, which came in a read of `length` bytes, is only where a full buffer ended.
    /// Nobody means that to be seen, and the rest of its line may take hours.
    fn is_cut_by_buffer(&self, length: usize) -> bool {
        let is_block = length.is_multiple_of(BLOCK) || (length > BLOCK && !self.origin.prompts);
        is_block && !self.held.contains(&b'\r')
    }

    /// Passes on up to `length` held bytes, and returns how many those were.
    fn emit(&mut self, length: usize, is_last: bool, reports: &mut Vec<Report>) -> usize {
        let length = length.min(self.held.len());
        if length == 0 && !(is_last && self.is_open) {
            return 0;
        }
        let rest = self.held.split_off(length);
        let bytes = std::mem::replace(&mut self.held, rest);
        (self.due, self.is_open) = (None, !bytes.ends_with(b"\n"));
        reports.push(Report::Output(Output {
            host: self.origin.host,
            from: self.origin.rank,
            stream: self.stream,
            bytes,
            tail: match (is_last, self.origin.prompts) {
                (true, _) => Tail::Last,
                (false, true) => Tail::Prompt,
                (false, false) => Tail::Unfinished,
            },
        }));
        length
    }
}

pub struct Outputs {
    epoll: Epoll,
    sources: HashMap<u64, Source>,
    /// Each [`Source::due`], soonest first, among entries that no longer stand.
    timers: VecDeque<(Instant, u64)>,
    unwritten: usize,
    buffer: Vec<u8>,
}

impl Outputs {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            sources: HashMap::new(),
            timers: VecDeque::new(),
            unwritten: 0,
            buffer: vec![0; CHUNK],
        })
    }

    pub fn add(&mut self, stream: Stream, fd: OwnedFd, origin: Origin) -> nix::Result<()> {
        let token = token(origin.rank, stream == Stream::Stderr);
        fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        self.epoll
            .add(&fd, EpollEvent::new(EpollFlags::EPOLLIN, token))?;
        let source = Source {
            stream,
            file: fd.into(),
            held: Vec::new(),
            origin,
            due: None,
            is_open: false,
        };
        self.sources.insert(token, source);
        Ok(())
    }

    /// Readable when there is output; `None` while reading is paused.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        (self.unwritten < WINDOW).then(|| self.epoll.0.as_fd())
    }

    /// When to call [`read_ready`](Self::read_ready) at the latest.
    pub fn deadline(&self) -> Option<Instant> {
        let soonest = self.timers.front().map(|&(due, _)| due);
        soonest.filter(|_| self.unwritten < WINDOW)
    }

    pub fn resize(&self, size: TerminalSize) {
        (self.sources.values()).for_each(|source| terminal::resize(&source.file, size));
    }

    pub fn all_closed(&self) -> bool {
        self.sources.is_empty()
    }

    pub fn on_written(&mut self, bytes: usize) {
        self.unwritten = self.unwritten.saturating_sub(bytes);
    }

    pub fn read_ready(&mut self, reports: &mut Vec<Report>) {
        if self.unwritten < WINDOW {
            ready(&self.epoll).for_each(|token| _ = self.read(token, reports));
        }
        while self.deadline().is_some_and(|due| due <= Instant::now())
            && let Some((due, token)) = self.timers.pop_front()
        {
            let stands = |source: &Source| source.due == Some(due);
            if self.sources.get(&token).is_some_and(stands) {
                // The rest may have come, and only we have been slow.
                self.read(token, reports);
            }
            if let Some(source) = self.sources.get_mut(&token).filter(|it| stands(it)) {
                self.unwritten += source.emit(usize::MAX, false, reports);
            }
        }
    }

    /// Reads what a rank that has ended left in its pipes.
    pub fn drain(&mut self, rank: RankId, reports: &mut Vec<Report>) {
        self.drain_source(token(rank, false), reports);
        self.drain_source(token(rank, true), reports);
    }

    /// Takes what is left from every source, and stops reading.
    pub fn close(&mut self, reports: &mut Vec<Report>) {
        for token in self.sources.keys().copied().collect::<Vec<_>>() {
            self.drain_source(token, reports);
            self.remove(token, reports);
        }
    }

    fn drain_source(&mut self, token: u64, reports: &mut Vec<Report>) {
        (0..DRAIN_READS).all(|_| self.read(token, reports));
    }

    fn remove(&mut self, token: u64, reports: &mut Vec<Report>) {
        if let Some(mut source) = self.sources.remove(&token) {
            let _ = self.epoll.delete(&source.file);
            self.unwritten += source.emit(usize::MAX, true, reports);
        }
    }

    /// Reads once, and returns whether there may be more.
    fn read(&mut self, token: u64, reports: &mut Vec<Report>) -> bool {
        let Some(source) = self.sources.get_mut(&token) else {
            return false;
        };
        let length = match source.file.read(&mut self.buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            // A terminal ends with an error.
            Ok(0) | Err(_) => {
                self.remove(token, reports);
                return false;
            }
            Ok(length) => length,
        };
        let (fresh, before) = (&self.buffer[..length], source.held.len());
        source.held.extend_from_slice(fresh);
        let complete = match fresh.iter().rposition(|&byte| byte == b'\n') {
            _ if source.origin.is_alone => usize::MAX,
            Some(newline) => before + newline + 1,
            None if source.held.len() > MAX_LINE => usize::MAX,
            None => 0,
        };
        self.unwritten += source.emit(complete, false, reports);
        if source.held.is_empty() || source.is_cut_by_buffer(length) {
            source.due = None;
        } else if source.due.is_none() {
            let due = *source.due.insert(Instant::now() + HOLD);
            self.timers.push_back((due, token));
        }
        true
    }
}
