//! Handles rings and completions when the host calls `progress`, and prepares sleep.

use super::{Module, POLL_BATCH, Report};
use crate::connection::Rest;
use crate::datagrams::FLUSH_TIME;
use crate::send_queue::Held;
use crate::verbs::status_text;
use crate::verbs::sys::{IBV_WC_SUCCESS, ibv_wc};
use crate::work::Work;
use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use trunkline_plugin_sdk::{Error, Flow, Result, Scope, Sink, Wait};

/// Another thread may send a datagram during a sleep, which may need repeating.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How long a sleep lasts that a frame might not end.
const NAP: Duration = Duration::from_millis(1);

impl Module {
    #[inline]
    pub(super) fn make_progress(&mut self, sink: &mut Sink<'_>, thorough: bool) -> Result<u32> {
        // A failure is reported before any frame of a later session.
        let mut events = self.report(sink);
        for position in (0..self.rings.len()).rev() {
            let (frames, flow) = self.poll_ring(position, sink);
            events += frames;
            if flow == Flow::Enough && !thorough {
                return Ok(events + self.report(sink));
            }
        }
        let completions = self.poll(sink).map_err(|cause| self.lose(sink, cause))?;
        if thorough && let Err(cause) = self.poll_events_and_timers(completions) {
            return Err(self.lose(sink, cause));
        }
        if !self.ready.is_empty() {
            self.send_ready();
        }
        Ok(events + completions as u32 + self.report(sink))
    }

    pub(super) fn prepare_sleep(&mut self) -> Wait {
        let mut rest = Rest::Sleep;
        for position in (0..self.rings.len()).rev() {
            let Some(&index) = self.rings.get(position) else {
                continue;
            };
            match self.remotes[index]
                .connection
                .as_mut()
                .map(|it| it.prepare_sleep())
            {
                Some(Ok(allowed)) => rest = rest.max(allowed),
                Some(Err(cause)) => _ = self.fail(index, cause),
                None => {}
            }
        }
        self.send_ready();
        let armed = (self.completions.arm()).and_then(|()| self.completions.poll(&mut self.polled));
        if armed.is_err()
            || rest == Rest::Busy
            || !self.polled.is_empty()
            || !self.reports.is_empty()
        {
            return Wait::Busy;
        }
        let timeouts = [
            (rest == Rest::Nap).then_some(NAP),
            self.datagrams.is_stopped().then_some(FLUSH_TIME),
            (self.timers.next).map(|time| time.saturating_duration_since(Instant::now())),
            Some(LONGEST_SLEEP),
        ];
        Wait::Sleep {
            fd: Some(self.sleep.0.as_raw_fd()),
            timeout: timeouts.into_iter().flatten().min(),
        }
    }

    #[inline(always)]
    fn report(&mut self, sink: &mut Sink<'_>) -> u32 {
        let count = self.reports.len() as u32;
        if count > 0 {
            self.reports.drain(..).for_each(|report| match report {
                Report::TransferFailed(token) => sink.complete(token, false),
                Report::PathFailed(peer, error) => sink.failed(peer, &error),
            });
        }
        count
    }

    /// Delivers the frames in one of the rings, and counts them.
    #[inline(always)]
    fn poll_ring(&mut self, position: usize, sink: &mut Sink<'_>) -> (u32, Flow) {
        let (mut frames, mut flow) = (0, Flow::Continue);
        // A failure may have taken several rings off the list.
        let Some(&index) = self.rings.get(position) else {
            return (frames, flow);
        };
        let remote = &mut self.remotes[index];
        while flow == Flow::Continue
            && let Some(connection) = &mut remote.connection
            && let Some(wanted) =
                connection.read_ring(|header, payload| sink.deliver(remote.id, header, payload))
        {
            (frames, flow) = (frames + 1, wanted);
        }
        if frames > 0 {
            self.advance_connection(index);
        }
        (frames, flow)
    }

