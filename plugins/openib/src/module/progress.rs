//! Handles completions and the device's events when the host calls `progress`, and prepares sleep.

use super::{Module, Report};
use crate::connection::Held;
use crate::verbs::sys::{IBV_WC_SUCCESS, ibv_wc};
use crate::verbs::{Event, SharedReceives, status_text};
use crate::work::Work;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use trunkline_plugin_sdk::{Error, Header, Result, Scope, Sink, Wait};

/// How long a stopped queue pair gets to flush. Not every device says when it has.
const FLUSH_TIME: Duration = Duration::from_millis(200);
/// Another thread may start a handshake during a sleep, and its packet may need repeating.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

impl Module {
    pub(super) fn make_progress(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32> {
        // A failure is reported before any frame of a later connection.
        let reported = self.report(sink);
        let completions = self.poll(sink).map_err(|cause| self.lose(sink, cause))?;
        if thorough && let Err(cause) = self.poll_events_and_timers(completions == 0) {
            return Err(self.lose(sink, cause));
        }
        Ok(reported + completions + self.report(sink))
    }

    pub(super) fn prepare_sleep(&mut self) -> Wait {
        let armed = self
            .completions
            .arm()
            .and_then(|()| self.completions.poll(&mut self.polled));
        if armed.is_err() || !self.polled.is_empty() || !self.reports.is_empty() {
            return Wait::Busy;
        }
        let next_repeat = self
            .attempts
            .values()
            .map(|attempt| attempt.repeat_at)
            .min();
        let timeout = next_repeat.map(|time| time.saturating_duration_since(Instant::now()));
        Wait::Sleep {
            fd: Some(self.sleep.0.as_raw_fd()),
            timeout: timeout.or(Some(LONGEST_SLEEP)),
        }
    }

    #[inline]
    fn report(&mut self, sink: &mut Sink<'_>) -> u32 {
        let count = self.reports.len() as u32;
        for report in self.reports.drain(..) {
            match report {
                Report::TransferFailed(token) => sink.complete(token, false),
                Report::PathFailed(peer, error) => sink.failed(peer, &error),
            }
        }
        count
    }

    #[inline]
    fn poll(&mut self, sink: &mut Sink<'_>) -> io::Result<u32> {
        self.completions.poll(&mut self.polled)?;
        let count = self.polled.len();
        for position in 0..count {
            let completion = self.polled[position];
            match Work::from_id(completion.wr_id) {
                Work::Frame { buffer } => {
                    self.consumed.push(buffer);
                    self.complete(&completion, Some(buffer), sink);
                }
                Work::Send => self.complete(&completion, None, sink),
                Work::Datagram { buffer, restarts } => {
                    let datagram =
                        self.ud_queue_pair
                            .complete(&self.port, buffer, restarts, &completion)?;
                    datagram.inspect(|datagram| self.receive_datagram(datagram));
                }
            }
        }
        self.polled.clear();
        if self.consumed.len() >= SharedReceives::BATCH {
            self.receives.post(&self.receive_buffers, &self.consumed)?;
            self.consumed.clear();
        }
        Ok(count as u32)
    }

    /// Handles a connection's completion: a receive into `buffer`, or else a signalled request.
    #[inline]
    fn complete(&mut self, completion: &ibv_wc, buffer: Option<u32>, sink: &mut Sink<'_>) {
        let Some(&index) = self.by_queue_pair.get(&completion.qp_num) else {
            return;
        };
        if completion.status != IBV_WC_SUCCESS {
            return self.fail(
                index,
                status_text(self.port.device.verbs, completion.status),
            );
        }
        let remote = &mut self.remotes[index];
        let Some(connection) = &mut remote.connection else {
            return;
        };
        if let Some(buffer) = buffer {
            remote.handshake.confirm();
            connection.received(completion);
            let frame = self
                .receive_buffers
                .bytes(buffer, completion.byte_len as usize);
            if let Some((header, payload)) = frame.split_first_chunk() {
                sink.deliver(remote.id, Header::from_bytes(*header), payload);
            }
        } else {
            match connection.completed() {
                Held::Nothing => {}
                Held::Buffer(buffer) => self.free_to_send.push(buffer),
                Held::Transfer(token) => sink.complete(token, true),
            }
        }
        if let Err(cause) = connection.catch_up(&mut remote.transfers) {
            self.fail(index, cause);
        }
    }

    /// The checks that cost a system call or a look at the clock.
    fn poll_events_and_timers(&mut self, drained: bool) -> io::Result<()> {
        while let Some(event) = self.port.device.next_event(self.port.number) {
            match event {
                Event::PortUp => self.port_is_up = true,
                Event::PortDown => {
                    self.port_is_up = false;
                    while let Some(&index) = self.by_queue_pair.values().next() {
                        self.fail(index, "the port went down");
                    }
                }
                Event::QueuePairFailed(number) => {
                    if let Some(&index) = self.by_queue_pair.get(&number) {
                        self.fail(index, "the device stopped the queue pair");
                    }
                }
                Event::Fatal(cause) => return Err(io::Error::other(cause)),
                Event::Other => {}
            }
        }
        let now = Instant::now();
        if drained {
            self.stopped.retain(|(since, _)| now - *since <= FLUSH_TIME);
        }
        self.repeat_packets(now);
        Ok(())
    }

    /// Stops everything, since the host will not call `progress` again.
    #[cold]
    fn lose(&mut self, sink: &mut Sink<'_>, cause: io::Error) -> Error {
        self.port_is_up = false;
        self.polled.clear();
        while let Some(&index) = self.by_queue_pair.values().next() {
            self.close(index);
        }
        self.report(sink);
        Error::os(Scope::Rail, format!("{} is lost", self.port.name), cause)
    }
}
