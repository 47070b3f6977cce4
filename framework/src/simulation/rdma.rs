//! What is registered for reads, and which rails carry them.

use super::network::{Fault, Pin, RailSpec};
use super::pair::{Pair, SETTINGS};
use super::{FOR_GOOD, HALF_PIPELINED, PIPELINED, VERBS};
use crate::bml::Keys;
use std::time::Duration;

const LONG: usize = 400_000;

/// A pair whose registrations all succeed, with these faults by rail and process.
fn pair_on(seed: u64, rails: &[RailSpec], faults: &[((usize, u64), Fault)]) -> Pair {
    let pair = Pair::new(seed, rails, SETTINGS);
    pair.network.lock().refuse_one_in = None;
    pair.network.lock().faults.extend(faults.iter().copied());
    pair
}

/// Sends a message, and returns how much of it each rail has read.
fn bytes_read(pair: &mut Pair, sender: usize, len: usize) -> Vec<usize> {
    pair.network.lock().bytes_read.fill(0);
    pair.send(sender, 1, len, false);
    pair.receive(1 - sender, 1, (1, len), len);
    pair.finish();
    pair.network.lock().bytes_read.clone()
}

#[test]
fn pieces_are_registered_while_others_move_and_few_at_a_time() {
    let slow = |rail| RailSpec {
        byte_time: Duration::from_nanos(100),
        ..rail
    };
    for (rail, sender) in [
        (PIPELINED, 0),
        (PIPELINED, 1),
        (HALF_PIPELINED, 0),
        (HALF_PIPELINED, 1),
    ] {
        let mut pair = pair_on(1, &[slow(rail)], &[]);
        assert_eq!(bytes_read(&mut pair, sender, LONG), [LONG]);
        let network = pair.network.lock();
        for process in (0..2).filter(|&process| rail.piece_len[process] > 0) {
            assert!(network.most_pinned[process] <= 3 * rail.piece_len[process]);
            let pins = network
                .pin_log
                .iter()
                .filter(|it| it.process == process as u64);
            assert!(network.overlapped[process] + 3 >= pins.count());
        }
    }
}

#[test]
fn sends_that_await_their_receives_pin_little_and_can_be_cancelled() {
    let mut pair = pair_on(1, &[PIPELINED], &[]);
    let sends: Vec<_> = (0..40)
        .map(|tag| pair.send(0, tag, 20_000, false))
        .collect();
    (0..200).for_each(|_| pair.step());
    assert_eq!(pair.network.lock().most_pinned, [4 * 3000, 0]);
    sends.iter().step_by(2).for_each(|&send| pair.cancel(send));
    for tag in (1..40).step_by(2).rev() {
        pair.receive(1, tag, (tag, 20_000), 20_000);
    }
    pair.finish();
    let network = pair.network.lock();
    assert_eq!(network.bytes_read, [20 * 20_000]);
    assert!(network.most_pinned.iter().all(|&it| it <= 7 * 3000));
}

#[test]
fn a_rail_registers_its_own_stripe_and_similar_lengths_share_its_start() {
    let mut pair = pair_on(1, &[VERBS, VERBS], &[]);
    bytes_read(&mut pair, 0, LONG);
    for len in (1 << 18..(1 << 18) + 30_000).step_by(5000) {
        pair.network.lock().pin_log.clear();
        assert_eq!(bytes_read(&mut pair, 0, len), [len / 2; 2]);
        let log = pair.network.lock().pin_log.clone();
        assert_eq!(log.len(), 4);
        for process in 0..2 {
            let of = |rail| {
                log.iter()
                    .find(|it| (it.process, it.rail) == (process, rail))
            };
            let [first, second] =
                [0, 1].map(|rail| of(rail).map(|Pin { range, .. }| range).unwrap());
            assert_eq!(first.len(), len / 2);
            assert_eq!(*second, first.start + (1 << 17)..first.start + len);
        }
    }
}

