//! Tests of ob1 and the BML over simulated rails: cut at every point, damaged, flooded and uneven.

#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

pub mod junk;
mod network;
mod pair;
mod rdma;

use crate::buffer_pool::WORTH_TRIMMING;
use network::RailSpec;
use pair::{Pair, SETTINGS, Settings, WINDOW};
use std::time::Duration;
use trunkline_plugin_sdk::Figures;

const FOR_GOOD: Duration = Duration::from_secs(1000);

const STREAM: RailSpec = RailSpec {
    figures: Figures {
        latency_ns: 1000,
        bandwidth_mbps: 1000,
        exclusivity: 100,
        eager_limit: 1024,
        max_inline: 256,
        max_send: 4096,
        rdma_threshold: 2048,
    },
    can_fail: true,
    rdma: false,
    piece_len: [0; 2],
    byte_time: Duration::from_nanos(8),
};
const VERBS: RailSpec = RailSpec {
    figures: Figures {
        exclusivity: 1000,
        max_inline: 512,
        ..STREAM.figures
    },
    rdma: true,
    ..STREAM
};
const MEMORY: RailSpec = RailSpec {
    can_fail: false,
    ..VERBS
};
/// Registers pieces, of other lengths at each end.
const PIPELINED: RailSpec = RailSpec {
    piece_len: [3000, 4096],
    ..VERBS
};
/// Only one end has a registration cache.
const HALF_PIPELINED: RailSpec = RailSpec {
    piece_len: [0, 4096],
    ..VERBS
};

/// Networks in which rail 0 has a survivor.
const REDUNDANT: [&[RailSpec]; 6] = [
    &[STREAM, STREAM],
    &[VERBS, STREAM],
    &[VERBS, VERBS, STREAM],
    &[PIPELINED, STREAM],
    &[PIPELINED, PIPELINED],
    &[HALF_PIPELINED, VERBS, HALF_PIPELINED],
];

#[test]
fn every_protocol_works_on_sound_rails() {
    for rails in REDUNDANT
        .into_iter()
        .chain([&[MEMORY, STREAM][..], &[STREAM]])
    {
        for seed in 0..10 {
            let mut pair = Pair::new(seed, rails, SETTINGS);
            pair.exchange(seed, 40, |_| {});
            assert_eq!(pair.notices, [""; 0]);
        }
    }
}

#[test]
fn a_cut_at_any_step_loses_nothing() {
    let reset = (&[STREAM][..], Duration::from_millis(50));
    for (rails, outage) in REDUNDANT
        .map(|rails| (rails, FOR_GOOD))
        .into_iter()
        .chain([reset])
    {
        for cut_at in 0.. {
            let mut was_cut = false;
            Pair::new(cut_at as u64, rails, SETTINGS).exchange(3, 8, |pair| {
                if pair.steps == cut_at {
                    pair.network.lock().cut(0, outage);
                    was_cut = true;
                }
            });
            if !was_cut {
                assert!(cut_at > 30);
                break;
            }
        }
    }
}

#[test]
fn a_module_that_is_lost_leaves_nothing_pending() {
    let standby = RailSpec {
        figures: Figures {
            exclusivity: 1,
            ..STREAM.figures
        },
        ..STREAM
    };
    for (lost_at, first) in (0..90).zip([VERBS, STREAM, PIPELINED].into_iter().cycle()) {
        Pair::new(1, &[first, standby], SETTINGS).exchange(3, 8, |pair| {
            if pair.steps == lost_at {
                pair.network.lock().lost = Some(0);
            }
        });
    }
}

#[test]
fn rails_that_come_and_go_lose_nothing() {
    for (seed, rails) in (0..210).zip(REDUNDANT.into_iter().chain([&[STREAM][..]]).cycle()) {
        let (mut random, mut cuts) = (fastrand::Rng::with_seed(seed), 0);
        let mut pair = Pair::new(
            seed,
            rails,
            Settings {
                checked: seed % 5 == 0,
                ..SETTINGS
            },
        );
        pair.exchange(seed, 30, |pair| {
            if pair.steps > 40 && cuts < 12 && random.u8(0..60) == 0 {
                cuts += 1;
                let outage = Duration::from_millis(random.u64(0..30));
                pair.network
                    .lock()
                    .cut(random.usize(0..rails.len()), outage);
            }
        });
    }
}

