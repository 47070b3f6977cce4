//! The module that the host calls. It posts sends and receives to the provider, keeps them in order
//! while that is full, and ends a synchronous send when the receiver's acknowledgement comes.

use crate::fabric::{Fabric, Post};
use crate::sys::*;
use crate::tag;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::time::Duration;
use trunkline_plugin_sdk::abi::{Bytes, Found, Label, Receive};
use trunkline_plugin_sdk::{
    Btl, Endpoint, Error, Extensions, Figures, Header, Link, ModuleInfo, Peer, PeerId, Result,
    SendFlags, Sent, Sink, Tagged, Token, Wait,
};

/// A message without a receive, or room to post, may come without an event; so sleeps are bounded.
const NAP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

#[derive(Default)]
#[repr(C)]
struct Operation {
    /// The provider's own. It comes first, so that a completion's context is the operation.
    context: fi_context2,
    post: Post,
    /// None for an acknowledgement that we send, and for a probe.
    token: Option<Token>,
    /// Where a receive of the host's is described.
    found: *mut Found,
}

/// A token with the operations that it waits for: one, or a send and its acknowledgement.
struct Waiting {
    /// The first of them, which is the one that can be cancelled.
    receive: *mut Operation,
    parts: u8,
    succeeded: bool,
}

pub struct Module {
    fabric: Fabric,
    /// The low half of this process's id, which travels with each message.
    origin: u32,
    /// The origin and the fabric address of each endpoint.
    peers: Vec<(u32, u64)>,
    by_origin: FxHashMap<u32, u64>,
    /// Operations that the provider had no room for, in order, by destination; none for receives.
    backlog: FxHashMap<Option<u64>, VecDeque<*mut Operation>>,
    waiting: FxHashMap<Token, Waiting>,
    /// Completions that the host has not heard of.
    completed: VecDeque<fi_cq_err_entry>,
    probed: bool,
    /// Why the completion queue is unusable. The provider is then left alone.
    failure: Option<Error>,
}

// SAFETY: the pointers lead to the module's own operations and to memory that the host has lent,
// and libfabric allows a domain to change threads.
unsafe impl Send for Module {}

fn receive_of(tag: u64, ignore: u64) -> Post {
    Post {
        tag,
        ignore,
        ..Post::default()
    }
}

fn new_operation(post: Post, token: Option<Token>) -> *mut Operation {
    Box::into_raw(Box::new(Operation {
        post,
        token,
        ..Operation::default()
    }))
}

impl Module {
    pub fn new(fabric: Fabric, id: PeerId) -> Self {
        Self {
            fabric,
            origin: id as u32,
            peers: Vec::new(),
            by_origin: FxHashMap::default(),
            backlog: FxHashMap::default(),
            waiting: FxHashMap::default(),
            completed: VecDeque::new(),
            probed: false,
            failure: None,
        }
    }

