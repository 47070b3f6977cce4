//! The out-of-band channel between a parent and a daemon: an ordered stream of messages that
//! carries on over a new connection when one breaks. Any thread may `send`. For each new
//! connection, one thread calls `supersede` and then `run`, to receive.
//!
//! Each record starts with the number of bytes that its sender has received in all. What has not
//! been acknowledged so is kept, and a new connection starts from there.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use trunkline_net::noise::{MAX_RECORD, NoiseStream};
use trunkline_net::{Interest, wait};

use crate::events::lock;
use crate::resources::spawn_thread;

/// With nothing to send, acknowledge after this many bytes.
const ACKNOWLEDGE_AFTER: u64 = 16 << 10;
/// A buffer gives room back once it has more than this, and is at most a quarter full.
const USUAL_CAPACITY: usize = 64 << 10;
/// The messages of a record are delivered at once, and take far more room once decoded.
const LONGEST_RECORD: usize = MAX_RECORD / 4;
const POSITION: usize = size_of::<u64>();
const LENGTH: usize = size_of::<u32>();
/// How long the peer has to say where a new connection carries on.
const RESUME_TIMEOUT: Duration = Duration::from_secs(10);

fn block(interest: Interest<'_>) -> io::Result<()> {
    wait(&[interest], None)
}

/// The capacity to which a buffer shrinks, if it should.
fn reduced(length: usize, capacity: usize) -> Option<usize> {
    (capacity > USUAL_CAPACITY.max(4 * length)).then_some(2 * length)
}

/// Ends a connection when dropped, whichever threads are using it.
struct Hangup(Arc<NoiseStream>);

impl Drop for Hangup {
    fn drop(&mut self) {
        let _ = self.0.socket().shutdown(Shutdown::Both);
    }
}

#[derive(Default)]
struct State {
    /// Our stream, from position `acknowledged` on.
    kept: VecDeque<u8>,
    acknowledged: u64,
    /// How far the current connection has come in our stream.
    sent: u64,
    received: u64,
    /// The last value of `received` that the peer was told.
    announced: u64,
    /// What has come of the peer's stream. The first `delivered` bytes are done with.
    incoming: Vec<u8>,
    delivered: usize,
    /// Counts connections; the threads of earlier ones stop.
    generation: u64,
    connection: Option<Hangup>,
    /// Why the current connection's writer stopped.
    write_error: Option<ErrorKind>,
}

impl State {
    fn end(&self) -> u64 {
        self.acknowledged + self.kept.len() as u64
    }

    /// Takes the acknowledgement, which may reach up to `limit`, off a record and returns the rest.
    fn acknowledge<'a>(&mut self, record: &'a [u8], limit: u64) -> io::Result<&'a [u8]> {
        let (position, rest) = record.split_first_chunk().ok_or(ErrorKind::InvalidData)?;
        let position = u64::from_be_bytes(*position);
        if !(self.acknowledged..=limit).contains(&position) {
            return Err(ErrorKind::InvalidData.into());
        }
        self.kept.drain(..(position - self.acknowledged) as usize);
        self.acknowledged = position;
        if let Some(capacity) = reduced(self.kept.len(), self.kept.capacity()) {
            self.kept.shrink_to(capacity);
        }
        Ok(rest)
    }

    fn take_in(&mut self, record: &[u8]) -> io::Result<()> {
        let bytes = self.acknowledge(record, self.sent)?;
        self.received += bytes.len() as u64;
        self.incoming.extend_from_slice(bytes);
        Ok(())
    }

    fn next_record(&mut self) -> Vec<u8> {
        let start = (self.sent - self.acknowledged) as usize;
        let length = (self.kept.len() - start).min(LONGEST_RECORD - POSITION);
        let mut record = self.received.to_be_bytes().to_vec();
        let (front, back) = self.kept.as_slices();
        let [from, to] = [start, start + length];
        record.extend_from_slice(&front[from.min(front.len())..to.min(front.len())]);
        let [from, to] = [from, to].map(|at| at.saturating_sub(front.len()));
        record.extend_from_slice(&back[from..to]);
        self.sent += length as u64;
        self.announced = self.received;
        record
    }

    fn next_message<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let next = self.incoming[self.delivered..].split_first_chunk();
        let body = next.and_then(|(length, rest)| rest.get(..u32::from_be_bytes(*length) as usize));
        let Some(body) = body else {
            self.incoming.drain(..std::mem::take(&mut self.delivered));
            if let Some(capacity) = reduced(self.incoming.len(), self.incoming.capacity()) {
                self.incoming.shrink_to(capacity);
            }
            return Ok(None);
        };
        self.delivered += LENGTH + body.len();
        postcard::from_bytes(body)
            .map(Some)
            .map_err(io::Error::other)
    }
}

