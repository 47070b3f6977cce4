//! Writes the standard input that the root sends to the rank that reads it.

use std::io::{self, Write};
use std::process::ChildStdin;
use std::sync::mpsc::{Sender, channel};

use crate::events::EventQueue;
use crate::protocol::Report;
use crate::resources::spawn_thread;

/// Writes from a thread, since the rank may never read. Dropping it ends the input.
pub struct Feeder(Sender<Vec<u8>>);

impl Feeder {
    pub fn new(mut stdin: ChildStdin, events: EventQueue) -> io::Result<Self> {
        let (sender, chunks) = channel::<Vec<u8>>();
        spawn_thread(move || {
            for _ in chunks
                .iter()
                .take_while(|chunk| stdin.write_all(chunk).is_ok())
            {
                events.report(Report::InputTaken);
            }
        })?;
        Ok(Self(sender))
    }

    pub fn feed(&mut self, bytes: Vec<u8>) {
        // A rank may close its input.
        let _ = self.0.send(bytes);
    }
}
