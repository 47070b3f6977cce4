//! The sender's side of messages that are read by RDMA: it registers what their receivers will read.
//!
//! The RTS carries the keys that `open` makes. The receiver asks for any others, piece by piece, and
//! gives each piece back when it has read it.

use super::keys::{Key, Keys, MAX_RAILS, with_margin};
use super::links::{Health, Link, Links};
use super::pipe::Pipe;
use super::rdma::{LONGEST_PIECE, PIPELINE_DEPTH, PieceRequest, register};
use crate::frame::{self, Kind, PIECE};
use crate::loader::Module;
use arrayvec::ArrayVec;
use slab::Slab;
use std::ops::Range;
use trunkline_plugin_sdk::Registration;
use trunkline_plugin_sdk::abi::{ACCESS_READ, Bytes};

/// How many pieces' worth all sends together register before their receivers ask. A send may wait
/// long for its receive.
const PIECES_AHEAD: usize = 4;

struct Source {
    memory: Bytes,
    /// Each with where its stripe or piece starts.
    held: ArrayVec<(&'static Module, Registration, usize), { MAX_RAILS * (PIPELINE_DEPTH + 1) }>,
    /// Its part of the sum in [`RdmaSources`].
    bytes_ahead: usize,
}

impl Source {
    /// Registers a range for the stripe or piece at `start`, and returns the key.
    fn hold(&mut self, module: &'static Module, range: Range<usize>, start: usize) -> Option<u64> {
        if self.held.is_full() || range.is_empty() || range.end > self.memory.len {
            return None;
        }
        // SAFETY: the range is within the memory, which is kept until `close` deregisters it.
        let registration = unsafe { register(module, self.memory, &range, ACCESS_READ) }?;
        self.held.push((module, registration, start));
        Some(registration.key)
    }
}

/// The buffers that receivers may read. Its methods call modules, so upcalls must not use them.
#[derive(Default)]
pub(crate) struct RdmaSources {
    all: Slab<Source>,
    /// The length of the first pieces that the open sources have registered unasked.
    bytes_ahead: usize,
}

impl RdmaSources {
    /// Returns the source's number and the keys for its RTS, unless it cannot be read by RDMA.
    ///
    /// # Safety
    /// The memory must stay readable until [`Self::close`].
    pub unsafe fn open(&mut self, pipe: &mut Pipe<'_>, memory: Bytes) -> Option<(u32, Keys)> {
        let context = pipe.send_context()?;
        let links = &mut context.channel.links;
        let has_choice = links.with_rdma().nth(1).is_some();
        *context.needs_timer |= has_choice && links.connect_chosen();
        let rails = rails(links);
        let heaviest = rails.iter().map(|link| link.weight()).max()?;
        let key = |link: &&Link| Key {
            module: link.module.index,
            share: (link.weight() as f32 / heaviest as f32 * f32::from(u16::MAX)).ceil() as u16,
            piece_len: link.module.piece_len(memory.len).min(LONGEST_PIECE) as u32,
            ..Key::default()
        };
        let mut keys = Keys(rails.iter().map(key).collect());
        let id = self.all.insert(Source {
            memory,
            held: ArrayVec::new(),
            bytes_ahead: 0,
        });
        let (source, stripes) = (&mut self.all[id], keys.stripes(memory.len));
        for ((key, link), stripe) in keys.0.iter_mut().zip(rails).zip(stripes) {
            let (start, piece_len) = (stripe.start, key.piece_len as usize);
            let ahead = stripe.len().min(piece_len);
            let value = if piece_len == 0 {
                source.hold(link.module, with_margin(&stripe), start)
            } else if self.bytes_ahead + ahead <= PIECES_AHEAD * piece_len {
                self.bytes_ahead += ahead;
                source.bytes_ahead += ahead;
                source.hold(link.module, start..start + ahead, start)
            } else {
                None
            };
            (key.is_registered, key.value) = (value.is_some(), value.unwrap_or(0));
        }
        if (keys.0.iter()).all(|key| !key.is_registered && key.piece_len == 0) {
            self.close(id as u32);
            return None;
        }
        // With no other link to move it to, a lone stripe is a plain key, which every release reads.
        if !has_choice && keys.0[0].piece_len == 0 {
            keys.0[0].share = 0;
        }
        Some((id as u32, keys))
    }

    /// Registers or deregisters a piece. A request for a key is answered even without a source.
    pub fn serve(&mut self, pipe: &mut Pipe<'_>, source: Option<u32>, request: PieceRequest) {
        let source = source.map(|id| &mut self.all[id as usize]);
        let PieceRequest { module, start, .. } = request;
        if let Some((len, piece)) = request.wanted {
            let link = (pipe.links()).and_then(|links| links.all.get(links.index_of(module)?));
            let key = (source.zip(link))
                .and_then(|(it, link)| it.hold(link.module, start..start + len as usize, start));
            pipe.post_with(frame::stamped(Kind::Frag.header(piece, 0), PIECE, 0), key);
        } else if let Some(Source { held, .. }) = source
            // An earlier one with the same start is a stripe's, which may still be in use.
            && let Some(place) = (held.iter()).rposition(|it| it.0.index == module && it.2 == start)
        {
            let (module, registration, _) = held.remove(place);
            module.deregister(registration);
        }
    }

    pub fn close(&mut self, source: u32) {
        let Source {
            held, bytes_ahead, ..
        } = &mut self.all[source as usize];
        (held.drain(..)).for_each(|(module, registration, _)| module.deregister(registration));
        self.bytes_ahead -= *bytes_ahead;
        self.all.remove(source as usize);
    }

    pub fn shrink(&mut self) {
        self.all.shrink_to_fit();
    }
}

/// The links that get a stripe: those that are up, or else the best. The peer has one link for each
/// of its modules, so of several that lead to the same module only one counts.
fn rails(links: &Links) -> ArrayVec<&Link, MAX_RAILS> {
    let mut rails = ArrayVec::<&Link, MAX_RAILS>::new();
    for (_, link) in links.with_rdma().filter(|(_, it)| it.health == Health::Up) {
        if !rails.is_full() && rails.iter().all(|other| other.remote != link.remote) {
            rails.push(link);
        }
    }
    if rails.is_empty() {
        rails.extend(links.with_rdma().next().map(|(_, link)| link));
    }
    rails
}
