//! The module that the host calls. It turns labels into tags, and ends a synchronous send when the
//! receiver's acknowledgement comes.

use crate::fabric::{Completion, Fabric, Kind, Post};
use crate::offers::Offer;
use crate::providers;
use crate::queues::{Claim, Queues, Request};
use crate::sys::*;
use crate::tag::Layout;
use rustc_hash::FxHashMap;
use std::time::Duration;
use trunkline_plugin_sdk::abi::{Bytes, Found, Label, Receive, TaggedLimits};
use trunkline_plugin_sdk::{
    Btl, Endpoint, Error, Extensions, Figures, Header, Link, ModuleInfo, Peer, PeerId, Result,
    SendFlags, Sent, Sink, Tagged, Token, Wait,
};

/// A message without a receive, or room to post, may come without an event; so sleeps are bounded.
const NAP: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// The rank in its job of the process with this id.
pub fn rank_of(id: PeerId) -> u32 {
    (id % (1 << 24)) as u32
}

/// What a token waits for: one operation, or a message and its acknowledgement.
struct Waiting {
    parts: u8,
    succeeded: bool,
}

pub struct Module {
    queues: Queues,
    rank: u32,
    /// The lines of the description that say why the provider and its domain were chosen.
    reasons: String,
    /// Whether the layout is that of the job.
    is_fitted: bool,
    /// The rank and the fabric address of each endpoint.
    endpoints: Vec<(u32, u64)>,
    waiting: FxHashMap<Token, Waiting>,
    /// The acknowledgements that are owed to ranks which the host has yet to add.
    owed: Vec<(u32, u64)>,
    probed: bool,
}

// SAFETY: the pointers lead to the module's own operations and to memory that the host has lent,
// and libfabric allows a domain to change threads.
unsafe impl Send for Module {}

impl Module {
    pub fn new(fabric: Fabric, rank: u32, reasons: String) -> Result<Self> {
        let layout = Layout::fit(fabric.offer.tag_width, fabric.offer.is_directed, 1)?;
        Ok(Self {
            queues: Queues::new(fabric, layout),
            rank,
            reasons,
            is_fitted: false,
            endpoints: Vec::new(),
            waiting: FxHashMap::default(),
            owed: Vec::new(),
            probed: false,
        })
    }

    fn offer(&self) -> &Offer {
        &self.queues.fabric.offer
    }

    /// What all ranks must have in common. It starts their addresses.
    fn dialect(&self) -> String {
        let Layout {
            context_bits,
            source_bits,
            tag_bits,
        } = self.queues.layout;
        let source = source_bits.map_or("data".to_owned(), |bits| bits.to_string());
        format!(
            "{} {tag_bits}/{context_bits}/{source}",
            self.offer().provider
        )
    }

    /// # Safety
    /// The request's memory must stay valid until its token completes.
    unsafe fn start(&mut self, request: Request, claim: Option<Claim>) {
        if let Some(token) = request.token {
            let nothing = Waiting {
                parts: 0,
                succeeded: true,
            };
            self.waiting.entry(token).or_insert(nothing).parts += 1;
        }
        // SAFETY: the caller's promise is the same, and a token completes after all its parts.
        unsafe {
            match claim {
                Some(claim) => self.queues.start_claimed(claim, request),
                None => self.queues.start(request),
            }
        }
    }

    /// The post that accepts what `label` does.
    fn receive_of(&self, label: Label) -> Result<Post> {
        let (tag, ignore) = self.queues.layout.encode(label)?;
        let peer = match u32::try_from(label.source) {
            Ok(source) if self.offer().is_directed => *(self.queues.addresses.get(&source))
                .ok_or_else(|| Error::declined(format!("rank {source} has not been added")))?,
            _ => FI_ADDR_UNSPEC,
        };
        Ok(Post {
            kind: Kind::Receive,
            peer,
            tag,
            ignore,
            ..Post::default()
        })
    }

    /// Sends an acknowledgement. If that takes time, `token` waits for it, so that the sender does
    /// not depend on a later call of this process.
    fn acknowledge(&mut self, sender: u32, tag: u64, token: Option<Token>) {
        let Some(&peer) = self.queues.addresses.get(&sender) else {
            return self.owed.push((sender, tag));
        };
        // An error recurs when the post is made, and is reported then.
        if !self.queues.try_inject(peer, tag, &[]).unwrap_or(false) {
            let post = Post {
                peer,
                tag,
                ..Post::default()
            };
            // SAFETY: it has no memory.
            unsafe {
                self.start(
                    Request {
                        post,
                        token,
                        ..Request::default()
                    },
                    None,
                )
            };
        }
    }

