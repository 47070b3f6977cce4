//! Posts operations to the provider, and keeps them in order while it has no room.
//!
//! Receives that do not fit are matched here instead, so that a program cannot hang because the
//! receive that it needs first is not posted.

use crate::fabric::{Completion, Fabric, Kind, Post};
use crate::registrations::Registrations;
use crate::sys::*;
use crate::tag::Layout;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use trunkline_plugin_sdk::abi::Found;
use trunkline_plugin_sdk::{Error, Result, Token};
use trunkline_rcache::Handle;

/// The places in the provider's receive queue that are kept for peeks and for claimed messages.
const RESERVED: usize = 4;

/// A post, and what it is for.
#[derive(Clone, Copy, Default)]
pub struct Request {
    pub post: Post,
    /// None for a peek, and for an acknowledgement that nothing waits for.
    pub token: Option<Token>,
    /// Where a receive of the host's is described.
    pub found: *mut Found,
}

#[derive(Default)]
#[repr(C)]
struct Operation {
    /// The provider's own. It comes first, so that a completion's context is the operation.
    context: fi_context2,
    request: Request,
    registration: Option<Handle>,
    /// Stands in for an empty buffer, into which some providers never finish truncating a message.
    scratch: u8,
    /// Whether it is a receive that the provider has.
    is_posted_receive: bool,
    /// Whether [`Queues::cancel`] has asked for it back.
    is_withdrawn: bool,
}

/// A message that a peek has reserved. It is the context of that peek, by which the provider knows it.
pub struct Claim(pub u64);

pub struct Queues {
    pub fabric: Fabric,
    pub registrations: Option<Registrations>,
    pub layout: Layout,
    /// The fabric address of each rank that has been added.
    pub addresses: FxHashMap<u32, u64>,
    /// Every operation that has been allocated, and those of them that are free.
    operations: Vec<*mut Operation>,
    spare: Vec<*mut Operation>,
    /// Sends that wait for room, by destination, and under none the receives of claimed messages.
    backlog: FxHashMap<Option<u64>, VecDeque<*mut Operation>>,
    /// Other receives that wait for room, oldest first.
    unposted: VecDeque<*mut Operation>,
    /// Messages that were claimed for those and that no receive accepts, oldest first.
    unexpected: VecDeque<(Completion, Claim)>,
    /// The receive of each token that can still be withdrawn.
    cancellable: FxHashMap<Token, *mut Operation>,
    room_for_receives: usize,
    completed: VecDeque<Completion>,
    /// Why the endpoint is unusable. It has been closed then.
    failure: Option<Error>,
}

impl Queues {
    pub fn new(fabric: Fabric, layout: Layout) -> Self {
        Self {
            registrations: fabric.offer.needs_registration().then(Registrations::new),
            room_for_receives: match fabric.offer.receives {
                0 => usize::MAX,
                size => size.saturating_sub(RESERVED),
            },
            fabric,
            layout,
            addresses: FxHashMap::default(),
            operations: Vec::new(),
            spare: Vec::new(),
            backlog: FxHashMap::default(),
            unposted: VecDeque::new(),
            unexpected: VecDeque::new(),
            cancellable: FxHashMap::default(),
            completed: VecDeque::new(),
            failure: None,
        }
    }

