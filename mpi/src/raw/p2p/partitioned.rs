//! Partitioned communication.
//!
//! The data travels as one message once every partition is ready. Pairs match in the order of
//! their creation and apart from all other traffic: the receiver allocates a context for the pair
//! and tells the sender.

use std::sync::Arc;

use trunkline_framework::{
    self as framework, Context, Fault, Mode, PmlComm, Subcontext::User, block_on,
};

use super::unless_revoked;
use crate::raw::error::fail;
use crate::raw::group_comm::GroupComm;
use crate::raw::{Buffer, Comm, Group, Guarded, Operation, Peer, Request, Result, Status, ft, job};

/// The partitions of a request, which any thread may use while another waits for the request.
#[derive(Clone)]
pub struct Partitioned(Arc<Shared>);

struct Shared {
    comm: Arc<Comm>,
    data: Buffer,
    /// The other side's rank, and the tag.
    envelope: (i32, i32),
    partitions: usize,
    sending: bool,
    state: Guarded<State>,
}

#[derive(Default)]
struct State {
    /// `None` with nobody, and at a sender that has not heard from its receiver.
    pml: Option<Result<Arc<PmlComm>>>,
    active: bool,
    ready: Vec<bool>,
    unready: usize,
    transfer: Option<framework::Request>,
}

impl Shared {
    /// How the transfer has ended, if it has.
    fn outcome(&self) -> Option<Result<Status>> {
        let (source, tag) = self.envelope;
        self.state
            .with(|state| match (&state.transfer, &state.pml) {
                (Some(transfer), _) => Some(Status::check(framework::Status {
                    source,
                    tag,
                    ..transfer.peek()?
                })),
                (None, Some(Err(error))) => Some(Err(error.clone())),
                _ => (source < 0 && state.unready == 0).then_some(Ok(Status::FROM_NOBODY)),
            })
    }

    /// Starts the message once nothing is missing.
    fn launch(&self, state: &mut State) {
        let Some(Ok(pml)) = &state.pml else {
            return;
        };
        if state.active && state.unready == 0 && state.transfer.is_none() {
            // SAFETY: the request's creator vouched for the data while it is active.
            state.transfer = Some(unsafe {
                match self.sending {
                    _ if pml.is_revoked() => framework::Request::failed(Fault::REVOKED),
                    true => pml.isend(User, 0, 0, &self.data, Mode::Standard),
                    false => pml.irecv(User, 0, 0, &self.data),
                }
            });
            framework::flush();
        }
    }

    /// Makes the pair's context; a sender does so in the background.
    fn connect(self: &Arc<Self>) -> Result<()> {
        let (rank, tag) = self.envelope;
        let (own, other) = (Peer(job()?.rank), self.comm.pml.peer(rank as u32));
        let (sender, receiver) = match self.sending {
            true => (own, other),
            false => (other, own),
        };
        let pair = Group::new([sender].into()).union(&Group::new([receiver].into()));
        let call_id = self.comm.call_id(("partitioned", tag));
        let group_comm = GroupComm::new(&pair, call_id)?;
        let context = Context::allocate()?;
        let mut id = Box::new([u64::from(context.id())]);
        // SAFETY: the task keeps `id` until the request is complete.
        let request = unsafe {
            match self.sending {
                true => group_comm.irecv(pair.size() - 1, &mut *id),
                false => group_comm.isend(0, &*id),
            }
        };
        let shared = Arc::downgrade(self);
        let identity = self.comm.identity;
        let open = move |id: u64| {
            let pml = Arc::new(PmlComm::new(context, 0, [other].into(), &[id as u32]));
            ft::attach(identity, &pml);
            pml
        };
        if !self.sending {
            // A request reports a death or a revocation when it is completed.
            let pml = match block_on(group_comm.finish(request)) {
                Err(error) if error.ft_class().is_none() => return Err(error),
                told => told.map(|()| open(id[0])),
            };
            self.state.with(|state| state.pml = Some(pml));
            return Ok(());
        }
        let task = async move {
            let pml = group_comm.finish(request).await.map(|()| open(id[0]));
            if let Some(shared) = shared.upgrade() {
                shared.state.with(|state| {
                    state.pml = Some(pml);
                    shared.launch(state);
                });
                // Dropping the last owner of the communicator may call the program.
                if let Some(last) = Arc::into_inner(shared) {
                    framework::on_program_threads(std::future::ready(())).await;
                    drop(last);
                }
            }
        };
        // SAFETY: the task owns what it uses, and does not block.
        unsafe { framework::spawn_async(Box::pin(task)) };
        Ok(())
    }
}