    #[inline]
    fn poll(&mut self, sink: &mut Sink<'_>) -> io::Result<usize> {
        self.completions.poll(&mut self.polled)?;
        let count = self.polled.len();
        if count == 0 {
            return Ok(0);
        }
        for position in 0..count {
            let completion = self.polled[position];
            match Work::from_id(completion.wr_id) {
                Work::Frame(buffer) => self.complete(&completion, Some(buffer), sink),
                Work::Send => self.complete(&completion, None, sink),
                Work::Datagram(buffer) => self.take_datagram(buffer, &completion, sink),
                Work::SentDatagram(buffer) => self.datagrams.sent(buffer, &completion),
            }
        }
        self.polled.clear();
        if let Some(pools) = &mut self.connector.pools {
            pools.receives.refill()?;
        }
        self.datagrams.receives.refill().map(|()| count)
    }

    /// Handles a connection's completion: a receive into `buffer`, or else a signalled request.
    #[inline]
    fn complete(&mut self, completion: &ibv_wc, buffer: Option<u32>, sink: &mut Sink<'_>) {
        let index = self.connector.endpoint_of(completion.qp_num);
        let Some(pools) = &mut self.connector.pools else {
            return;
        };
        let has_succeeded = completion.status == IBV_WC_SUCCESS;
        let len = if has_succeeded {
            completion.byte_len as usize
        } else {
            0
        };
        let bytes = buffer.map(|buffer| pools.receives.consume(buffer, len));
        let Some(index) = index else {
            return;
        };
        let remote = &mut self.remotes[index];
        let Some(connection) = remote.connection.as_mut().filter(|_| has_succeeded) else {
            self.fail(
                index,
                status_text(self.port.device.verbs, completion.status),
            );
            return;
        };
        if let Some(bytes) = bytes {
            let deliver = |header, payload: &[u8]| _ = sink.deliver(remote.id, header, payload);
            if let Err(cause) = connection.receive(completion, bytes, deliver) {
                self.fail(index, cause);
            }
        } else {
            match connection.queue.completed() {
                Held::Nothing => {}
                Held::Question => connection.reader.iter_mut().for_each(|it| it.take_answer()),
                Held::Buffer(buffer) => pools.sends.put_back(buffer),
                Held::Transfer(token) => sink.complete(token, true),
                Held::Operation {
                    token,
                    buffer,
                    result,
                } => {
                    result.fill_from(&mut pools.sends, buffer);
                    pools.sends.put_back(buffer);
                    sink.complete(token, true);
                }
            }
        }
        self.advance_connection(index);
    }

    /// The checks that cost a system call or a look at the clock, after a poll that found so many
    /// `completions`.
    #[inline(never)]
    fn poll_events_and_timers(&mut self, completions: usize) -> io::Result<()> {
        self.take_events()?;
        // Any peer may send a datagram at any time.
        let (receives, peers) = (&mut self.datagrams.receives, self.remotes.len() as u32);
        if receives.may_grow() && receives.count() < peers {
            receives.grow_towards(&self.port.device, peers)?;
        }
        self.registrar.purge();
        let now = Instant::now();
        if completions == 0 {
            self.connector.destroy_flushed(now);
            self.datagrams.restart_if_due(&self.port)?;
        }
        // An answer may be waiting behind a full batch.
        if completions < POLL_BATCH {
            self.run_timers(now);
        }
        Ok(())
    }

    /// Stops everything, since the host will not call `progress` again.
    #[cold]
    fn lose(&mut self, sink: &mut Sink<'_>, cause: io::Error) -> Error {
        // Otherwise peers would take this process for one that computes.
        self.responder.stop();
        self.port_is_up = false;
        self.polled.clear();
        // The host may not know every peer whose frames are lost with it.
        self.fail_all(&cause.to_string());
        self.report(sink);
        Error::os(Scope::Rail, format!("{} is lost", self.port.name), cause)
    }
}
