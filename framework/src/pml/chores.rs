//! What follows from upcalls and from the passing of time.

use super::partner::{Partner, Partners};
use super::{Core, Ob1, Status};
use crate::Peer;
use crate::bml::Health;
use crate::loader::Module;
use std::mem;
use std::time::Duration;
use trunkline_plugin_sdk::{Error, Scope, Token};

/// How many damage reports in a row may bring nothing whole before the peer is given up.
const MAX_FRUITLESS_REPORTS: u32 = 100;
/// How long a lost peer is left to the launcher, which knows better why a rank died.
const LAUNCHER_GRACE: Duration = Duration::from_millis(1500);

/// Work that an upcall may not do itself, because it calls a module.
pub(super) enum Chore {
    SettleSend(u32),
    SettleReceive(u32),
    Fetch(u32),
    AskForChunks(u32),
    Complete(Token, bool),
    /// With the peer and the module's index.
    LinkBroke(u32, u8, Error),
    Damage(u32, u8),
    ModuleLost(&'static Module, Error),
}

/// What a pending operation belongs to.
#[derive(Clone, Copy)]
pub(super) enum Ticket {
    Loan(u32),
    Read(u32),
    Copy(u32),
}

impl Ticket {
    pub fn token(self) -> Token {
        match self {
            Self::Loan(send) => u64::from(send),
            Self::Read(receive) => 1 << 32 | u64::from(receive),
            Self::Copy(copy) => 2 << 32 | u64::from(copy),
        }
    }

    fn of(token: Token) -> Self {
        match token >> 32 {
            0 => Self::Loan(token as u32),
            1 => Self::Read(token as u32),
            _ => Self::Copy(token as u32),
        }
    }
}

impl Ob1 {
    /// Does the chores and sends what is queued.
    #[inline(always)]
    pub fn work(&mut self) {
        if self.core.agenda.due {
            self.work_off();
        }
    }

    /// Whether chores are left, so that sleeping would delay them.
    pub fn has_chores(&self) -> bool {
        !self.core.agenda.chores.is_empty()
    }

    #[inline(never)]
    fn work_off(&mut self) {
        while let Some(chore) = self.core.agenda.chores.pop_front() {
            self.do_chore(chore);
            self.core.agenda.stirred = true;
        }
        // Peers that are still blocked list themselves again, behind these.
        let listed = self.core.agenda.sending.len();
        for place in 0..listed {
            let partner = self.partners.get(self.core.agenda.sending[place]);
            partner.sending = false;
            for attempt in mem::take(&mut partner.attempts) {
                self.core.attempt(partner, attempt);
            }
            self.core.pump(partner);
        }
        let agenda = &mut self.core.agenda;
        agenda.sending.drain(..listed);
        agenda.due = !agenda.sending.is_empty() || !agenda.chores.is_empty();
        if listed > 0 {
            self.flush();
        }
    }

    fn do_chore(&mut self, chore: Chore) {
        if let (Chore::ModuleLost(module, cause), Some(_)) = (&chore, &self.cm) {
            return self.cm_lose(module, cause);
        }
        let Self { partners, core, .. } = self;
        let mut on_receive = |receive: u32, action: fn(&mut Core, &mut Partner, u32)| {
            if let Some(peer) = core
                .receives
                .get(receive as usize)
                .map(|incoming| incoming.peer)
            {
                action(core, partners.get(peer), receive);
            }
        };
        match chore {
            Chore::SettleReceive(receive) => on_receive(receive, Core::settle_receive),
            Chore::Fetch(receive) => on_receive(receive, Core::fetch),
            Chore::AskForChunks(receive) => on_receive(receive, |core, partner, receive| {
                core.ask_for_chunks(partner, receive);
                core.settle_receive(partner, receive);
            }),
            Chore::SettleSend(send) => core.settle_send(send),
            Chore::Complete(token, succeeded) => match Ticket::of(token) {
                Ticket::Read(receive) => core.read_ended(receive, succeeded),
                Ticket::Copy(copy) => core.direct_copy_ended(copy, succeeded),
                // A loan that failed is sent again when its link is reported broken.
                Ticket::Loan(send) => {
                    if let Some(outgoing) = core.sends.get_mut(send as usize) {
                        outgoing.loans -= 1;
                        partners.get(outgoing.envelope.peer).loans -= 1;
                        core.settle_send(send);
                    }
                }
            },
            Chore::LinkBroke(peer, module, cause) => {
                core.link_broke(partners.get(peer), module, cause)
            }
            Chore::Damage(peer, module) => core.judge_damage(partners.get(peer), module),
            Chore::ModuleLost(module, cause) => core.retire(partners, module, &cause),
        }
    }

