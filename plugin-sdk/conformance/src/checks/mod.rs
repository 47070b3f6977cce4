//! The list of rules, each with the function that checks it. Both processes run that function.

mod delivery;
mod memory;
mod one_sided;
mod remark;
mod tagged;
mod waiting;

use crate::rank::Rank;
use remark::Remark;

pub(crate) struct Check {
    pub name: &'static str,
    pub rule: &'static str,
    /// How often to run it, each time in new processes.
    pub runs: u32,
    pub run: fn(&mut Rank) -> Remark,
}

const fn check(name: &'static str, run: fn(&mut Rank) -> Remark, rule: &'static str) -> Check {
    Check {
        name,
        rule,
        runs: 1,
        run,
    }
}

/// In the remark of [`TABLES`], starts the line of a module that reaches the peer.
pub(crate) const REACHES: &str = "reaches:";

/// Its remark has a line per module: [`REACHES`] and the name, or why it declined the peer.
pub(crate) const TABLES: Check = check(
    "tables",
    tables,
    "a plugin has this ABI's tables with their required entries, and offers a usable module",
);

fn tables(rank: &mut Rank) -> Remark {
    let answers = rank.offer_peer()?.into_iter().zip(rank.modules);
    let lines = answers.map(|(answer, module)| match answer {
        Ok(_) => format!("{REACHES}{}\n", module.name),
        Err(reason) => format!("{}\n", reason.replace('\n', " ")),
    });
    Ok(lines.collect())
}

pub(crate) const CHECKS: &[Check] = &[
    check(
        "sizes",
        delivery::sizes,
        "send_inline copies any payload up to max_inline, and it arrives unchanged and in its turn",
    ),
    check(
        "order",
        delivery::order,
        "frames to one endpoint arrive once and in order, whichever entry sent them",
    ),
    check(
        "back-pressure",
        waiting::back_pressure,
        "when the receiver does not keep up, sends return AGAIN and lose nothing",
    ),
    Check {
        runs: 8,
        ..check(
            "connect race",
            delivery::connect_race,
            "two processes may send their first frames to each other at the same time",
        )
    },
    check(
        "unknown sender",
        delivery::unknown_sender,
        "frames are delivered even from a peer that has not been added",
    ),
    check(
        "flush",
        delivery::flush,
        "frames that are held back under SEND_MORE leave at a flush, and soon without one",
    ),
    check(
        "sleeping",
        waiting::sleeping,
        "an idle module lets the host sleep, and its descriptor or timeout ends the sleep for work",
    ),
    check(
        "lending",
        delivery::lending,
        "send takes any payload up to max_send and completes it once; place comes with fence",
    ),
    check(
        "packing",
        delivery::packing,
        "send_packed calls the filler exactly if it takes the frame",
    ),
    check(
        "rdma",
        memory::rdma,
        "get and put copy exactly the given range, and complete once the data is there",
    ),
    check(
        "one-sided",
        one_sided::operations,
        "operations need no call in the peer, follow earlier writes, and are as atomic as declared",
    ),
    check(
        "regions",
        memory::regions,
        "a region starts zeroed and is shared by those who attach it, and wake ends a sleep",
    ),
    check(
        "reconnect",
        delivery::reconnect,
        "in a module that can fail, a send after fence connects afresh",
    ),
];

/// Those of an MTL.
pub(crate) const TAGGED_CHECKS: &[Check] = &[
    check(
        "sizes",
        tagged::sizes,
        "a message of any length arrives unchanged, before or after its receive is posted",
    ),
    check(
        "matching",
        tagged::matching,
        "each message goes to the oldest receive that accepts it, and each receive takes the oldest message",
    ),
    check(
        "labels",
        tagged::labels,
        "every bit of a context, a source and a tag within the limits tells messages apart",
    ),
    check(
        "synchronous",
        tagged::synchronous,
        "a synchronous send completes once it has been matched, and no sooner",
    ),
    check(
        "probing",
        tagged::probing,
        "a probe describes the message that a receive would get, and no receive gets a claimed one",
    ),
    check(
        "cancelling",
        tagged::cancelling,
        "a receive that is cancelled before its message is sent completes, and takes nothing",
    ),
    check(
        "truncation",
        tagged::truncation,
        "a message that is too long fills its buffer and no more, is reported as longer, and harms no other",
    ),
    check(
        "unexpected messages",
        tagged::unexpected_messages,
        "messages that no receive wants yet do not hold up those behind them",
    ),
    check(
        "many receives",
        tagged::many_receives,
        "a receive gets its message however many others are waiting",
    ),
    check(
        "sleeping",
        tagged::sleeping,
        "an idle module lets the host sleep, and its descriptor or timeout ends the sleep for work",
    ),
];
