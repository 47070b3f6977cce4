//! Repeats what a peer has not answered, and tells a peer that computes from a dead path.
//!
//! Only the peer's responder decides that: while it answers pings, a wait has no limit.

use super::{Module, Report};
use crate::handshake::{Message, Phase};
use crate::timers::Due;
use std::mem;
use std::time::{Duration, Instant};
use trunkline_plugin_sdk::{Error, Scope};

/// After this much silence on a new path the host is told, so that it tries its other links; but
/// only once, which never makes it give the peer up.
const SUSPECT_AFTER: Duration = Duration::from_secs(5);
/// How much silence ends an attempt on a path that has failed before.
const RECONNECT_SILENCE: Duration = Duration::from_secs(3);
/// The least silence that ends a session, however soon the adapter gives up.
const LEAST_SILENCE: Duration = Duration::from_secs(3);
/// How often the connections that are out of credits are probed.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

impl Module {
    pub(super) fn run_timers(&mut self, now: Instant) {
        if now >= self.probe_at {
            self.probe_at = now + PROBE_INTERVAL;
            self.probe_connections();
        }
        for due in self.timers.take_due(now) {
            // An earlier failure may have dropped this session too.
            let remote = self.remotes.get(due.endpoint);
            if remote.is_some_and(|it| it.handshake.phase != Phase::Idle) {
                self.time_out(&due);
            }
        }
    }

    fn probe_connections(&mut self) {
        for index in self.connector.peers() {
            if let Some(connection) = &mut self.remotes[index].connection
                && let Err(cause) = connection.probe_if_out_of_credits()
            {
                self.fail(index, cause);
            }
        }
    }

    fn time_out(&mut self, due: &Due) {
        let (index, settings) = (due.endpoint, &self.port.settings);
        let remote = &mut self.remotes[index];
        let is_open = remote.handshake.is_open();
        let is_request = matches!(remote.handshake.phase, Phase::Requested { .. });
        let most_silence = match settings.dead_path_timeout {
            _ if is_open => Some(settings.retry_time().max(LEAST_SILENCE)),
            Some(limit) if remote.has_failed => Some(limit.min(RECONNECT_SILENCE)),
            limit => limit,
        };
        if most_silence.is_some_and(|limit| due.silence >= limit) {
            return self.give_up(index, due.silence);
        }
        if is_request
            && settings
                .connect_timeout
                .is_some_and(|limit| due.age > limit)
        {
            self.fail(index, format!("no answer for {} s", due.age.as_secs()));
            return;
        }
        if is_open {
            remote.stream.time_out();
        }
        remote.is_handshake_due |= !is_open || due.wants_ping;
        let to = remote.address;
        self.set_ready(index);
        if due.wants_ping
            && let Err(cause) = self.send_signed(index, Message::Ping { to })
        {
            log::debug!("cannot send a ping: {cause}");
        }
        if !is_open && due.silence >= SUSPECT_AFTER {
            self.report_silent_path(index);
        }
        if is_request {
            self.warn_of_wait(due);
        }
    }

    fn give_up(&mut self, index: usize, silence: Duration) {
        let (id, remote) = (self.remotes[index].id, &self.remotes[index]);
        let is_known = |&other: &usize| self.remotes[other].secret.is_some();
        if !remote.handshake.is_open() && !self.by_peer[&id].iter().any(is_known) {
            // Only a request has come, perhaps a late one, and the host has never heard of the peer.
            return self.close(index);
        }
        let cause = format!(
            "the path is dead: no answer to pings for {} s. Check the cables, the switches and \
             their MTU with `trunkline-info --check-hosts`",
            silence.as_secs()
        );
        self.fail(index, cause);
    }

    /// Reports a silent path that the host uses as failed, while the handshake goes on.
    fn report_silent_path(&mut self, index: usize) {
        let remote = &mut self.remotes[index];
        if remote.secret.is_none()
            || remote.has_failed
            || mem::replace(&mut remote.reported_silent, true)
        {
            return;
        }
        let text = format!("{} to {}: no answer yet", self.port.name, remote.address);
        (self.reports).push(Report::PathFailed(remote.id, Error::new(Scope::Rail, text)));
    }

    /// Says once that a request which has no end in sight is still unanswered.
    fn warn_of_wait(&mut self, due: &Due) {
        let settings = &self.port.settings;
        let sequel = match due.has_had_pong && due.silence.is_zero() {
            true => "The path works, so that process is outside MPI, and the wait goes on",
            false if settings.dead_path_timeout.is_some() => return,
            false => {
                "It does not answer pings either, so it is stopped or the path is dead. Unless \
                 another transport reaches it, the wait goes on; set \
                 btl_openib_dead_path_timeout to end such waits"
            }
        };
        if let Some(after) = settings.connect_notice.filter(|&after| due.age > after)
            && !mem::replace(&mut self.warned_of_silence, true)
        {
            self.host.notice(&format!(
                "{} has had no answer from {} for {} s. {sequel}",
                self.port.name,
                self.remotes[due.endpoint].address,
                after.as_secs()
            ));
        }
    }
}