#[test]
fn a_rail_that_has_not_answered_holds_nothing_up_and_joins_later() {
    let faults = [
        [(0, Fault::Silent), (1, Fault::Silent)].as_slice(),
        &[(0, Fault::Silent)],
        &[(1, Fault::Silent)],
        &[(1, Fault::ReadsWait)],
    ];
    for (seed, faults) in (0..32).zip(faults.into_iter().cycle()) {
        let (spec, late) = ([VERBS, PIPELINED][seed / 4 % 2], seed / 8 % 2);
        let faults: Vec<_> = (faults.iter().map(|&(process, it)| ((late, process), it))).collect();
        let mut pair = pair_on(seed as u64, &[spec, spec], &faults);
        // Only a rail that has read something takes over.
        if faults[0].1 == Fault::ReadsWait {
            pair.network.lock().faults.clear();
            bytes_read(&mut pair, 0, 50_000);
            pair.network.lock().faults.extend(faults.iter().copied());
        }
        for _ in 0..3 {
            let read = bytes_read(&mut pair, 0, 50_000);
            // The receiver reads over a rail that only the sender has yet to hear from.
            assert!(read[late] == 0 || faults[0].0.1 == 0, "seed {seed}");
            assert_eq!(read[0] + read[1], 50_000, "seed {seed}");
        }
        pair.network.lock().faults.clear();
        (0..100).for_each(|_| pair.step());
        assert_eq!(bytes_read(&mut pair, 0, 50_000), [25_000; 2], "seed {seed}");
        assert!(pair.notices.is_empty());
    }
}

#[test]
fn without_a_connection_for_reads_another_rail_or_frames_carry_the_message() {
    for spec in [VERBS, PIPELINED] {
        let mut pair = pair_on(1, &[spec, spec], &[((1, 1), Fault::ReadsFail)]);
        // The rails come up in any order during the first message.
        bytes_read(&mut pair, 0, 50_000);
        for _ in 0..3 {
            assert_eq!(bytes_read(&mut pair, 0, 50_000), [50_000, 0]);
        }
        pair.network.lock().faults.insert((0, 1), Fault::ReadsFail);
        assert_eq!(bytes_read(&mut pair, 0, 50_000), [0, 0]);
        assert!(pair.notices.is_empty());
    }
}

#[test]
fn a_peer_that_is_lost_in_mid_message_leaves_nothing_registered() {
    for steps in 0..40 {
        let mut pair = pair_on(steps, &[PIPELINED, PIPELINED], &[]);
        bytes_read(&mut pair, 0, 20_000);
        for tag in 0..3 {
            pair.send(0, tag, LONG, false);
            pair.receive(1, tag, (tag, LONG), LONG);
        }
        (0..steps).for_each(|_| pair.step());
        (0..2).for_each(|rail| pair.network.lock().cut(rail, FOR_GOOD));
        (0..2).for_each(|rank| pair.ranks[rank].give_up(1 - rank as u32, String::new()));
        pair.run();
        assert!(pair.has_failed() && pair.network.lock().pins.is_empty());
    }
}

/// The watchdog proves a deadlock if no rank is moving and the balances of credit add up to zero.
#[test]
fn a_message_in_pieces_never_looks_like_a_deadlock() {
    let mut pair = pair_on(1, &[PIPELINED, PIPELINED], &[]);
    let looks_stuck = |pair: &mut Pair| {
        let balances = pair.ranks.iter_mut().flat_map(|it| it.base.bml.balances());
        balances.map(|(_, balance)| balance).sum::<i64>() == 0
            && !pair.ranks.iter_mut().any(|rank| rank.is_moving())
    };
    for tag in 0..2 {
        pair.send(0, tag, LONG, false);
        pair.receive(1, tag, (tag, LONG), LONG);
        while !pair.is_done() {
            assert!(!looks_stuck(&mut pair));
            pair.step();
        }
    }
    pair.send(0, 2, LONG, false);
    (0..100).for_each(|_| pair.step());
    assert!(looks_stuck(&mut pair));
}

#[test]
fn a_release_without_stripes_finds_no_key_in_them() {
    let stripe = [
        [0xff, 7, 0, 0, 0, 0, 0, 0, 0],
        [0xff, 1, 1, 9, 0, 0, 16, 0, 0],
    ]
    .concat();
    let keys = Keys::decode_stripes(&stripe);
    assert!(keys.are_stripes() && keys.bytes().eq(stripe.iter().copied()));
    assert!((0..0xff).all(|module| Keys::decode(&stripe).of(module).is_none()));
}
