//! Point-to-point calls.

use super::element::{readable, writable};
use super::envelope::raw_tag;
use super::profile::{Kind::PointToPoint, Profiled};
use super::{Communicator, Destination, Element, Pending, Scope, Source, Status, Tag};
use crate::raw::{Class, Error, Result, SendMode};

impl Communicator {
    /// Sends `data`, and returns once it may change again.
    #[inline]
    #[track_caller]
    pub fn send<T: Element>(&self, data: &[T], to: impl Into<Destination>, tag: u32) -> Result<()> {
        self.send_as(SendMode::Standard, data, to, tag)
    }

    /// Like [`send`](Self::send), in another mode.
    #[inline]
    #[track_caller]
    pub fn send_as<T: Element>(
        &self,
        mode: SendMode,
        data: &[T],
        to: impl Into<Destination>,
        tag: u32,
    ) -> Result<()> {
        let _call = Profiled::on_comm(&"MPI_Send", &self.raw, PointToPoint, size_of_val(data));
        // SAFETY: `data` is borrowed for the whole send.
        unsafe {
            self.raw
                .send(&readable(data), to.into().0, raw_tag(tag), mode)
        }
    }

    /// Receives into the start of `room`. A longer message is an error.
    #[inline]
    #[track_caller]
    pub fn receive<T: Element>(
        &self,
        room: &mut [T],
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Status> {
        let mut call = Profiled::on_comm(&"MPI_Recv", &self.raw, PointToPoint, 0);
        // SAFETY: `room` is borrowed for the whole receive, and any bytes are valid elements.
        let status = unsafe { self.raw.recv(&writable(room), from.into().0, tag.into().0) }?;
        call.set_bytes(status.bytes);
        Ok(Status(status))
    }

    /// Receives a message of any length.
    #[track_caller]
    pub fn receive_vec<T: Element>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<(Vec<T>, Status)> {
        let mut call = Profiled::on_comm(&"MPI_Recv", &self.raw, PointToPoint, 0);
        let (message, found) = self.raw.mprobe(from.into().0, tag.into().0)?;
        call.set_bytes(found.bytes);
        let len = found.bytes.div_ceil(T::datatype().size().max(1));
        // SAFETY: any bytes are valid elements, and the vector is borrowed for the whole receive.
        let (data, status) = unsafe {
            let mut data = vec![std::mem::zeroed(); len];
            let status = Status(message.recv(&writable(&mut data))?);
            (data, status)
        };
        if status.count::<T>().is_none() {
            let (bytes, name) = (found.bytes, std::any::type_name::<T>());
            let text = format!("a message of {bytes} bytes is not a whole number of {name}");
            return Err(Error::new(Class::Type, text));
        }
        Ok((data, status))
    }

    /// Sends and receives at once, with one tag, so that a ring of such calls cannot deadlock.
    #[inline]
    #[track_caller]
    pub fn send_receive<T: Element, U: Element>(
        &self,
        data: &[T],
        to: impl Into<Destination>,
        room: &mut [U],
        from: impl Into<Source>,
        tag: u32,
    ) -> Result<Status> {
        let _call = Profiled::on_comm(&"MPI_Sendrecv", &self.raw, PointToPoint, size_of_val(data));
        let (to, from) = ((to.into().0, raw_tag(tag)), (from.into().0, raw_tag(tag)));
        // SAFETY: both slices are borrowed for the whole call, and so cannot overlap.
        unsafe {
            self.raw
                .sendrecv(&readable(data), to, &writable(room), from)
        }
        .map(Status)
    }

    /// Starts a send.
    #[inline]
    #[track_caller]
    pub fn start_send<'scope, T: Element>(
        &'scope self,
        scope: &Scope<'scope, '_>,
        data: &'scope [T],
        to: impl Into<Destination>,
        tag: u32,
    ) -> Result<Pending<'scope>> {
        let call = Profiled::on_comm(&"MPI_Isend", &self.raw, PointToPoint, size_of_val(data));
        let (to, tag) = (to.into().0, raw_tag(tag));
        // SAFETY: the scope finishes the send while `data` is borrowed.
        let request = unsafe { self.raw.isend(&readable(data), to, tag, SendMode::Standard) }?;
        Ok(scope.track(request, &call, ()))
    }

    /// Starts a receive. Waiting for it gives `room` back.
    #[inline]
    #[track_caller]
    pub fn start_receive<'scope, T: Element>(
        &'scope self,
        scope: &Scope<'scope, '_>,
        room: &'scope mut [T],
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Pending<'scope, &'scope mut [T]>> {
        let call = Profiled::on_comm(&"MPI_Irecv", &self.raw, PointToPoint, size_of_val(room));
        // SAFETY: the scope finishes the receive while `room` is borrowed, and only the completed
        // request gives it back.
        let request = unsafe { self.raw.irecv(&writable(room), from.into().0, tag.into().0) }?;
        Ok(scope.track(request, &call, room))
    }

    /// Waits for a message and describes it, without receiving it.
    #[track_caller]
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Status> {
        let _call = Profiled::on_comm(&"MPI_Probe", &self.raw, PointToPoint, 0);
        self.raw.probe(from.into().0, tag.into().0).map(Status)
    }

    /// Like [`probe`](Self::probe), without waiting.
    #[track_caller]
    pub fn try_probe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Result<Option<Status>> {
        let mut call = Profiled::on_comm(&"MPI_Iprobe", &self.raw, PointToPoint, 0);
        let found = self.raw.iprobe(from.into().0, tag.into().0)?;
        call.set_found(found.is_some());
        Ok(found.map(Status))
    }
}
