//! Checks that an MTL matches messages as MPI does. Both processes send the same messages.

use super::delivery::sizes_up_to;
use super::remark::{PASSED, Remark, skipped};
use super::waiting::{PAUSE, rests_when_idle};
use crate::frames::LONGEST;
use crate::messages::{ANY, Message};
use crate::rank::Rank;
use anyhow::{Result, ensure};
use std::thread;
use trunkline_plugin_sdk::abi::Label;

/// Lengths that fabrics tend to send by different protocols.
const LENGTHS: [usize; 6] = [0, 8, 1000, 10_000, 100_000, 1 << 20];
/// More than most fabrics can have posted.
const MANY: usize = 70_000;

fn message(tag: i32, number: usize, len: usize) -> Message {
    Message {
        context: 6,
        tag,
        number: number as u64,
        len,
    }
}

fn label_of(rank: &Rank, message: Message) -> Label {
    rank.peer_label(message.context, message.tag)
}

fn receive(rank: &mut Rank, message: Message) -> Result<()> {
    let posted = rank.post(label_of(rank, message), message.len)?;
    rank.expect(posted, message)
}

fn send_all(rank: &mut Rank, messages: &[Message]) -> Result<()> {
    messages
        .iter()
        .try_for_each(|&it| rank.send_message(it).map(drop))
}

/// Sends the messages, and gives each to a receive with its label and room. Those are posted before
/// the messages are sent if they are `expected`, and otherwise after the last has arrived.
fn transfer(
    rank: &mut Rank,
    messages: &[Message],
    receives: &[(Label, usize, Message)],
    expected: bool,
) -> Result<()> {
    if !expected {
        send_all(rank, messages)?;
        let last = Message {
            context: 7,
            ..message(0, 0, 1)
        };
        rank.send_message(last)?;
        receive(rank, last)?;
    }
    let posted = receives
        .iter()
        .map(|&(label, room, _)| rank.post(label, room));
    let posted = posted.collect::<Result<Vec<_>>>()?;
    if expected {
        rank.barrier()?;
        send_all(rank, messages)?;
    }
    for (posted, &(_, _, message)) in posted.into_iter().zip(receives) {
        rank.expect(posted, message)?;
    }
    rank.settle()
}

pub(super) fn sizes(rank: &mut Rank) -> Remark {
    rank.add_peer()?;
    let messages = Vec::from_iter(
        sizes_up_to(LONGEST as u64)
            .enumerate()
            .map(|(number, len)| message(1, number, len)),
    );
    for (some, expected) in messages.chunks(8).flat_map(|it| [(it, true), (it, false)]) {
        let receives = Vec::from_iter(
            some.iter()
                .map(|&it| (label_of(rank, it), it.len + it.len % 3, it)),
        );
        transfer(rank, some, &receives, expected)?;
    }
    PASSED
}

pub(super) fn matching(rank: &mut Rank) -> Remark {
    rank.add_peer()?;
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..20 {
        let mut draw = |number| Message {
            context: random.u32(4..6),
            ..message(random.i32(0..3), number, LENGTHS[random.usize(..5)])
        };
        let messages = Vec::from_iter((0..30).map(&mut draw));
        let (mut left, mut receives) = (messages.clone(), Vec::new());
        while let Some(&Message { context, tag, .. }) = random.choice(&left) {
            let tag = if random.bool() { tag } else { ANY };
            let source = if random.bool() {
                rank.peer_number() as i32
            } else {
                ANY
            };
            let accepts = |it: &Message| it.context == context && [it.tag, ANY].contains(&tag);
            let oldest = left.iter().position(accepts).unwrap_or_default();
            receives.push((
                Label {
                    context,
                    source,
                    tag,
                },
                LENGTHS[4],
                left.remove(oldest),
            ));
        }
        transfer(rank, &messages, &receives, round % 2 == 0)?;
    }
    PASSED
}

