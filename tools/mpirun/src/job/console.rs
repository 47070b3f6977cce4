//! Writing the job's output, from a thread, so that a slow reader stalls only the ranks that write.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::cli::Options;
use crate::mailbox::{Event, Mailbox};
use crate::protocol::{Addressed, Order, Output, RankId, Stream};

enum Item {
    Output(Output),
    /// The launcher's own lines.
    Text(String),
    /// Asks for word once everything before it is written.
    Flush(Sender<()>),
}

pub struct Console {
    queue: Sender<Item>,
    /// Until there is something to write, no thread is needed.
    idle: Option<(Writer, Receiver<Item>)>,
}

impl Console {
    pub fn new(options: &Options, mailbox: Mailbox) -> Self {
        let (queue, items) = channel();
        let writer = Writer {
            tag_output: options.tag_output,
            prepend_rank: options.prepend_rank,
            directory: options.output_filename.clone(),
            open_lines: [None; 2],
            copied: Default::default(),
            failed: false,
            mailbox,
        };
        Self {
            queue,
            idle: Some((writer, items)),
        }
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

    /// Waits until all is written.
    pub fn finish(&mut self, patience: Option<Duration>) {
        if self.idle.is_none() {
            let (sender, flushed) = channel();
            self.push(Item::Flush(sender));
            let _ = flushed.recv_timeout(patience.unwrap_or(Duration::MAX));
        }
    }

    fn push(&mut self, item: Item) {
        if let Some((mut writer, items)) = self.idle.take() {
            std::thread::spawn(move || items.into_iter().for_each(|item| writer.handle(item)));
        }
        let _ = self.queue.send(item);
    }
}

struct Writer {
    tag_output: bool,
    prepend_rank: bool,
    directory: Option<PathBuf>,
    /// For each stream, the rank whose line has not ended yet.
    open_lines: [Option<RankId>; 2],
    /// The files under `directory` that this job has begun.
    copied: std::collections::HashSet<PathBuf>,
    failed: bool,
    mailbox: Mailbox,
}

impl Writer {
    fn handle(&mut self, item: Item) {
        match item {
            Item::Output(output) => {
                let outcome = self.show(&output).and(self.copy(&output));
                if let Err(error) = outcome {
                    self.on_error(error);
                }
                let order = Order::Written(output.bytes.len());
                self.mailbox.post(Event::Order(Addressed {
                    to: Some(output.host),
                    order,
                }));
            }
            Item::Text(text) => self.tell(&text),
            Item::Flush(done) => drop(done),
        }
    }

    fn tell(&mut self, text: &str) {
        let break_line = self.open_lines[Stream::Stderr as usize]
            .take()
            .map_or("", |_| "\n");
        let _ = write_all(
            io::stderr().as_fd(),
            format!("{break_line}{text}").as_bytes(),
        );
    }

    fn on_error(&mut self, error: io::Error) {
        if !std::mem::replace(&mut self.failed, true) {
            if error.kind() != io::ErrorKind::BrokenPipe {
                self.tell(&format!("mpirun: cannot write the job's output: {error}\n"));
            }
            self.mailbox.post(Event::OutputFailed(error));
        }
    }

    fn show(&mut self, output: &Output) -> io::Result<()> {
        let RankId { world, rank } = output.from;
        let label = match (self.tag_output, self.prepend_rank) {
            (true, _) => format!("[{},{rank}]<{}>:", world + 1, name(output.stream)),
            (false, true) => format!("[{rank}] "),
            (false, false) => String::new(),
        };
        let open_line = &mut self.open_lines[output.stream as usize];
        let mut text = Vec::with_capacity(output.bytes.len());
        if open_line.take_if(|owner| *owner != output.from).is_some() {
            text.push(b'\n');
        }
        for line in output.bytes.split_inclusive(|&byte| byte == b'\n') {
            if open_line.is_none() {
                text.extend_from_slice(label.as_bytes());
            }
            text.extend_from_slice(line);
            *open_line = (!line.ends_with(b"\n")).then_some(output.from);
        }
        match output.stream {
            Stream::Stdout => write_all(io::stdout().as_fd(), &text),
            Stream::Stderr => write_all(io::stderr().as_fd(), &text),
        }
    }

    /// `--output-filename`, with Open MPI's layout.
    fn copy(&mut self, output: &Output) -> io::Result<()> {
        let Some(directory) = &self.directory else {
            return Ok(());
        };
        let folder = directory.join(format!(
            "{}/rank.{}",
            output.from.world + 1,
            output.from.rank
        ));
        let path = folder.join(name(output.stream));
        let mut append = || {
            if self.copied.insert(path.clone()) {
                fs::create_dir_all(&folder)?;
                return fs::write(&path, &output.bytes);
            }
            OpenOptions::new()
                .append(true)
                .open(&path)?
                .write_all(&output.bytes)
        };
        append().map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
    }
}

fn name(stream: Stream) -> &'static str {
    match stream {
        Stream::Stdout => "stdout",
        Stream::Stderr => "stderr",
    }
}

/// Unbuffered, and patient with a descriptor that somebody else has made non-blocking.
fn write_all(fd: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(fd, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::EAGAIN | Errno::EINTR) => {
                let _ = poll(
                    &mut [PollFd::new(fd, PollFlags::POLLOUT)],
                    PollTimeout::NONE,
                );
            }
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
