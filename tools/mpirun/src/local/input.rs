//! Writes the standard input that the root sends to the rank that reads it.

use std::io::{self, Write};
use std::process::ChildStdin;
use std::sync::mpsc::{Sender, channel};

use crate::events::EventQueue;
use crate::protocol::Report;
use crate::resources::spawn_thread;

/// Writes from a thread, since the rank may never read. Dropping the sender ends the input.
pub fn start_writer(mut stdin: ChildStdin, events: EventQueue) -> io::Result<Sender<Vec<u8>>> {
    let (sender, chunks) = channel::<Vec<u8>>();
    spawn_thread(move || {
        while chunks.recv().is_ok_and(|it| stdin.write_all(&it).is_ok()) {
            events.report(Report::InputTaken);
        }
    })?;
    Ok(sender)
}