    #[inline]
    pub fn still_works(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn has_completions(&self) -> bool {
        !self.completed.is_empty()
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty() || !self.unposted.is_empty()
    }

    fn allocate(&mut self, request: Request) -> *mut Operation {
        let operation = self.spare.pop().unwrap_or_else(|| {
            let new = Box::into_raw(Box::default());
            self.operations.push(new);
            new
        });
        // SAFETY: nothing else holds a spare or a new operation.
        unsafe {
            *operation = Operation {
                request,
                ..Operation::default()
            }
        };
        operation
    }

    /// Sends a small message at once if that is possible, and returns whether it did.
    #[inline]
    pub fn try_inject(&mut self, peer: u64, tag: u64, bytes: &[u8]) -> Result<bool> {
        let fits =
            bytes.len() <= self.fabric.offer.inject_size && self.fabric.offer.inject_size > 0;
        Ok(fits
            && !self.backlog.contains_key(&Some(peer))
            && self.fabric.inject(peer, tag, bytes)?)
    }

    /// Posts a send or a receive, or queues it behind the earlier ones of its kind.
    ///
    /// # Safety
    /// Its memory must stay valid until [`Self::next_ended`] has returned it.
    pub unsafe fn start(&mut self, request: Request) {
        if request.post.kind == Kind::Send {
            let operation = self.allocate(request);
            return self.post_in_turn(Some(request.post.peer), operation);
        }
        let index = self.find_unexpected(&request.post);
        if let Some((_, claim)) = index.and_then(|index| self.unexpected.remove(index)) {
            // SAFETY: the caller's promise is the same, and the claim is used once.
            return unsafe { self.start_claimed(claim, request) };
        }
        let operation = self.allocate(request);
        self.cancellable
            .extend(request.token.map(|token| (token, operation)));
        if !self.unposted.is_empty() || !self.try_post(operation) {
            self.unposted.push_back(operation);
        }
    }

    /// Starts the receive of a claimed message.
    ///
    /// # Safety
    /// As for [`Self::start`], and the claim must be an unused one from [`Self::probe`].
    pub unsafe fn start_claimed(&mut self, Claim(claim): Claim, request: Request) {
        let operation = claim as *mut Operation;
        // SAFETY: the provider keeps only the context of a claim.
        unsafe {
            let post = Post {
                kind: Kind::ReceiveClaimed,
                memory: request.post.memory,
                ..(*operation).request.post
            };
            (*operation).request = Request { post, ..request };
        }
        self.post_in_turn(None, operation);
    }

    fn post_in_turn(&mut self, queue: Option<u64>, operation: *mut Operation) {
        if self.backlog.contains_key(&queue) || !self.try_post(operation) {
            self.backlog.entry(queue).or_default().push_back(operation);
        }
    }

    /// Whether the operation is out of our hands. One that is refused completes as failed.
    fn try_post(&mut self, operation: *mut Operation) -> bool {
        self.post(operation).unwrap_or_else(|cause| {
            log::error!("{cause}");
            self.end_early(operation, FI_EIO);
            true
        })
    }

    fn post(&mut self, operation: *mut Operation) -> Result<bool> {
        // SAFETY: the operation is ours until it is posted. It lives until its completion, and its
        // memory is lent for as long.
        unsafe {
            let post = &raw mut (*operation).request.post;
            let kind = (*post).kind;
            if (*post).memory.len == 0 && !(*operation).request.found.is_null() {
                let base = &raw mut (*operation).scratch;
                (*post).memory = iovec { base, len: 1 };
            }
            let memory = (*post).memory;
            if kind == Kind::Receive && self.room_for_receives == 0 {
                return Ok(false);
            }
            if let Some(registrations) = &mut self.registrations
                && memory.len > 0
                && (*operation).registration.is_none()
            {
                let (handle, descriptor) =
                    registrations.acquire(&mut self.fabric, memory, kind != Kind::Send)?;
                ((*operation).registration, (*post).descriptor) = (Some(handle), descriptor);
            }
            let is_posted = self.fabric.post(post, operation.cast())?;
            if is_posted && kind == Kind::Receive {
                (*operation).is_posted_receive = true;
                self.room_for_receives -= 1;
            }
            Ok(is_posted)
        }
    }

    fn end_early(&mut self, operation: *mut Operation, error: i32) {
        self.completed.push_back(Completion {
            context: operation.cast(),
            error,
            ..Completion::default()
        });
    }

    /// Frees an operation that neither the provider nor a queue holds, and returns its request.
    fn free(&mut self, operation: *mut Operation) -> Request {
        // SAFETY: only the caller held the operation.
        let Operation {
            request,
            registration,
            is_posted_receive,
            ..
        } = unsafe { operation.read() };
        self.room_for_receives += usize::from(is_posted_receive);
        if let Some((registrations, handle)) = self.registrations.as_mut().zip(registration) {
            registrations.release(handle);
        }
        if let (Kind::Receive, Some(token)) = (request.post.kind, request.token) {
            self.cancellable.remove(&token);
        }
        self.spare.push(operation);
        request
    }

    /// Tries to withdraw the receive of a token, which ends either way.
    pub fn cancel(&mut self, token: Token) {
        let Some(operation) = self.cancellable.remove(&token) else {
            return;
        };
        // SAFETY: it is allocated, and the provider uses only its context and its post.
        unsafe { (*operation).is_withdrawn = true };
        if let Some(index) = self.unposted.iter().position(|&it| it == operation) {
            self.unposted.remove(index);
            self.end_early(operation, FI_ECANCELED);
        } else if self.failure.is_none() {
            self.fabric.cancel(operation.cast());
        }
    }

    fn poll(&mut self) -> Result<()> {
        self.still_works()?;
        (self.fabric.poll(&mut self.completed)).inspect_err(|cause| self.fail(cause))
    }

    #[cold]
    fn fail(&mut self, cause: &Error) {
        if self.failure.replace(cause.clone()).is_none() {
            log::error!("{cause}");
        }
        self.completed.clear();
        // Every operation is about to fail, so an adapter must write to no buffer from now on.
        self.fabric.close_endpoint();
    }

    /// Drives the provider, and gives it what has waited for room.
    pub fn progress(&mut self) -> Result<()> {
        self.poll()?;
        if let Some(registrations) = &mut self.registrations {
            registrations.tidy(&mut self.fabric);
        }
        if self.has_backlog() {
            self.post_backlog();
            self.match_unposted()
                .inspect_err(|cause| self.fail(cause))?;
        }
        Ok(())
    }

    /// A send or a receive that has ended, and how.
    pub fn next_ended(&mut self) -> Option<(Request, Completion)> {
        let mut completion = self.completed.pop_front()?;
        let operation = completion.context.cast::<Operation>();
        // A provider also cancels what was under way on a connection that broke, and that is a loss.
        // SAFETY: an operation that has ended is ours.
        if completion.error == FI_ECANCELED && !unsafe { (*operation).is_withdrawn } {
            completion.error = FI_EIO;
        }
        Some((self.free(operation), completion))
    }

    fn post_backlog(&mut self) {
        let mut backlog = std::mem::take(&mut self.backlog);
        backlog.retain(|_, queue| {
            while queue.front().is_some_and(|&first| self.try_post(first)) {
                queue.pop_front();
            }
            !queue.is_empty()
        });
        self.backlog = backlog;
        while let Some(&first) = self.unposted.front()
            && self.try_post(first)
        {
            self.unposted.pop_front();
        }
    }

    /// Looks for the oldest message that `post` accepts. The claim is valid if `kind` asks for one.
    fn peek(&mut self, post: Post, kind: Kind) -> Result<Option<(Completion, Claim)>> {
        let post = Post {
            kind,
            memory: iovec::default(),
            descriptor: std::ptr::null_mut(),
            ..post
        };
        let operation = self.allocate(Request {
            post,
            ..Request::default()
        });
        let mut outcome = None;
        if self.post(operation)? {
            // A peek completes soon, whether or not it finds anything.
            while outcome.is_none() {
                let known = self.completed.len();
                self.poll()?;
                let is_own = |it: &Completion| it.context == operation.cast();
                let index = self.completed.range(known..).position(is_own);
                outcome = index.and_then(|index| self.completed.remove(known + index));
            }
        }
        if kind != Kind::Claim || outcome.is_none_or(|it| it.error != 0) {
            self.free(operation);
        }
        match outcome.map(|it| (it.error, it)) {
            None | Some((FI_ENOMSG, _)) => Ok(None),
            Some((0, message)) => Ok(Some((message, Claim(operation as u64)))),
            Some((error, _)) => Err(self.fabric.library.error("a probe", error)),
        }
    }

    fn accepts(&self, post: &Post, message: &Completion) -> bool {
        let source = || self.addresses.get(&(message.data as u32));
        (post.tag ^ message.tag) & self.layout.all() & !post.ignore == 0
            && (post.peer == FI_ADDR_UNSPEC || source() == Some(&post.peer))
    }

    fn find_unexpected(&self, post: &Post) -> Option<usize> {
        (self.unexpected.iter()).position(|(message, _)| self.accepts(post, message))
    }

    /// While receives wait for room, claims every message that no posted receive has taken, and
    /// gives it to the oldest that accepts it.
    fn match_unposted(&mut self) -> Result<()> {
        let anything = Post {
            peer: FI_ADDR_UNSPEC,
            ignore: self.layout.all(),
            ..Post::default()
        };
        while !self.unposted.is_empty()
            && let Some((message, claim)) = self.peek(anything, Kind::Claim)?
        {
            // SAFETY: an operation that is not posted is ours.
            let accepts =
                |&it: &*mut Operation| self.accepts(unsafe { &(*it).request.post }, &message);
            let index = self.unposted.iter().position(accepts);
            let Some(operation) = index.and_then(|index| self.unposted.remove(index)) else {
                self.unexpected.push_back((message, claim));
                continue;
            };
            let request = self.free(operation);
            // SAFETY: the request's memory is still lent, and the claim is new.
            unsafe { self.start_claimed(claim, request) };
        }
        Ok(())
    }

    /// Finds the message that a new receive would get. The claim is valid only if one is asked for.
    pub fn probe(&mut self, post: Post, claim: bool) -> Result<Option<(Completion, Claim)>> {
        self.still_works()?;
        self.match_unposted()?;
        match self.find_unexpected(&post) {
            Some(index) if claim => Ok(self.unexpected.remove(index)),
            Some(index) => Ok(Some((self.unexpected[index].0, Claim(0)))),
            // A receive that is not posted yet has the first right to any message that comes now.
            None if !self.unposted.is_empty() => Ok(None),
            None => self.peek(post, if claim { Kind::Claim } else { Kind::Peek }),
        }
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        if let Some(registrations) = self.registrations.take() {
            registrations.close(&mut self.fabric);
        }
        // The provider may write to the contexts of pending operations until it has closed.
        self.fabric.close();
        for &operation in &self.operations {
            // SAFETY: each was allocated as a box, is listed once, and has no user left.
            drop(unsafe { Box::from_raw(operation) });
        }
    }
}