/// How a connection ended, from the surest sign that the peer is gone to the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Closed,
    /// By the peer's death, or by something on the way.
    Reset,
    Lost,
}

#[derive(Clone, Default)]
pub struct OobChannel(Arc<(Mutex<State>, Condvar)>);

impl OobChannel {
    /// Queues a message. It never blocks, and works while there is no connection.
    pub fn send(&self, message: &impl Serialize) {
        let body = postcard::to_stdvec(message).expect("our messages are plain data");
        let mut state = lock(&self.0.0);
        state.kept.extend((body.len() as u32).to_be_bytes());
        state.kept.extend(&body);
        self.0.1.notify_all();
    }

    /// Counts the connections that the channel has had.
    pub fn generation(&self) -> u64 {
        lock(&self.0.0).generation
    }

    /// Ends the current connection.
    pub fn hang_up(&self) {
        self.supersede();
        lock(&self.0.0).connection = None;
    }

    /// Stops the threads of the current connection, and returns the number of the next.
    pub fn supersede(&self) -> u64 {
        let mut state = lock(&self.0.0);
        state.generation += 1;
        state.write_error = None;
        self.0.1.notify_all();
        state.generation
    }

    /// What it means that `run` ended with `error`.
    pub fn ending(&self, error: &io::Error) -> Ending {
        use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        let of = |kind| match kind {
            UnexpectedEof => Ending::Closed,
            ConnectionReset | ConnectionAborted | BrokenPipe => Ending::Reset,
            _ => Ending::Lost,
        };
        let writers = lock(&self.0.0).write_error.map_or(Ending::Closed, of);
        of(error.kind()).max(writers)
    }

    /// The state, unless connection number `generation` has been replaced.
    fn current(&self, generation: u64) -> io::Result<MutexGuard<'_, State>> {
        let state = Some(lock(&self.0.0)).filter(|state| state.generation == generation);
        Ok(state.ok_or(ErrorKind::ConnectionAborted)?)
    }

    fn write(&self, stream: &NoiseStream, generation: u64) {
        let is_idle = |state: &mut State| {
            state.generation == generation
                && state.sent == state.end()
                && state.received - state.announced < ACKNOWLEDGE_AFTER
        };
        loop {
            let waited = self.0.1.wait_while(lock(&self.0.0), is_idle);
            let mut state = waited.unwrap_or_else(PoisonError::into_inner);
            if state.generation != generation {
                return;
            }
            let record = state.next_record();
            drop(state);
            if let Err(error) = stream.send(&record, block) {
                // The kernel gives a socket's error to only one thread, and the reader needs it.
                if let Ok(mut state) = self.current(generation) {
                    state.write_error = Some(error.kind());
                }
                return;
            }
        }
    }

    /// Moves the channel to connection number `generation`. It hands over messages, in order and
    /// once each, until the connection ends or `deliver` returns false. That runs under the
    /// channel's lock. `pace` does not, and may hold up the next record.
    pub fn run<T: DeserializeOwned>(
        &self,
        stream: NoiseStream,
        generation: u64,
        pace: impl Fn(),
        mut deliver: impl FnMut(T) -> bool,
    ) -> io::Result<()> {
        let (stream, received) = (Arc::new(stream), self.current(generation)?.received);
        stream.send(&received.to_be_bytes(), block)?;
        let opening = stream.receive(|it| wait(&[it], Some(RESUME_TIMEOUT)))?;
        {
            let mut state = self.current(generation)?;
            let end = state.end();
            state.acknowledge(&opening, end)?;
            state.sent = state.acknowledged;
            // Only now may the peer see the old connection close.
            state.connection = Some(Hangup(stream.clone()));
        }
        let (writer, sending) = (self.clone(), stream.clone());
        spawn_thread(move || writer.write(&sending, generation))?;
        loop {
            pace();
            let record = stream.receive(block)?;
            let mut state = self.current(generation)?;
            state.take_in(&record)?;
            self.0.1.notify_all();
            while let Some(message) = state.next_message()? {
                if !deliver(message) {
                    return Ok(());
                }
            }
        }
    }
}