    fn finish(&mut self, request: Request, ended: Completion, sink: &mut Sink<'_>) {
        let is_receive = !request.found.is_null();
        let succeeded =
            ended.error == 0 || (is_receive && [FI_ETRUNC, FI_ECANCELED].contains(&ended.error));
        if !succeeded {
            log::error!(
                "{}",
                self.queues.fabric.library.error("a message", ended.error)
            );
        } else if is_receive {
            let layout = self.queues.layout;
            let found = Found {
                label: layout.decode(ended.tag, ended.data),
                cancelled: ended.error == FI_ECANCELED,
                // Providers differ in how they split a truncated length between `len` and `olen`.
                len: match ended.error {
                    FI_ETRUNC => request.post.memory.len + ended.overflow,
                    _ => ended.len,
                },
                claim: 0,
            };
            // SAFETY: the host lends the slot until the token completes.
            unsafe { *request.found = found };
            if !found.cancelled && ended.tag & layout.synchronous() != 0 {
                let tag = layout.acknowledgement(ended.tag, self.rank);
                self.acknowledge(found.label.source as u32, tag, request.token);
            }
        }
        let Some(token) = request.token else { return };
        let Some(waiting) = self.waiting.get_mut(&token) else {
            return;
        };
        waiting.succeeded &= succeeded;
        waiting.parts -= 1;
        if waiting.parts == 0 {
            sink.complete(token, waiting.succeeded);
            self.waiting.remove(&token);
        } else if !succeeded {
            // No acknowledgement will come.
            self.queues.cancel(token);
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
            name: self.offer().provider.clone(),
            figures,
            can_fail: false,
        }
    }

    fn describe(&self) -> String {
        let Offer {
            tag_width,
            largest_message,
            inject_size,
            receives,
            sends,
            ..
        } = *self.offer();
        let tags = match self.is_fitted || self.offer().is_directed {
            true => self.queues.layout.to_string(),
            false => "the source in the tag".to_owned(),
        };
        let registration = match &self.queues.registrations {
            Some(it) => format!("{}, as the provider asks for FI_MR_LOCAL", it.policy),
            None => "left to the provider".to_owned(),
        };
        let limit = |count: usize, unit| match count {
            0 | 0x1_0000_0000_0000.. => format!("any number of {unit}"),
            count => format!("up to {count} {unit}"),
        };
        let injected = match inject_size {
            0 => "never injected".to_owned(),
            size => format!("injected up to {size}"),
        };
        format!(
            "{}\ntags: {tag_width} bits, with {tags}\nregistration: {registration}\n\
             messages: {}, {injected}\nqueues: {}, {}",
            self.reasons,
            limit(largest_message, "bytes"),
            limit(receives, "receives"),
            limit(sends, "sends")
        )
    }

    fn address(&self) -> Vec<u8> {
        [self.dialect().as_bytes(), &[0], &self.queues.fabric.address].concat()
    }

    fn add_peer(&mut self, peer: &Peer<'_>) -> Result<Link> {
        self.queues.still_works()?;
        if !self.is_fitted {
            return Err(Error::declined(
                "this plugin is newer than the library; install both from one release",
            ));
        }
        let mut parts = peer.addresses[0].splitn(2, |&byte| byte == 0);
        let theirs = String::from_utf8_lossy(parts.next().unwrap_or_default());
        if theirs != self.dialect() {
            return Err(Error::declined(format!(
                "its provider and tag layout are {theirs}, and this rank's are {}; give all ranks \
                 the same libfabric, mtl_ofi_provider_include and mtl_ofi_tag_mode",
                self.dialect()
            )));
        }
        let rank = rank_of(peer.process.id);
        let address = self
            .queues
            .fabric
            .insert(parts.next().unwrap_or_default())?;
        self.queues.addresses.insert(rank, address);
        self.endpoints.push((rank, address));
        for (sender, tag) in std::mem::take(&mut self.owed) {
            self.acknowledge(sender, tag, None);
        }
        Ok(Link::new(self.endpoints.len() as Endpoint - 1))
    }