pub(super) fn labels(rank: &mut Rank) -> Remark {
    rank.add_peer()?;
    // The host's own contexts have 24 bits.
    let (contexts, max_tag) = (rank.limits.contexts.min(1 << 24), rank.limits.max_tag);
    let of_context = (0..contexts.ilog2()).map(|bit| (1 << bit, 0));
    let of_tag = (0..max_tag.count_ones()).map(|bit| (0, 1 << bit));
    let labels = of_context
        .chain(of_tag)
        .chain([(0, 0), (contexts - 1, max_tag)]);
    let messages = Vec::from_iter(labels.enumerate().map(|(number, (context, tag))| Message {
        context,
        ..message(tag, number, 8)
    }));
    let receives = Vec::from_iter(messages.iter().rev().map(|&it| (label_of(rank, it), 8, it)));
    transfer(rank, &messages, &receives, true)?;
    transfer(rank, &messages, &receives, false)?;
    if rank.is_alone() {
        return PASSED;
    }

    // Two sources with one tag. The receive of each must pass over the other's message.
    let (own, itself) = (rank.setup.number, rank.add_self()?.endpoint);
    let (from_self, from_peer) = (message(1, 1, 8), message(1, 2, 9));
    let label = label_of(rank, from_peer);
    let own_label = Label {
        source: own as i32,
        ..label
    };
    let posted = rank.post(own_label, 9)?;
    rank.barrier()?;
    rank.send_message(from_peer)?;
    rank.probe_for(label, false, from_peer)?;
    rank.send_to(itself, from_self, true)?;
    rank.expect_from(own, posted, from_self)?;
    rank.send_to(itself, from_self, false)?;
    let posted = rank.post(own_label, 9)?;
    rank.expect_from(own, posted, from_self)?;
    receive(rank, from_peer)?;
    rank.settle()?;
    PASSED
}

pub(super) fn synchronous(rank: &mut Rank) -> Remark {
    rank.add_peer()?;
    for len in LENGTHS {
        let messages = [message(1, 1, len), message(2, 2, len)];
        let mut send = |message| rank.send_to(rank.added.endpoint, message, true);
        let [first, second] = [send(messages[0])?, send(messages[1])?];
        rank.probe_for(label_of(rank, messages[1]), false, messages[1])?;
        let posted = rank.post(
            Label {
                source: ANY,
                ..label_of(rank, messages[1])
            },
            len,
        )?;
        rank.expect(posted, messages[1])?;
        rank.wait("a matched send to complete", |rank| {
            Ok(!rank.is_pending(second))
        })?;
        rank.progress_for(PAUSE)?;
        ensure!(
            rank.is_pending(first),
            "a send of {len} bytes completed without a receive"
        );
        rank.barrier()?;
        receive(rank, messages[0])?;
        rank.settle()?;
    }
    PASSED
}

pub(super) fn probing(rank: &mut Rank) -> Remark {
    rank.add_peer()?;
    for (len, synchronous) in LENGTHS
        .into_iter()
        .flat_map(|len| [(len, false), (len, true)])
    {
        let messages = [
            message(1, 1, len),
            message(1, 2, len + 1),
            message(2, 3, len + 2),
        ];
        let any = Label {
            source: ANY,
            ..rank.peer_label(messages[0].context, ANY)
        };
        ensure!(
            rank.try_probe(any, true)?.is_none(),
            "a probe found a message before any was sent"
        );
        rank.barrier()?;
        for message in messages {
            rank.send_to(rank.added.endpoint, message, synchronous)?;
        }
        rank.probe_for(label_of(rank, messages[2]), false, messages[2])?;
        rank.probe_for(any, false, messages[0])?;
        let first = rank.probe_for(any, true, messages[0])?;
        let posted = rank.post(label_of(rank, messages[1]), messages[1].len)?;
        let last = rank.probe_for(any, true, messages[2])?;
        rank.expect(posted, messages[1])?;
        ensure!(
            rank.try_probe(any, false)?.is_none(),
            "a probe found a claimed message"
        );
        for (found, message) in [(last, messages[2]), (first, messages[0])] {
            let posted = rank.post_claimed(Label::default(), found.claim, message.len)?;
            rank.expect(posted, message)?;
        }
        rank.settle()?;
    }
    PASSED
}

