//! The receiving half of a connection. It reads the socket, cuts the bytes into frames and gives
//! them to the host.

use super::frame::{MAX_PAYLOAD, PREFIX_LEN, decode_prefix};
use std::io::{self, ErrorKind, IoSliceMut, Read};
use trunkline_plugin_sdk::{Flow, Header, PeerId, Placement, Sink};

/// The size of the buffer that all connections of a module read into.
const STAGING_LEN: usize = 68 << 10;
/// From this length on, a payload that has not fully arrived goes straight to its final place.
const PLACE_FROM: usize = 1024;
/// A long payload is often followed by another, so little is read past it.
const LOOK_AHEAD: usize = 512;
/// Keeps one fast sender from starving the others.
const MAX_READS: u32 = 8;

/// The buffers that a module's connections share.
#[derive(Default)]
pub(crate) struct Staging {
    bytes: Vec<u8>,
    /// Held the last frame that came in several reads, and serves the next.
    spare: Vec<u8>,
}

impl Staging {
    /// Must precede the first read.
    pub fn allocate(&mut self) {
        self.bytes.resize(STAGING_LEN, 0);
    }
}

enum Destination {
    Host(Placement),
    Own(Vec<u8>),
}

/// A frame whose payload has not fully arrived.
struct Body {
    header: Header,
    destination: Destination,
    filled: usize,
}

impl Body {
    fn missing(&mut self) -> &mut [u8] {
        let whole = match &mut self.destination {
            // SAFETY: a receiver is dropped with its connection, before that is fenced or fails.
            Destination::Host(placement) => unsafe { placement.bytes() },
            Destination::Own(bytes) => bytes,
        };
        &mut whole[self.filled..]
    }
}

/// What a connection has received of its next frame.
pub(crate) struct Receiver {
    from: PeerId,
    prefix: [u8; PREFIX_LEN],
    prefix_len: usize,
    body: Option<Body>,
}

impl Receiver {
    pub fn new(from: PeerId) -> Self {
        Self {
            from,
            prefix: [0; PREFIX_LEN],
            prefix_len: 0,
            body: None,
        }
    }

    /// Delivers what has arrived, and returns how many reads brought something.
    #[inline]
    pub fn receive(
        &mut self,
        mut socket: impl Read,
        staging: &mut Staging,
        sink: &mut Sink<'_>,
    ) -> io::Result<u32> {
        for reads in 0..MAX_READS {
            match self.read_once(&mut socket, staging, sink) {
                Ok(Flow::Continue) => {}
                Ok(Flow::Enough) => return Ok(reads + 1),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(reads),
                Err(cause) => return Err(cause),
            }
        }
        Ok(MAX_READS)
    }

    /// `Continue` means that the host wants more and that more is likely there.
    #[inline]
    fn read_once(
        &mut self,
        socket: &mut impl Read,
        staging: &mut Staging,
        sink: &mut Sink<'_>,
    ) -> io::Result<Flow> {
        if let Some(body) = self.body.take() {
            return self.read_body(body, socket, staging, sink);
        }
        let Staging {
            bytes: staging,
            spare,
        } = staging;
        let kept = self.prefix_len;
        let end = kept + before_end(socket.read(&mut staging[kept..])?)?;
        if kept != 0 {
            staging[..kept].copy_from_slice(&self.prefix[..kept]);
        }
        let flow = self.parse(&staging[..end], spare, sink)?;
        let drained = end < staging.len();
        Ok(if drained { Flow::Enough } else { flow })
    }

    fn read_body(
        &mut self,
        mut body: Body,
        socket: &mut impl Read,
        staging: &mut Staging,
        sink: &mut Sink<'_>,
    ) -> io::Result<Flow> {
        let Staging {
            bytes: staging,
            spare,
        } = staging;
        let missing = body.missing();
        let wanted = missing.len();
        let mut parts = [missing, &mut staging[..LOOK_AHEAD]].map(IoSliceMut::new);
        let count = match socket.read_vectored(&mut parts).and_then(before_end) {
            Ok(count) if count >= wanted => count,
            partial => {
                body.filled += partial.as_ref().unwrap_or(&0);
                self.body = Some(body);
                return partial.map(|_| Flow::Enough);
            }
        };
        match body.destination {
            Destination::Host(placement) => sink.placed(placement),
            Destination::Own(payload) => {
                sink.deliver(self.from, body.header, &payload);
                *spare = payload;
            }
        }
        let flow = self.parse(&staging[..count - wanted], spare, sink)?;
        let drained = count - wanted < LOOK_AHEAD;
        Ok(if drained { Flow::Enough } else { flow })
    }

    /// Delivers the whole frames in `bytes`, and keeps the rest.
    #[inline]
    fn parse(
        &mut self,
        mut bytes: &[u8],
        spare: &mut Vec<u8>,
        sink: &mut Sink<'_>,
    ) -> io::Result<Flow> {
        let mut flow = Flow::Continue;
        self.prefix_len = 0;
        while let Some((prefix, rest)) = bytes.split_first_chunk() {
            let (header, len) = decode_prefix(prefix);
            let Some((payload, rest)) = rest.split_at_checked(len) else {
                self.body = Some(self.begin_body(header, len, rest, spare, sink)?);
                return Ok(flow);
            };
            if sink.deliver(self.from, header, payload) == Flow::Enough {
                flow = Flow::Enough;
            }
            bytes = rest;
        }
        if !bytes.is_empty() {
            self.prefix[..bytes.len()].copy_from_slice(bytes);
            self.prefix_len = bytes.len();
        }
        Ok(flow)
    }

    fn begin_body(
        &self,
        header: Header,
        len: usize,
        start: &[u8],
        spare: &mut Vec<u8>,
        sink: &mut Sink<'_>,
    ) -> io::Result<Body> {
        if len > MAX_PAYLOAD {
            let text = format!("a frame claims {len} bytes, and the limit is {MAX_PAYLOAD}");
            return Err(io::Error::new(ErrorKind::InvalidData, text));
        }
        let place = (len >= PLACE_FROM).then(|| sink.place(self.from, header, len));
        let mut body = Body {
            header,
            destination: match place.flatten() {
                Some(placement) => Destination::Host(placement),
                // Fresh zeroed pages cost nothing until the bytes that were claimed really come.
                None if len > spare.capacity() => Destination::Own(vec![0; len]),
                None => {
                    spare.resize(len, 0);
                    Destination::Own(std::mem::take(spare))
                }
            },
            filled: 0,
        };
        body.missing()[..start.len()].copy_from_slice(start);
        body.filled = start.len();
        Ok(body)
    }
}

/// Turns the end of the stream into an error.
#[inline]
fn before_end(count: usize) -> io::Result<usize> {
    match count {
        0 => Err(io::Error::new(
            ErrorKind::UnexpectedEof,
            "the peer closed it",
        )),
        _ => Ok(count),
    }
}

#[cfg(any(test, fuzzing))]
#[path = "receiver_tests.rs"]
pub mod tests;