/// Takes `bytes` as a contact line, as a message in either direction, and as records after their
/// lengths.
#[cfg(fuzzing)]
pub fn fuzz_link(mut bytes: &[u8]) {
    use super::contact::ContactInfo;
    use crate::protocol::{Addressed, Report};

    fn pass_on<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
        if let Ok(message) = postcard::from_bytes::<T>(bytes) {
            let (channel, mut peer) = (OobChannel::default(), State::default());
            channel.send(&message);
            peer.take_in(&lock(&channel.0.0).next_record()).unwrap();
            assert!(peer.next_message::<T>().unwrap().is_some());
            assert_eq!(peer.delivered, peer.incoming.len());
        }
    }
    pass_on::<Addressed>(bytes);
    pass_on::<Option<Report>>(bytes);

    let (text, key) = (String::from_utf8_lossy(bytes), "0".repeat(64));
    for line in [&*text, &format!("trunkline-daemon 1 node {key} {text}")] {
        if let Some(contact) = ContactInfo::parse(line) {
            assert_eq!(ContactInfo::parse(&contact.to_string()), Some(contact));
        }
    }

    // Only part of what is queued has been sent.
    let mut state = State::default();
    state.kept.resize(200, 0);
    state.sent = 100;
    while let Some((&length, rest)) = bytes.split_first() {
        let record;
        (record, bytes) = rest.split_at(rest.len().min(length.into()));
        if state.take_in(record).is_err() {
            break;
        }
        while let Ok(Some(_)) = state.next_message::<Addressed>() {}
        state.next_record();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use trunkline_net::socket2::{Domain, Socket, Type};

    use super::*;

    fn connect() -> (NoiseStream, NoiseStream) {
        let (one, other) = Socket::pair(Domain::UNIX, Type::STREAM, None).unwrap();
        let end = |socket, lot| NoiseStream::between_equals(socket, [lot; 16], &[], block).unwrap();
        let first = thread::spawn(move || end(one, 1));
        let second = end(other, 2);
        (first.join().unwrap(), second)
    }

    #[test]
    fn only_what_was_sent_can_be_acknowledged() {
        let mut state = State::default();
        state.kept.resize(8, 0);
        assert!(state.take_in(&8u64.to_be_bytes()).is_err());
        assert_eq!(state.next_record().len(), POSITION + 8);
        state.take_in(&8u64.to_be_bytes()).unwrap();
    }

    #[test]
    fn buffers_shrink_after_a_large_message() {
        let (channel, mut peer) = (OobChannel::default(), State::default());
        let message = "x".repeat(4 << 20);
        channel.send(&message);
        let (mut state, mut received) = (lock(&channel.0.0), Vec::<String>::new());
        while !state.kept.is_empty() {
            peer.take_in(&state.next_record()).unwrap();
            while let Some(message) = peer.next_message().unwrap() {
                received.push(message);
            }
            state.take_in(&peer.next_record()).unwrap();
        }
        assert!(received == [message]);
        assert!(state.kept.capacity().max(peer.incoming.capacity()) <= USUAL_CAPACITY);
    }

    #[test]
    fn nothing_is_lost_or_doubled_when_connections_break() {
        let mut random = fastrand::Rng::with_seed(3);
        let sent: Vec<String> = (0..60)
            .map(|n| format!("{n} ").repeat(random.usize(..3000)))
            .collect();
        let (down, up) = (OobChannel::default(), OobChannel::default());
        sent.iter().for_each(|message| down.send(message));
        let mut received = Vec::new();
        while received.len() < sent.len() {
            let (dialled, accepted) = connect();
            let (parent, generation) = (down.clone(), down.supersede());
            thread::spawn(move || parent.run(dialled, generation, || (), |(): ()| true));
            let cut_at = sent.len().min(received.len() + random.usize(1..20));
            // Something must arrive on each connection, even if all else is already buffered.
            down.send(&String::new());
            let deliver = |message| {
                received.push(message);
                received.len() < cut_at
            };
            up.run::<String>(accepted, up.supersede(), || (), deliver)
                .unwrap();
            up.hang_up();
        }
        assert_eq!(received, sent);
    }
}