#[test]
fn traffic_moves_to_a_standby_and_back() {
    let mut pair = Pair::new(1, &[VERBS, STREAM], SETTINGS);
    let carrier = |pair: &mut Pair| {
        pair.exchange(1, 10, |_| {});
        let pipe = pair.ranks[0].base.bml.pipe(1);
        pipe.links().unwrap().route().chosen[0].module.clone()
    };
    assert_eq!(carrier(&mut pair), "0");
    pair.network.lock().cut(0, Duration::from_millis(500));
    assert_eq!(carrier(&mut pair), "1");
    assert!(pair.notices[0].contains("traffic continues over sim:1"));
    (0..16_000).for_each(|_| pair.step());
    assert_eq!(carrier(&mut pair), "0");
}

#[test]
fn with_no_rail_left_every_request_fails_with_the_cause() {
    let mut pair = Pair::new(1, &[VERBS, STREAM], SETTINGS);
    pair.exchange(1, 5, |_| {});
    (0..2).for_each(|rail| pair.network.lock().cut(rail, FOR_GOOD));
    let operations = [
        pair.send(0, 1, 40_000, false),
        pair.receive(0, -1, (0, 0), 8),
        pair.receive(1, 1, (1, 40_000), 40_000),
    ];
    pair.run();
    assert!(
        operations
            .iter()
            .all(|&operation| pair.operations[operation].status.unwrap().fault.is_some())
    );
    let cause = pair.ranks[0].failure(1);
    assert!(
        cause.contains("no route to rank 1") && cause.contains("sim:1: the rail is down"),
        "{cause}"
    );
}

#[test]
fn damaged_data_is_sent_again() {
    let networks = REDUNDANT.into_iter().chain([&[MEMORY][..], &[STREAM]]);
    for (seed, rails) in (0..96).zip(networks.cycle()) {
        let mut pair = Pair::new(
            seed,
            rails,
            Settings {
                checked: true,
                ..SETTINGS
            },
        );
        pair.network.lock().damage_one_in = Some([10, 50][seed as usize % 2]);
        pair.exchange(seed, 25, |_| {});
        assert!(pair.notices[0].contains("damaged data"));
    }
}

#[test]
fn lasting_damage_is_an_error() {
    let mut pair = Pair::new(
        1,
        &[STREAM],
        Settings {
            checked: true,
            ..SETTINGS
        },
    );
    pair.network.lock().damage_one_in = Some(1);
    pair.send(0, 1, 8, false);
    pair.receive(1, 1, (1, 8), 8);
    pair.run();
    assert!(pair.has_failed());
    assert!(
        pair.ranks[1]
            .failure(0)
            .contains("keeps reaching rank 1 damaged over sim:0")
    );
}

#[test]
fn a_send_can_be_cancelled_until_it_is_matched() {
    for delay in 0..40 {
        let mut pair = Pair::new(delay, &[STREAM], SETTINGS);
        let sends = [pair.send(0, 1, 1000, true), pair.send(0, 2, 40_000, false)];
        (0..delay).for_each(|_| pair.step());
        sends.into_iter().for_each(|send| pair.cancel(send));
        pair.send(0, 3, 8, false);
        pair.run();
        assert!(
            sends
                .iter()
                .all(|&send| pair.operations[send].status.unwrap().cancelled)
        );
        pair.receive(1, -1, (3, 8), 8);
        pair.finish();
    }
}

#[test]
fn a_flood_stays_within_the_budget() {
    let settings = Settings {
        budget: 64 << 10,
        ..SETTINGS
    };
    let mut pair = Pair::new(1, &[MEMORY], settings);
    (0..1500).for_each(|tag| _ = pair.send(0, tag, 250, false));
    for tag in 0..1500 {
        (0..4).for_each(|_| pair.step());
        assert!(pair.unexpected_bytes(1) < settings.budget + 2 * WINDOW as usize);
        pair.receive(1, tag, (tag, 250), 250);
    }
    pair.finish();
    assert!(pair.notices.is_empty());
}

