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
use crate::protocol::{Output, RankId, Report, Source, Stream, Tail, TerminalSize};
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

/// The stream that a pipe carries, with what decides when its unfinished line is passed on.
#[derive(Clone, Copy)]
pub struct Origin {
    pub source: Source,
    /// No other rank's lines can get in its way.
    pub is_alone: bool,
    /// Whoever supplies its input may be waiting for a prompt.
    pub prompts: bool,
}

struct Pipe {
    file: File,
    /// The start of a line.
    held: Vec<u8>,
    origin: Origin,
    /// When to pass on `held`, even if its line has not ended.
    due: Option<Instant>,
    /// The start of the current line has been passed on.
    is_open: bool,
}

impl Pipe {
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
            source: self.origin.source,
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
    pipes: HashMap<u64, Pipe>,
    /// Each [`Pipe::due`], soonest first, among entries that no longer stand.
    timers: VecDeque<(Instant, u64)>,
    unwritten: usize,
    buffer: Vec<u8>,
}

impl Outputs {
    pub fn new() -> nix::Result<Self> {
        Ok(Self {
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            pipes: HashMap::new(),
            timers: VecDeque::new(),
            unwritten: 0,
            buffer: vec![0; CHUNK],
        })
    }

    pub fn add(&mut self, fd: OwnedFd, origin: Origin) -> nix::Result<()> {
        let token = token(origin.source.rank, origin.source.stream == Stream::Stderr);
        fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        self.epoll
            .add(&fd, EpollEvent::new(EpollFlags::EPOLLIN, token))?;
        let pipe = Pipe {
            file: fd.into(),
            held: Vec::new(),
            origin,
            due: None,
            is_open: false,
        };
        self.pipes.insert(token, pipe);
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
        (self.pipes.values()).for_each(|pipe| terminal::resize(&pipe.file, size));
    }

    pub fn all_closed(&self) -> bool {
        self.pipes.is_empty()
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
            let stands = |pipe: &Pipe| pipe.due == Some(due);
            if self.pipes.get(&token).is_some_and(stands) {
                // The rest may have come, and only we have been slow.
                self.read(token, reports);
            }
            if let Some(pipe) = self.pipes.get_mut(&token).filter(|it| stands(it)) {
                self.unwritten += pipe.emit(usize::MAX, false, reports);
            }
        }
    }

    /// Reads what a rank that has ended left in its pipes.
    pub fn drain(&mut self, rank: RankId, reports: &mut Vec<Report>) {
        self.drain_pipe(token(rank, false), reports);
        self.drain_pipe(token(rank, true), reports);
    }

    /// Takes what is left from every pipe, and stops reading.
    pub fn close(&mut self, reports: &mut Vec<Report>) {
        for token in self.pipes.keys().copied().collect::<Vec<_>>() {
            self.drain_pipe(token, reports);
            self.remove(token, reports);
        }
    }

    fn drain_pipe(&mut self, token: u64, reports: &mut Vec<Report>) {
        (0..DRAIN_READS).all(|_| self.read(token, reports));
    }

    fn remove(&mut self, token: u64, reports: &mut Vec<Report>) {
        if let Some(mut pipe) = self.pipes.remove(&token) {
            let _ = self.epoll.delete(&pipe.file);
            self.unwritten += pipe.emit(usize::MAX, true, reports);
        }
    }

    /// Reads once, and returns whether there may be more.
    fn read(&mut self, token: u64, reports: &mut Vec<Report>) -> bool {
        let Some(pipe) = self.pipes.get_mut(&token) else {
            return false;
        };
        let length = match pipe.file.read(&mut self.buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            // A terminal ends with an error.
            Ok(0) | Err(_) => {
                self.remove(token, reports);
                return false;
            }
            Ok(length) => length,
        };
        let (fresh, before) = (&self.buffer[..length], pipe.held.len());
        pipe.held.extend_from_slice(fresh);
        let complete = match fresh.iter().rposition(|&byte| byte == b'\n') {
            _ if pipe.origin.is_alone => usize::MAX,
            Some(newline) => before + newline + 1,
            None if pipe.held.len() > MAX_LINE => usize::MAX,
            None => 0,
        };
        self.unwritten += pipe.emit(complete, false, reports);
        if pipe.held.is_empty() || pipe.is_cut_by_buffer(length) {
            pipe.due = None;
        } else if pipe.due.is_none() {
            let due = *pipe.due.insert(Instant::now() + HOLD);
            self.timers.push_back((due, token));
        }
        true
    }
}
