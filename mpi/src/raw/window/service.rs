//! The target's side of a window that is reached by messages: a background task that obeys orders.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Poll;

use trunkline_datatype::{Buffer, Datatype};
use trunkline_framework::{
    ANY, Guarded, Lane, Mode, Request, Status, Team, flush, note_activity, spawn, wait_for,
};

use super::update::{Update, UpdateLock};
use super::wire::*;

/// What the task shares with its window.
#[derive(Default)]
pub(super) struct Service {
    /// The addresses that orders may touch.
    pub attached: Guarded<Vec<Range<usize>>>,
    pub updates: UpdateLock,
    closing: AtomicBool,
    closed: AtomicBool,
}

impl Service {
    pub fn start(team: Arc<Team>, memory: Option<Range<usize>>) -> Arc<Self> {
        let attached = Guarded::new(Vec::from_iter(memory));
        let service = Arc::new(Self {
            attached,
            ..Self::default()
        });
        let server = Server {
            team,
            service: service.clone(),
            answers: VecDeque::new(),
            refused: HashSet::new(),
            holders: 0,
            exclusive: false,
            waiting: VecDeque::new(),
        };
        // SAFETY: the task owns its state and never blocks.
        unsafe { spawn(server.run()) };
        service
    }

    /// Ends the task. No order may be on its way.
    pub fn stop(&self) {
        // Each store pairs with the load of the same flag.
        self.closing.store(true, Release);
        note_activity();
        wait_for(|| self.closed.load(Acquire).then_some(()));
    }

    pub fn covers(&self, span: &Range<usize>) -> bool {
        let within = |area: &Range<usize>| area.start <= span.start && span.end <= area.end;
        span.is_empty() || self.attached.with(|attached| attached.iter().any(within))
    }
}

/// The addresses that `count` elements at `address` touch.
pub(super) fn span(address: usize, count: usize, datatype: &Datatype) -> Option<Range<usize>> {
    let (start, len) = datatype.span(count);
    let start = address.checked_add_signed(start)?;
    Some(start..start.checked_add(len)?)
}

struct Server {
    team: Arc<Team>,
    service: Arc<Service>,
    /// Answers under way, with the bytes that they send.
    answers: VecDeque<(Request, Vec<u8>)>,
    /// Origins whose next flush must report an order that was not obeyed.
    refused: HashSet<u32>,
    holders: usize,
    exclusive: bool,
    /// Origins that want the lock, and whether exclusively.
    waiting: VecDeque<(u32, bool)>,
}

impl Server {
    async fn run(mut self) {
        let mut message = vec![0; ORDER_CAPACITY];
        while let Some(status) = self.next_order(&mut message).await {
            let message = &message[..status.bytes];
            if let Some(header) = Header::decode(message) {
                self.obey(status.source as u32, header, &message[HEADER_LEN..])
                    .await;
            }
        }
        for (request, _bytes) in std::mem::take(&mut self.answers) {
            request.await;
        }
        self.service.closed.store(true, Release);
    }

    async fn next_order(&self, message: &mut [u8]) -> Option<Status> {
        // SAFETY: `message` stays borrowed until the request has ended.
        let mut request = unsafe { self.team.irecv(Lane::User, ANY, ORDER, &incoming(message)) };
        let status = poll_fn(|_| {
            if self.service.closing.load(Acquire) {
                request.cancel();
            }
            request.take().map_or(Poll::Pending, Poll::Ready)
        });
        Some(status.await).filter(|status| !status.cancelled && status.fault.is_none())
    }

    async fn obey(&mut self, origin: u32, header: Header, rest: &[u8]) {
        match header.action {
            Action::LockShared => self.waiting.push_back((origin, false)),
            Action::LockExclusive => self.waiting.push_back((origin, true)),
            Action::Flush | Action::Unlock => {
                self.holders -= usize::from(header.action == Action::Unlock);
                let obeyed = !self.refused.remove(&origin);
                self.answer(
                    origin,
                    &outgoing(&CONFIRMATION[..usize::from(obeyed)]),
                    Vec::new(),
                );
            }
            action => {
                if self.access(origin, header, rest).await.is_some() {
                    return;
                } else if action.fetches() {
                    self.answer(origin, &Buffer::empty(), Vec::new());
                } else {
                    self.refused.insert(origin);
                }
            }
        }
        while let Some(&(origin, exclusive)) = self.waiting.front()
            && (self.holders == 0 || !(exclusive || self.exclusive))
        {
            self.waiting.pop_front();
            (self.holders, self.exclusive) = (self.holders + 1, exclusive);
            self.answer(origin, &outgoing(&CONFIRMATION), Vec::new());
        }
    }