#[test]
fn the_budget_grows_for_a_receive_behind_the_flood() {
    let mut pair = Pair::new(
        1,
        &[STREAM],
        Settings {
            budget: 64 << 10,
            ..SETTINGS
        },
    );
    (0..600).for_each(|tag| _ = pair.send(0, tag, 250, false));
    pair.receive(1, 599, (599, 250), 250);
    pair.run();
    assert!(pair.notices[0].contains("pml_ob1_unexpected_budget"));
}

#[test]
fn a_receive_that_the_flood_cannot_serve_gets_no_room() {
    let settings = Settings {
        budget: 64 << 10,
        ..SETTINGS
    };
    for rails in [[STREAM], [MEMORY]] {
        let mut pair = Pair::new(1, &rails, settings);
        (0..600).for_each(|tag| _ = pair.send(0, tag, 250, false));
        let standing = pair.receive(1, 600, (600, 8), 8);
        (0..5000).for_each(|_| pair.step());
        assert!(pair.unexpected_bytes(1) < settings.budget + 2 * WINDOW as usize);

        // The sender remembers what is wanted, also across a cancellation.
        pair.cancel(500);
        pair.send(0, 600, 8, false);
        while pair.operations[standing].status.is_none() {
            pair.step();
        }
        for tag in (0..600).filter(|&tag| tag != 500) {
            pair.receive(1, -1, (tag, 250), 250);
        }
        pair.finish();
    }
}

#[test]
fn an_idle_pair_gives_back_its_copies_and_then_needs_no_timer() {
    for (seed, checked) in [(0, false), (1, true)] {
        // The receiver withholds the credit that would acknowledge the frames.
        let settings = Settings { checked, budget: 0 };
        let mut pair = Pair::new(seed, &[STREAM, STREAM], settings);
        for round in 0..2 {
            (0..18).for_each(|tag| _ = pair.send(0, tag, 250, false));
            pair.run();
            (0..100).for_each(|_| pair.step());
            assert!(pair.ranks[0].base.bml.replay_bytes() >= WORTH_TRIMMING);
            assert!(pair.ranks[0].base.bml.needs_trim());
            (0..25_000).for_each(|_| pair.step());
            assert_eq!(pair.ranks[0].base.bml.replay_bytes(), 0);
            assert!(!pair.ranks[0].base.bml.needs_trim());

            pair.network.lock().cut(round, Duration::from_millis(50));
            (0..18).for_each(|tag| _ = pair.receive(1, tag, (tag, 250), 250));
            pair.finish();
        }
    }
}

/// Virtual time for a second large message, on rails that all report the same bandwidth.
fn striping_time(byte_times: &[u64]) -> f64 {
    let figures = Figures {
        max_inline: 8192,
        max_send: 8192,
        ..STREAM.figures
    };
    let rail = |&time| RailSpec {
        figures,
        byte_time: Duration::from_nanos(time),
        ..STREAM
    };
    let mut pair = Pair::new(
        1,
        &byte_times.iter().map(rail).collect::<Vec<_>>(),
        SETTINGS,
    );
    let mut steps = 0;
    for tag in 0..2 {
        let before = pair.steps;
        pair.send(0, tag, 2 << 20, false);
        pair.receive(1, tag, (tag, 2 << 20), 2 << 20);
        pair.run();
        steps = pair.steps - before;
    }
    pair.finish();
    steps as f64
}

#[test]
fn striping_follows_the_observed_speed() {
    let alone = striping_time(&[80]);
    assert!(alone / striping_time(&[80, 80]) > 0.9 * 2.0);
    assert!(alone / striping_time(&[80, 320]) > 0.9 * 1.25);
    assert!(alone / striping_time(&[320, 80]) > 0.9 * 1.25);
    assert!(alone / striping_time(&[80, 8000]) > 0.98);
}