    /// Runs the timers. Returns when they need to run again.
    pub fn tick(&mut self, now: Duration) -> Option<Duration> {
        let mut next = self
            .see_off()
            .into_iter()
            .chain(self.tick_budget(now))
            .min();
        for peer in mem::take(&mut self.core.agenda.watched) {
            let partner = self.partners.get(peer);
            let due = self.core.tick_partner(partner, now);
            partner.watched = due.is_some();
            self.core.agenda.watched.extend(due.map(|_| peer));
            next = next.into_iter().chain(due).min();
        }
        self.work();
        next.filter(|&next| next != Duration::MAX)
    }

    /// Whether every send has left and been acknowledged. Those that wait for a receive that was
    /// never posted do not count.
    pub fn drain(&mut self) -> bool {
        let mut drained = true;
        for partner in self.partners.all() {
            let acknowledged = partner
                .channel
                .as_mut()
                .is_none_or(|channel| channel.drain());
            if !acknowledged {
                self.core.watch(partner);
            }
            drained &= acknowledged && (partner.control.is_empty() || partner.failed);
            drained &= partner.backlog.is_empty() && partner.cleared.is_empty();
        }
        // This scan comes last, since a wait repeats it in every round.
        drained && (self.core.sends.iter()).all(|(_, outgoing)| outgoing.chunks.is_none())
    }

    /// From now on a connection that ends is no fault.
    pub fn begin_closing(&mut self) {
        self.core.closing = true;
    }

    /// Closes the modules.
    pub fn close(&mut self) {
        self.core
            .transports
            .modules
            .drain(..)
            .for_each(Module::close);
        self.cut_off("MPI has been finalised in this process".to_owned());
        self.core.matcher.shrink();
    }

    /// Fails every request, now and from now on. No module may touch their buffers any more.
    pub(super) fn cut_off(&mut self, cause: String) {
        for partner in self.partners.all() {
            (partner.channel, partner.express, partner.failed) = (None, None, true);
        }
        let core = &mut self.core;
        (self.cm, core.cut_off, core.failures) = (None, true, vec![(core.rank, cause)]);
        core.requests.fail_all(Status::failed(core.rank));
        if core.direct.pattern().is_some() {
            core.direct.fail(core.rank);
        }
        core.agenda.chores.clear();
        (core.agenda.new_failure, core.agenda.stirred) = (true, true);
    }
}

impl Core {
    pub(super) fn add_chore(&mut self, chore: Chore) {
        self.agenda.chores.push_back(chore);
        (self.agenda.due, self.agenda.stirred) = (true, true);
    }

    pub(super) fn list_sending(&mut self, partner: &mut Partner) {
        if !mem::replace(&mut partner.sending, true) {
            self.agenda.sending.push(partner.index);
            self.agenda.due = true;
        }
    }

    pub(super) fn watch(&mut self, partner: &mut Partner) {
        if !mem::replace(&mut partner.watched, true) {
            self.agenda.watched.push(partner.index);
            self.agenda.stirred = true;
        }
    }

    /// Follows up on frames that were offered to a peer's links.
    #[inline]
    pub(super) fn review(&mut self, partner: &mut Partner) {
        partner.update_express();
        let Some(channel) = &mut partner.channel else {
            return;
        };
        let changed = mem::take(&mut channel.changed);
        if changed && !self.closing {
            self.wire
                .surroundings
                .note_path(partner.index, &channel.path);
        }
        if changed || mem::take(&mut partner.timed) {
            self.watch(partner);
        }
        if changed {
            self.list_sending(partner);
        }
    }

    fn tick_partner(&mut self, partner: &mut Partner, now: Duration) -> Option<Duration> {
        let channel = partner.channel.as_mut()?;
        if channel.path.hopeless {
            let doomed_at = *partner.doomed_at.get_or_insert(now + LAUNCHER_GRACE);
            if now < doomed_at {
                return Some(doomed_at);
            }
            let cause = self.no_route(partner.index, &channel.path);
            self.give_up(partner, cause);
            return None;
        }
        let next = channel.tick(&mut self.wire, &mut partner.inbound, now);
        if let Some(news) = channel.path.take_recovery().filter(|_| !self.closing) {
            let text = format!(
                "rank {} lost its link to {} on {} {news}",
                self.rank,
                self.name_of(partner.index),
                channel.path.host_name
            );
            self.wire.surroundings.notice("lost-link", &text);
        }
        if channel.changed || partner.inbound.ack_due || !channel.lost.is_empty() {
            self.list_sending(partner);
        }
        next
    }