    fn still_works(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn next_completion(&mut self) -> Result<Option<fi_cq_err_entry>> {
        self.still_works()?;
        self.fabric.next_completion().inspect_err(|cause| {
            log::error!("{cause}");
            self.failure = Some(cause.clone());
        })
    }

    /// Posts an operation, or queues it behind the earlier ones of its kind.
    fn start(&mut self, operation: *mut Operation) {
        // SAFETY: the operation is ours until it is posted.
        let (to, token) = unsafe { ((*operation).post.to, (*operation).token) };
        if let Some(token) = token {
            let waiting = Waiting {
                receive: operation,
                parts: 0,
                succeeded: true,
            };
            self.waiting.entry(token).or_insert(waiting).parts += 1;
        }
        if self.backlog.contains_key(&to) || !self.try_post(operation) {
            self.backlog.entry(to).or_default().push_back(operation);
        }
    }

    /// Whether the operation is out of our hands. One that is refused completes as failed.
    fn try_post(&mut self, operation: *mut Operation) -> bool {
        // SAFETY: the operation lives until its completion, and the host lends its buffer as long.
        let posted = unsafe { self.fabric.post(&{ (*operation).post }, operation.cast()) };
        posted.unwrap_or_else(|cause| {
            log::error!("{cause}");
            self.end_early(operation, -1);
            true
        })
    }

    fn end_early(&mut self, operation: *mut Operation, err: i32) {
        self.completed.push_back(fi_cq_err_entry {
            op_context: operation.cast(),
            err,
            ..Default::default()
        });
    }

    fn post_backlog(&mut self) {
        let mut backlog = std::mem::take(&mut self.backlog);
        backlog.retain(|_, queue| {
            while queue
                .front()
                .is_some_and(|&operation| self.try_post(operation))
            {
                queue.pop_front();
            }
            !queue.is_empty()
        });
        self.backlog = backlog;
    }

    fn finish(&mut self, entry: &fi_cq_err_entry, sink: &mut Sink<'_>) {
        // SAFETY: every context comes from `new_operation`, and completes once.
        let operation = unsafe { Box::from_raw(entry.op_context.cast::<Operation>()) };
        let is_receive = !operation.found.is_null();
        let succeeded =
            entry.err == 0 || (is_receive && [FI_ETRUNC, FI_ECANCELED].contains(&entry.err));
        if !succeeded {
            log::error!("{}", self.fabric.error("a message", entry.err));
        } else if is_receive {
            let cancelled = entry.err == FI_ECANCELED;
            // Providers differ in how they split a truncated length between `len` and `olen`.
            let len = if entry.err == FI_ETRUNC {
                operation.post.len + entry.olen.max(1)
            } else {
                entry.len
            };
            // SAFETY: the host lends the slot until the token completes.
            unsafe {
                *operation.found = Found {
                    label: tag::decode(entry.tag),
                    cancelled,
                    len,
                    claim: 0,
                }
            };
            if !cancelled
                && entry.tag & tag::SYNCHRONOUS != 0
                && let Some(&sender) = self.by_origin.get(&(entry.data as u32))
            {
                let post = Post {
                    to: Some(sender),
                    ..receive_of(tag::acknowledgement(entry.tag, self.origin), 0)
                };
                self.start(new_operation(post, None));
            }
        }
        let Some(token) = operation.token else { return };
        let Some(waiting) = self.waiting.get_mut(&token) else {
            return;
        };
        waiting.succeeded &= succeeded;
        waiting.parts -= 1;
        if waiting.parts == 0 {
            sink.complete(token, waiting.succeeded);
            self.waiting.remove(&token);
        } else if !succeeded && operation.post.to.is_some() {
            // No acknowledgement will come.
            self.cancel(token);
        }
    }
}

impl Btl for Module {
    fn info(&self) -> ModuleInfo {
        let figures = Figures {
            max_inline: 256,
            ..Figures::default()
        };
        ModuleInfo {
            name: self.fabric.provider.clone(),
            figures,
            can_fail: false,
        }
    }

    fn address(&self) -> Vec<u8> {
        self.fabric.address.clone()
    }

    fn add_peer(&mut self, peer: &Peer<'_>) -> Result<Link> {
        let origin = peer.process.id as u32;
        let address = self.fabric.insert(peer.addresses[0])?;
        self.by_origin.insert(origin, address);
        self.peers.push((origin, address));
        Ok(Link::new(self.peers.len() as Endpoint - 1))
    }

    fn send_inline(&mut self, _: Endpoint, _: Header, _: &[u8], _: SendFlags) -> Result<Sent> {
        Err(Error::declined("ofi carries tagged messages, not frames"))
    }

    fn progress(&mut self, sink: &mut Sink<'_>, _thorough: bool) -> Result<u32> {
        while let Ok(Some(entry)) = self.next_completion() {
            self.completed.push_back(entry);
        }
        if self.failure.is_some() {
            self.completed.clear();
            let tokens = self.waiting.drain();
            return Ok(tokens.map(|(token, _)| sink.complete(token, false)).count() as u32);
        }
        self.post_backlog();
        let mut events = 0;
        while let Some(entry) = self.completed.pop_front() {
            self.finish(&entry, sink);
            events += 1;
        }
        Ok(events)
    }