    /// Obeys an order that touches memory. Its bodies are received even if it is refused.
    async fn access(&mut self, origin: u32, header: Header, rest: &[u8]) -> Option<()> {
        let (description, body);
        let (description, mut data) = match header.is_whole() {
            true => rest.split_at_checked(header.type_len)?,
            false => {
                description = self.body(origin, header.type_len).await?;
                (&description[..], &[][..])
            }
        };
        let located = self.locate(&header, description);
        if !header.is_whole() {
            if let (Action::Put, Some((target, _))) = (header.action, &located) {
                return self.receive(origin, target).await;
            }
            body = self.body(origin, header.data_len).await?;
            data = &body;
        }

        let (target, datatype) = located?;
        let reducer;
        let update = match header.action {
            Action::Get => {
                self.answer(origin, &target, Vec::new());
                return Some(());
            }
            Action::CompareAndSwap => {
                let (new, expected) = data.split_at_checked(target.len())?;
                Update::CompareAndSwap { new, expected }
            }
            _ if data.len() > target.len() => return None,
            Action::Put => {
                // SAFETY: the target is attached memory, and is long enough.
                unsafe { target.unpack(0, data) };
                return Some(());
            }
            _ => {
                reducer = header.op.op().reducer(&datatype).ok()?;
                Update::Accumulate(&reducer, data)
            }
        };
        let mut previous = vec![
            0;
            if header.action.fetches() {
                target.len()
            } else {
                0
            }
        ];
        let fetched = incoming(&mut previous);
        // SAFETY: the target is attached memory, and no operand is longer.
        unsafe { self.service.updates.apply(&update, &target, Some(&fetched)) };
        if header.action.fetches() {
            self.answer(origin, &fetched, previous);
        }
        Some(())
    }

    /// The memory that an order names, if it is attached.
    fn locate(&self, header: &Header, description: &[u8]) -> Option<(Buffer, Datatype)> {
        let datatype = match description {
            [] => Datatype::BYTE,
            _ => Datatype::deserialize(description).ok()?.0,
        };
        let covered = self
            .service
            .covers(&span(header.address, header.count, &datatype)?);
        covered.then(|| {
            (
                Buffer::typed(header.address as *mut u8, header.count, &datatype),
                datatype,
            )
        })
    }

    async fn body(&self, origin: u32, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        if len > 0 {
            self.receive(origin, &incoming(&mut bytes)).await?;
        }
        Some(bytes)
    }

    async fn receive(&self, origin: u32, room: &Buffer) -> Option<()> {
        // SAFETY: the room is attached memory or the caller's own, and the request is awaited.
        let status = unsafe { self.team.irecv(Lane::User, origin as i32, BODY, room) }.await;
        status.fault.is_none().then_some(())
    }

    /// Sends `data`, which is static, attached memory, or the contents of `bytes`.
    fn answer(&mut self, origin: u32, data: &Buffer, bytes: Vec<u8>) {
        // SAFETY: `bytes` is kept with the request, and memory stays attached during an epoch.
        let request = unsafe {
            self.team
                .isend(Lane::User, origin, ANSWER, data, Mode::Standard)
        };
        // The program may leave MPI after this round of progress.
        flush();
        self.answers.push_back((request, bytes));
        while self
            .answers
            .front_mut()
            .is_some_and(|(request, _)| request.take().is_some())
        {
            self.answers.pop_front();
        }
    }
}

/// Reads an order as far as the check that its memory is attached.
#[cfg(fuzzing)]
pub fn fuzz_order(message: &[u8]) {
    let Some(header) = Header::decode(message) else {
        return;
    };
    let description = message[HEADER_LEN..].get(..header.type_len);
    let described = description.filter(|_| header.is_whole());
    let datatype = described.and_then(|bytes| Datatype::deserialize(bytes).ok());
    let datatype = datatype.map_or(Datatype::BYTE, |(datatype, _)| datatype);
    if let Some(span) = span(header.address, header.count, &datatype)
        && span.len() < 1 << 20
    {
        let target = Buffer::typed(header.address as *mut u8, header.count, &datatype);
        assert!(target.as_contiguous().is_none() || target.len() <= span.len());
    }
}