    fn send_inline(&mut self, _: Endpoint, _: Header, _: &[u8], _: SendFlags) -> Result<Sent> {
        Err(Error::declined("ofi carries tagged messages, not frames"))
    }

    fn progress(&mut self, sink: &mut Sink<'_>, _thorough: bool) -> Result<u32> {
        if self.queues.progress().is_err() {
            let tokens = self.waiting.drain();
            return Ok(tokens.map(|(token, _)| sink.complete(token, false)).count() as u32);
        }
        let mut events = 0;
        while let Some((request, ended)) = self.queues.next_ended() {
            self.finish(request, ended, sink);
            events += 1;
        }
        Ok(events)
    }

    fn arm(&mut self) -> Wait {
        if self.queues.has_completions() {
            return Wait::Busy;
        }
        let descriptor = self
            .queues
            .still_works()
            .map_or(Ok(None), |()| self.queues.fabric.try_wait());
        let Ok(fd) = descriptor else {
            return Wait::Busy;
        };
        let may_miss_work =
            std::mem::take(&mut self.probed) || fd.is_none() || self.queues.has_backlog();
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
    fn fit(&mut self, ranks: u32) -> Result<TaggedLimits> {
        let layout = Layout::fit(self.offer().tag_width, self.offer().is_directed, ranks)?;
        (self.queues.layout, self.is_fitted) = (layout, true);
        Ok(TaggedLimits {
            contexts: 1 << layout.context_bits,
            max_tag: layout.max_tag(),
            adds_on_demand: providers::hears_strangers(&self.offer().provider),
        })
    }

    unsafe fn send_tagged(
        &mut self,
        endpoint: Endpoint,
        label: Label,
        payload: Bytes,
        synchronous: bool,
        token: Token,
    ) -> Result<Sent> {
        self.queues.still_works()?;
        let (len, limit) = (payload.len, self.offer().largest_message);
        if len > limit {
            return Err(Error::declined(format!(
                "the message has {len} bytes and the provider takes {limit}; split it, or use the PML ob1"
            )));
        }
        let ((receiver, peer), layout) = (self.endpoints[endpoint as usize], self.queues.layout);
        let (mut tag, _) = layout.encode(label)?;
        let request = |post| Request {
            post,
            token: Some(token),
            ..Request::default()
        };
        // SAFETY: the host lends the payload until the token completes, and an acknowledgement has
        // no memory.
        unsafe {
            if synchronous {
                tag |= layout.synchronous();
                let post = Post {
                    kind: Kind::Receive,
                    peer: if self.offer().is_directed {
                        peer
                    } else {
                        FI_ADDR_UNSPEC
                    },
                    tag: layout.acknowledgement(tag, receiver),
                    ..Post::default()
                };
                self.start(request(post), None);
            } else if self.queues.try_inject(peer, tag, payload.as_slice())? {
                return Ok(Sent::Done);
            }
            let memory = iovec {
                base: payload.data.cast_mut(),
                len,
            };
            self.start(
                request(Post {
                    peer,
                    memory,
                    tag,
                    ..Post::default()
                }),
                None,
            );
        }
        Ok(Sent::Pending)
    }

    unsafe fn receive(&mut self, receive: &Receive) -> Result<()> {
        self.queues.still_works()?;
        let claim = (receive.claim != 0).then_some(Claim(receive.claim));
        let post = match claim {
            Some(_) => Post::default(),
            None => self.receive_of(receive.label)?,
        };
        // No message is longer, and a provider may refuse a buffer that is.
        let len = receive.len.min(self.offer().largest_message);
        let request = Request {
            post: Post {
                memory: iovec {
                    base: receive.buffer,
                    len,
                },
                ..post
            },
            token: Some(receive.token),
            found: receive.found,
        };
        // SAFETY: the host lends the memory until the token completes, and uses a claim once.
        unsafe { self.start(request, claim) };
        Ok(())
    }

    fn probe(&mut self, label: Label, claim: bool) -> Result<Option<Found>> {
        self.probed = true;
        let found = self.queues.probe(self.receive_of(label)?, claim)?;
        Ok(found.map(|(message, Claim(claim))| Found {
            label: self.queues.layout.decode(message.tag, message.data),
            cancelled: false,
            len: message.len,
            claim,
        }))
    }

    fn cancel(&mut self, token: Token) {
        self.queues.cancel(token);
    }
}