pub(super) fn cancelling(rank: &mut Rank) -> Remark {
    rank.add_peer()?;
    for source in [rank.peer_number() as i32, ANY] {
        let sent = message(1, 1, 8);
        let label = Label {
            source,
            ..label_of(rank, sent)
        };
        let (withdrawn, kept) = (rank.post(label, 8)?, rank.post(label, 8)?);
        rank.module().cancel_tagged(withdrawn.token);
        let (found, _) = rank.outcome(withdrawn, "a cancelled receive")?;
        ensure!(found.cancelled, "the receive completed as {found:?}");
        rank.barrier()?;
        rank.send_message(sent)?;
        rank.expect(kept, sent)?;
        rank.settle()?;
    }
    PASSED
}

pub(super) fn truncation(rank: &mut Rank) -> Remark {
    rank.add_peer()?;
    for (len, expected) in LENGTHS[1..]
        .iter()
        .flat_map(|&len| [(len, true), (len, false)])
    {
        for room in [len - 1, len / 2, 1, 0] {
            let (long, next) = (message(1, room, len), message(1, len, len));
            let any = Label {
                source: ANY,
                ..rank.peer_label(long.context, ANY)
            };
            transfer(
                rank,
                &[long, next],
                &[(any, room, long), (any, len, next)],
                expected,
            )?;
        }
    }
    PASSED
}

pub(super) fn unexpected_messages(rank: &mut Rank) -> Remark {
    rank.add_peer()?;
    for (count, len) in [(5000, 8), (300, 10_000), (100, 100_000)] {
        let messages = Vec::from_iter((0..count).map(|number| message(1, number, len)));
        let receives = Vec::from_iter(messages.iter().map(|&it| (label_of(rank, it), len, it)));
        transfer(rank, &messages, &receives, false)?;
    }
    PASSED
}

pub(super) fn many_receives(rank: &mut Rank) -> Remark {
    rank.add_peer()?;
    let messages =
        Vec::from_iter((0..MANY).map(|number| message(i32::from(number + 1 == MANY), number, 4)));
    let posted = messages.iter().map(|&it| rank.post(label_of(rank, it), 4));
    let mut posted = posted.collect::<Result<Vec<_>>>()?;
    // No receive wants this one, and it comes first.
    let stray = message(2, 0, 8);
    send_all(rank, &[stray, messages[MANY - 1]])?;
    let last = posted.swap_remove(MANY - 1);
    rank.expect(last, messages[MANY - 1])?;
    rank.probe_for(rank.peer_label(stray.context, ANY), false, stray)?;
    receive(rank, stray)?;
    rank.barrier()?;
    // The rest come in order. A few at a time keep the lists that fabrics search short.
    let mut posted = posted.into_iter();
    for some in messages[..MANY - 1].chunks(500) {
        send_all(rank, some)?;
        some.iter()
            .zip(&mut posted)
            .try_for_each(|(&message, posted)| rank.expect(posted, message))?;
    }
    rank.settle()?;
    PASSED
}

pub(super) fn sleeping(rank: &mut Rank) -> Remark {
    if rank.module().table().arm.is_none() {
        return skipped("the module has no arm");
    }
    rank.add_peer()?;
    rank.sleeps = true;
    for round in 0..30 {
        let sent = message(1, round, LENGTHS[round % LENGTHS.len()]);
        if !rank.is_first() {
            receive(rank, sent)?;
        }
        if round < 3 {
            thread::sleep(PAUSE);
        }
        rank.send_message(sent)?;
        if rank.is_first() {
            receive(rank, sent)?;
        }
    }
    rank.settle()?;
    rests_when_idle(rank)?;
    PASSED
}