    fn arm(&mut self) -> Wait {
        let (true, Ok(fd)) = (self.completed.is_empty(), self.fabric.try_wait()) else {
            return Wait::Busy;
        };
        let may_miss_work =
            std::mem::take(&mut self.probed) || fd.is_none() || !self.backlog.is_empty();
        Wait::Sleep {
            fd,
            timeout: Some(if may_miss_work { NAP } else { LONGEST_SLEEP }),
        }
    }

    fn extensions(&self) -> Extensions<Self> {
        Extensions::none().with_tagged()
    }
}

impl Tagged for Module {
    unsafe fn send_tagged(
        &mut self,
        endpoint: Endpoint,
        label: Label,
        payload: Bytes,
        synchronous: bool,
        token: Token,
    ) -> Result<Sent> {
        self.still_works()?;
        let (len, limit) = (payload.len, self.fabric.largest_message);
        if len > limit {
            return Err(Error::declined(format!(
                "the message has {len} bytes and the provider takes {limit}; split it, or use the PML ob1"
            )));
        }
        let (receiver, address) = self.peers[endpoint as usize];
        let (mut tag, _) = tag::encode(label)?;
        if synchronous {
            tag |= tag::SYNCHRONOUS;
            let post = receive_of(tag::acknowledgement(tag, receiver), 0);
            self.start(new_operation(post, Some(token)));
        }
        let post = Post {
            to: Some(address),
            buffer: payload.data.cast_mut(),
            len,
            tag,
            data: self.origin.into(),
            ..Post::default()
        };
        self.start(new_operation(post, Some(token)));
        Ok(Sent::Pending)
    }

    unsafe fn receive(&mut self, receive: &Receive) -> Result<()> {
        self.still_works()?;
        let operation = if receive.claim == 0 {
            let (tag, ignore) = tag::encode(receive.label)?;
            new_operation(receive_of(tag, ignore), None)
        } else {
            // The provider knows a claimed message by the context of its probe.
            receive.claim as *mut Operation
        };
        // SAFETY: the operation is not posted.
        let own = unsafe { &mut *operation };
        (own.token, own.found) = (Some(receive.token), receive.found);
        (own.post.buffer, own.post.len) = (receive.buffer, receive.len);
        own.post.flags &= FI_CLAIM;
        self.start(operation);
        Ok(())
    }

    fn probe(&mut self, label: Label, claim: bool) -> Result<Option<Found>> {
        self.still_works()?;
        self.probed = true;
        // A receive that is not posted yet has the first right to any message.
        if self.backlog.contains_key(&None) {
            return Ok(None);
        }
        let (tag, ignore) = tag::encode(label)?;
        let post = Post {
            flags: FI_PEEK | if claim { FI_CLAIM } else { 0 },
            ..receive_of(tag, ignore)
        };
        let operation = new_operation(post, None);
        let mut found = None;
        // SAFETY: the operation is freed only after its completion.
        if unsafe { self.fabric.post(&post, operation.cast())? } {
            // A peek completes at once, whether or not it finds anything.
            let entry = loop {
                match self.next_completion()? {
                    Some(entry) if entry.op_context == operation.cast() => break entry,
                    other => self.completed.extend(other),
                }
            };
            found = match entry.err {
                0 => Some(Found {
                    label: tag::decode(entry.tag),
                    cancelled: false,
                    len: entry.len,
                    claim: operation as u64,
                }),
                FI_ENOMSG => None,
                other => return Err(self.fabric.error("a probe", other)),
            };
        }
        if !claim || found.is_none() {
            // SAFETY: neither the provider nor the host holds the operation.
            drop(unsafe { Box::from_raw(operation) });
        }
        Ok(found)
    }

    fn cancel(&mut self, token: Token) {
        let Some(&Waiting { receive, .. }) = self.waiting.get(&token) else {
            return;
        };
        if let Some(queue) = self.backlog.get_mut(&None)
            && let Some(position) = queue.iter().position(|&queued| queued == receive)
        {
            queue.remove(position);
            self.end_early(receive, FI_ECANCELED);
        } else {
            self.fabric.cancel(receive.cast());
        }
    }
}
