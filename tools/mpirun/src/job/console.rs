//! Writes the job's output from a thread, so that a slow reader stalls only the ranks that write.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::stat::fstat;

use super::files::{self, Files};
use super::interleave::{Interleaver, Label};
use crate::cli::{Directive, OutputOptions};
use crate::events::{Event, EventQueue};
use crate::protocol::{Order, Output, Stream};
use crate::resources::spawn_thread;

enum Item {
    Output(Output),
    /// The launcher's own lines.
    Text(String),
    /// What follows all the ranks' output on standard output.
    Last(Vec<u8>),
    /// Asks for word once everything before it is written.
    Flush(Sender<()>),
}

pub struct Console(Sender<Item>);

impl Console {
    /// Starts the thread now, since the ranks may leave no room for it.
    pub fn new(
        options: &OutputOptions,
        host_names: &[String],
        events: EventQueue,
    ) -> io::Result<Self> {
        let (queue, items) = channel();
        let label = Label {
            pattern: files::label_pattern(options),
            host_names: host_names.into(),
        };
        let identity = |fd: BorrowedFd| fstat(fd).ok().map(|file| (file.st_dev, file.st_ino));
        let writer = Writer {
            streams: [label.clone(), label.clone()].map(Interleaver::new),
            is_one_file: identity(io::stdout().as_fd()) == identity(io::stderr().as_fd()),
            merged_into: (options.output.contains(&Directive::Merge)).then_some(Stream::Stdout),
            files: Files::new(options, label),
            failed: false,
            events,
        };
        spawn_thread(move || writer.run(&items))?;
        Ok(Self(queue))
    }

    pub fn write(&mut self, output: Output) {
        self.push(Item::Output(output));
    }

    /// Writes whole lines to standard error.
    pub fn tell(&mut self, text: String) {
        if !text.is_empty() {
            self.push(Item::Text(text));
        }
    }

    /// Writes one message in `mpirun`'s name.
    pub fn note(&mut self, message: &str) {
        self.tell(format!("mpirun: {message}\n"));
    }

    /// Writes to standard output, once the ranks have ended.
    pub fn print(&mut self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.push(Item::Last(bytes));
        }
    }

    /// Waits until all is written.
    pub fn finish(&mut self, patience: Option<Duration>) {
        let (sender, flushed) = channel();
        self.push(Item::Flush(sender));
        let _ = flushed.recv_timeout(patience.unwrap_or(Duration::MAX));
    }

    fn push(&mut self, item: Item) {
        let _ = self.0.send(item);
    }
}

struct Writer {
    /// Indexed by stream.
    streams: [Interleaver; 2],
    /// Both streams lead to one place, so lines of one could mix with those of the other.
    is_one_file: bool,
    /// The stream that takes both of the ranks', if they are merged.
    merged_into: Option<Stream>,
    files: Files,
    failed: bool,
    events: EventQueue,
}

impl Writer {
    fn run(mut self, items: &Receiver<Item>) {
        loop {
            let deadline = self.streams.iter().filter_map(Interleaver::deadline).min();
            let patience = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            match items.recv_timeout(patience.unwrap_or(Duration::MAX)) {
                Ok(item) => self.handle(item),
                Err(RecvTimeoutError::Timeout) => {
                    (self.streams.iter_mut()).for_each(|file| file.advance(Instant::now()));
                    self.write_ready();
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn handle(&mut self, item: Item) {
        match item {
            Item::Output(output) => {
                let stream = self.merged_into.unwrap_or(output.source.stream);
                if self.files.is_shown(stream) {
                    self.file(stream).add(&output, Instant::now());
                    self.write_ready();
                }
                if let Err(error) = self.files.write(&output, stream) {
                    self.on_error(error);
                }
                // Text that waits counts too, or it would hold up the end of the line it waits for.
                self.events
                    .order(output.source.host, Order::Written(output.bytes.len()));
            }
            Item::Text(text) => self.tell(&text),
            Item::Last(bytes) => {
                self.streams.iter_mut().for_each(Interleaver::flush);
                self.file(Stream::Stdout).ready.extend(bytes);
                self.write_ready();
            }
            Item::Flush(_done) => {
                self.streams.iter_mut().for_each(Interleaver::flush);
                self.write_ready();
                if let Err(error) = self.files.flush() {
                    self.on_error(error);
                }
            }
        }
    }

    fn file(&mut self, stream: Stream) -> &mut Interleaver {
        &mut self.streams[if self.is_one_file { 0 } else { stream as usize }]
    }

    fn write_ready(&mut self) {
        let [stdout, stderr] = self
            .streams
            .each_mut()
            .map(|it| std::mem::take(&mut it.ready));
        let outcome = write_all(io::stdout().as_fd(), &stdout);
        if let Err(error) = outcome.and(write_all(io::stderr().as_fd(), &stderr)) {
            self.on_error(error);
        }
    }

    fn tell(&mut self, text: &str) {
        let file = self.file(Stream::Stderr);
        file.tell(text, Instant::now());
        let _ = write_all(io::stderr().as_fd(), &std::mem::take(&mut file.ready));
    }

    fn on_error(&mut self, error: io::Error) {
        if !std::mem::replace(&mut self.failed, true) {
            if error.kind() != io::ErrorKind::BrokenPipe {
                self.tell(&format!("mpirun: cannot write the job's output: {error}\n"));
            }
            self.events.post(Event::OutputFailed(error));
        }
    }
}

/// Unbuffered, and patient with a descriptor that somebody else has made non-blocking.
fn write_all(fd: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(fd, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::EAGAIN | Errno::EINTR) => {
                trunkline_net::wait(&[(fd, PollFlags::POLLOUT)], None)?
            }
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