    fn link_broke(&mut self, partner: &mut Partner, module: u8, cause: Error) {
        if !self.connect(partner) {
            return;
        }
        let Some(channel) = &mut partner.channel else {
            return;
        };
        let index = channel.path.link_of(module);
        if let Some(index) =
            index.filter(|&index| !matches!(channel.path.links[index].health, Health::Down { .. }))
        {
            channel.broke(&self.wire, index, cause);
            self.review(partner);
        }
    }

    /// Takes a lost module out of use, and fails what it will never complete.
    #[cold]
    fn retire(&mut self, partners: &mut Partners, module: &Module, cause: &Error) {
        for partner in partners.all().filter(|partner| partner.channel.is_some()) {
            self.link_broke(partner, module.index, cause.clone());
            self.fence(partner, module.index);
        }
        module.retire();
        for (owner, token) in mem::take(&mut self.pending) {
            if owner == module.index {
                self.add_chore(Chore::Complete(token, false));
            } else {
                self.pending.push_back((owner, token));
            }
        }
    }

    /// Stops a module from writing anything more for a peer.
    pub(super) fn fence(&mut self, partner: &mut Partner, module: u8) {
        partner.placements.retain(|&(placing, _)| placing != module);
        let path = partner.channel.as_ref().map(|channel| &channel.path);
        if let Some(link) = path.and_then(|path| path.links.get(path.link_of(module)?)) {
            link.module.fence(link.endpoint);
            self.link_broke(
                partner,
                module,
                Error::new(Scope::Rail, "it stalled in mid-message"),
            );
        }
    }

    fn judge_damage(&mut self, partner: &mut Partner, module: u8) {
        let label = self.transports.modules[module as usize].label();
        self.report_damage(partner.index, &label);
        if partner.inbound.fruitless_reports > MAX_FRUITLESS_REPORTS {
            let cause = format!(
                "data from rank {} keeps reaching rank {} damaged over {label}, after \
                 {MAX_FRUITLESS_REPORTS} tries. Check the hardware, or exclude that transport",
                partner.index, self.rank
            );
            self.give_up(partner, cause);
        }
    }

    pub(super) fn report_damage(&self, peer: u32, rail: &str) {
        let text = format!(
            "rank {} received damaged data from rank {peer} over {rail}, and asks for it again. \
             Check the hardware",
            self.rank
        );
        self.wire
            .surroundings
            .notice(&format!("damage-{rail}"), &text);
    }

    /// Fails everything that depends on a peer.
    #[cold]
    pub(super) fn give_up(&mut self, partner: &mut Partner, cause: String) {
        if mem::replace(&mut partner.failed, true) {
            return;
        }
        let peer = partner.index;
        self.failures.push((peer, cause));
        self.agenda.new_failure = true;
        for link in partner
            .channel
            .take()
            .iter()
            .flat_map(|channel| &channel.path.links)
        {
            link.module.fence(link.endpoint);
        }
        partner.express = None;
        partner.backlog.clear();
        partner.cleared.clear();
        partner.placements.clear();
        self.list_sending(partner);

        let mut chores = Vec::new();
        for (send, outgoing) in self
            .sends
            .iter_mut()
            .filter(|(_, outgoing)| outgoing.envelope.peer == peer)
        {
            (outgoing.queued, outgoing.awaited, outgoing.chunks) = (false, false, None);
            outgoing.status = Status::failed(peer);
            chores.push(Chore::SettleSend(send as u32));
        }
        let receives = self
            .receives
            .iter()
            .filter(|(_, incoming)| incoming.peer == peer);
        chores.extend(receives.map(|(receive, _)| Chore::SettleReceive(receive as u32)));
        chores.into_iter().for_each(|chore| self.add_chore(chore));

        let depends = |pattern| self.matcher.senders(pattern).contains(&Peer(peer));
        let orphans: Vec<_> = self
            .requests
            .posted()
            .filter(|&(_, pattern)| depends(pattern))
            .collect();
        if self.direct.pattern().is_some_and(depends) {
            self.direct.fail(peer);
        }
        for (request, pattern) in orphans {
            self.matcher.withdraw_receive(pattern, request);
            self.requests.complete(request, Status::failed(peer));
        }
        self.agenda.stirred = true;
    }

    #[inline]
    pub(super) fn failed_among(&self, peers: &[Peer]) -> Option<u32> {
        self.failures
            .iter()
            .map(|&(peer, _)| peer)
            .find(|&peer| self.cut_off || peers.contains(&Peer(peer)))
    }
}