impl Partitioned {
    /// Marks a partition of an active send as ready.
    pub fn ready(&self, partition: usize) -> Result<()> {
        self.check(partition, true)?;
        self.0.state.with(|state| {
            if !state.active {
                fail!(
                    Request,
                    "the request is inactive; start it before marking partitions"
                );
            }
            if std::mem::replace(&mut state.ready[partition], true) {
                fail!(Arg, "partition {partition} was marked as ready before");
            }
            state.unready -= 1;
            self.0.launch(state);
            Ok(())
        })?;
        framework::note_activity();
        Ok(())
    }

    /// Whether a partition of a receive has arrived. It fails if a death or a revocation has ended that.
    pub fn arrived(&self, partition: usize) -> Result<bool> {
        self.check(partition, false)?;
        framework::progress();
        if !self.is_active() {
            return Ok(true);
        }
        match self.0.outcome() {
            Some(Err(error)) if error.ft_class().is_some() => Err(error.on(self.0.comm.id())),
            outcome => Ok(outcome.is_some()),
        }
    }

    fn check(&self, partition: usize, sending: bool) -> Result<()> {
        if sending != self.0.sending {
            let wanted = if sending { "send" } else { "receive" };
            fail!(Request, "this call needs a partitioned {wanted}");
        }
        if partition >= self.0.partitions {
            fail!(
                Arg,
                "there is no partition {partition}: the request has {}",
                self.0.partitions
            );
        }
        Ok(())
    }
}

impl Operation for Partitioned {
    fn is_complete(&self) -> bool {
        self.0.outcome().is_some()
    }

    fn status(&self) -> Result<Status> {
        let outcome = self.0.outcome().unwrap_or(Ok(Status::EMPTY));
        outcome.map_err(|error| error.on(self.0.comm.id()))
    }

    fn finish(&mut self) -> Result<Status> {
        let status = self.status();
        self.0
            .state
            .with(|state| (state.active, state.transfer) = (false, None));
        status
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn is_active(&self) -> bool {
        self.0.state.with(|state| state.active)
    }

    fn start(&mut self) -> Result<()> {
        self.0.state.with(|state| {
            state.active = true;
            state.unready = if self.0.sending { self.0.partitions } else { 0 };
            state.ready.clear();
            state.ready.resize(state.unready, false);
            self.0.launch(state);
        });
        Ok(())
    }

    fn detach(self: Box<Self>) -> Result<()> {
        if let Some(transfer) = self.0.state.with(|state| state.transfer.take()) {
            transfer.detach();
        }
        Ok(())
    }
}

impl Request {
    /// The partitions of a partitioned request.
    pub fn partitioned(&self) -> Result<&Partitioned> {
        match self.operation() {
            Some(partitioned) => Ok(partitioned),
            None => fail!(Request, "this call needs a partitioned request"),
        }
    }
}

impl Comm {
    /// A persistent send of `data`, which is all the partitions together.
    ///
    /// # Safety
    /// `data` must be readable while the request is active, and a ready partition unchanged.
    pub unsafe fn psend_init(
        self: &Arc<Self>,
        data: &Buffer,
        partitions: usize,
        to: i32,
        tag: i32,
    ) -> Result<Request> {
        self.partitioned(data, partitions, (to, tag), true)
    }

    /// A persistent receive into `data`, which is all the partitions together.
    ///
    /// # Safety
    /// `data` must be writable while the request is active.
    pub unsafe fn precv_init(
        self: &Arc<Self>,
        data: &Buffer,
        partitions: usize,
        from: i32,
        tag: i32,
    ) -> Result<Request> {
        self.partitioned(data, partitions, (from, tag), false)
    }

    fn partitioned(
        self: &Arc<Self>,
        data: &Buffer,
        partitions: usize,
        envelope: (i32, i32),
        sending: bool,
    ) -> Result<Request> {
        // Wildcards are not allowed, so a receive's envelope is checked like a send's.
        let with_somebody = unless_revoked(self.sends_to(envelope.0, envelope.1))?;
        let shared = Arc::new(Shared {
            comm: self.clone(),
            data: data.clone(),
            envelope,
            partitions,
            sending,
            state: Guarded::default(),
        });
        if with_somebody {
            shared.connect()?;
        }
        Ok(Request::new(Partitioned(shared)))
    }
}
