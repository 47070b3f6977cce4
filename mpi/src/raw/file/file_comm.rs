//! The private communicator of a file, over which its processes exchange data and agree on the
//! outcome of each collective call.

use std::path::Path;
use std::sync::Arc;

use bytemuck::{Pod, bytes_of_mut};
use trunkline_coll::{Blocks, Collective::Alltoall, Collective::Bcast, Root};
use trunkline_datatype::Buffer;
use trunkline_framework::{Mode, Subcontext::User, block_on};

use crate::raw::error::fail;
use crate::raw::{Class, Comm, Errhandler, Error, Group, Result};

/// A private communicator. All methods that return a `Result` are collective.
pub(super) struct FileComm(Arc<Comm>);

impl FileComm {
    /// Has `open` make something from a copy of `comm`.
    pub fn with_copy<T>(comm: &Comm, open: impl FnOnce(Self) -> Result<T>) -> Result<T> {
        comm.with_private_copy(|private| open(Self(private)))
    }

    pub fn rank(&self) -> usize {
        self.0.rank() as usize
    }

    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The number by which the profile knows the file with this `name`.
    pub fn profile_label(&self, name: &Path) -> u32 {
        (self.0.label).number(|| (name.to_string_lossy().into_owned(), self.size()))
    }

    pub fn group(&self) -> &Group {
        self.0.group()
    }

    /// Gives `error` a handler that outlasts the file.
    pub fn handled_by(&self, errhandler: Errhandler, error: Error) -> Error {
        self.0.set_errhandler(errhandler);
        error.on(self.0.id())
    }

    pub fn allgather<T: Pod>(&self, own: T) -> Result<Vec<T>> {
        self.0.allgather_value(own)
    }

    /// Swaps one value with each process.
    pub fn alltoall<T: Pod>(&self, outgoing: &[T]) -> Result<Vec<T>> {
        assert_eq!(outgoing.len(), self.size());
        let mut incoming = outgoing.to_vec();
        let [from, to] = [outgoing.as_ptr().cast_mut(), incoming.as_mut_ptr()]
            .map(|values| Blocks::bytes(values.cast(), size_of::<T>()));
        // SAFETY: both have a block for each process and outlive the wait; `from` is only read.
        unsafe { block_on(self.0.coll.call().run(&Alltoall(Some(from), to))) }?;
        Ok(incoming)
    }

    /// Rank 0's value.
    pub fn broadcast<T: Pod>(&self, mut value: T) -> Result<T> {
        self.broadcast_bytes(0, bytes_of_mut(&mut value))?;
        Ok(value)
    }

    fn broadcast_bytes(&self, root: usize, bytes: &mut [u8]) -> Result<()> {
        let bcast = Bcast(Buffer::of_mut(bytes), Root::Rank(root as u32));
        // SAFETY: `bytes` outlives the wait.
        Ok(block_on(unsafe { self.0.coll.call().run(&bcast) })?)
    }

    /// Sends and receives bytes, each paired with the other process's rank.
    pub fn exchange<'a>(
        &self,
        outgoing: impl Iterator<Item = (usize, &'a [u8])>,
        incoming: impl Iterator<Item = (usize, &'a mut [u8])>,
    ) -> Result<()> {
        let (pml, mut requests) = (&self.0.pml, Vec::new());
        for (rank, bytes) in incoming {
            let data = Buffer::of_mut(bytes);
            // SAFETY: `bytes` outlives the request, which is waited for or dropped below.
            requests.push(unsafe { pml.irecv(User, rank as i32, 0, &data) });
        }
        for (rank, bytes) in outgoing {
            let data = Buffer::of(bytes);
            // SAFETY: as above, and a send only reads.
            requests.push(unsafe { pml.isend(User, rank as u32, 0, &data, Mode::Standard) });
        }
        let finish = |request| Ok(block_on(pml.finish(request, None))?);
        requests.into_iter().try_for_each(finish)
    }

    pub fn all_equal<T: Pod + PartialEq>(&self, own: T) -> Result<bool> {
        Ok(self.allgather(own)?.iter().all(|&other| other == own))
    }

    /// Waits for all processes, and refuses an argument on which they differ.
    pub fn require_same<T: Pod + PartialEq>(&self, what: &str, own: T) -> Result<()> {
        if !self.all_equal(own)? {
            fail!(
                NotSame,
                "the {what} differs between the ranks of this file; pass the same on all"
            );
        }
        Ok(())
    }

    /// Waits for all processes, and fails on each of them if `outcome` is a failure on any.
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        let error = outcome.as_ref().err();
        let mut message = error.map_or("", Error::message).as_bytes().to_vec();
        // Zero stands for success.
        let class = error.map_or(0, |error| error.class() as u32 + 1);
        let outcomes = self.allgather([class, message.len() as u32])?;
        let Some(rank) = outcomes.iter().position(|&[class, _]| class != 0) else {
            return outcome;
        };
        let [class, len] = outcomes[rank].map(|word| word as usize);
        message.resize(len, 0);
        self.broadcast_bytes(rank, &mut message)?;
        outcome?;
        let message = format!("on rank {rank}: {}", String::from_utf8_lossy(&message));
        Err(Error::new(Class::ALL[class - 1], message))
    }

    /// Opens a call that another process may [`decline`](Self::decline).
    pub fn begin(&self) -> Result<()> {
        self.agree(Ok(()))
    }

    /// Fails the call that the others open with [`begin`](Self::begin) or [`agree`](Self::agree).
    pub fn decline(&self, error: Error) -> Error {
        // If the exchange fails too, this process's own mistake is still the one to report.
        let _told = self.agree::<()>(Err(error.clone()));
        error
    }

    /// Runs `step` on rank 0, while the others wait for its failure.
    pub fn on_root(&self, step: impl FnOnce() -> Result<()>) -> Result<()> {
        self.agree(if self.rank() == 0 { step() } else { Ok(()) })
    }

    /// Like [`on_root`](Self::on_root), for a step whose result all need.
    pub fn ask_root<T: Pod>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut answer = T::zeroed();
        self.on_root(|| step().map(|value| answer = value))?;
        self.broadcast(answer)
    }
}
