//! The steps by which an origin takes a lock in a table. Its user does the reading and writing.

use super::super::shared_lock::LockKind;
use super::lock_table::{Entry, View};

pub(super) struct Contender {
    place: usize,
    kind: LockKind,
    /// What it has written last, or is to write next.
    pub entry: Entry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Granted,
    /// Write the entry, and then read the table.
    Try,
    /// The same, and then wake the sleepers, whom the attempt may have kept out.
    Retreat,
    /// Read the table again later.
    Wait,
}

impl Contender {
    /// Its first step is [`Step::Try`].
    pub fn new(place: usize, rank: u32, kind: LockKind) -> Self {
        let entry = Entry {
            holds: Some(kind),
            rank,
            ..Entry::default()
        };
        Self { place, kind, entry }
    }

    /// `view` must have been read after the entry was written.
    pub fn next(&mut self, view: &View<impl Fn(usize) -> u64>) -> Step {
        let Self { place, kind, entry } = self;
        if entry.holds.is_none() {
            if view.blocks(*place, *entry) {
                return Step::Wait;
            }
            (entry.holds, entry.is_asleep) = (Some(*kind), false);
            return Step::Try;
        }
        let has_turn = entry.wants.is_some() || view.ahead_of(*place, *kind, None) == 0;
        if has_turn && !view.is_held_against(*place, *kind) {
            return Step::Granted;
        }
        entry.holds = None;
        if entry.wants.replace(*kind).is_none() {
            entry.ticket = view.next_ticket();
        }
        Step::Retreat
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::Duration;

    use super::super::gate::{Admission, Gate};
    use super::super::lock_table::{FIRST_ORIGIN, HOST, USED, view_of};
    use super::*;

    const ORIGINS: usize = 4;
    const ROUNDS: usize = 6;
    const HOST_RANK: usize = ORIGINS;

    /// What an origin does next. It reads one word at a time, in any order.
    enum Phase {
        Idle,
        Writing(Step),
        Reading(Step, Vec<usize>),
        Asleep,
        Holding,
    }

    struct Origin {
        contender: Contender,
        phase: Phase,
        copy: Vec<u64>,
        rounds: usize,
    }

    struct World {
        random: fastrand::Rng,
        table: Vec<AtomicU64>,
        holders: Vec<(usize, LockKind)>,
        is_woken: [bool; ORIGINS + 1],
    }

    impl World {
        fn kind(&mut self) -> LockKind {
            [LockKind::Shared, LockKind::Exclusive][self.random.usize(..2)]
        }

        fn grant(&mut self, rank: usize, kind: LockKind) {
            self.holders.push((rank, kind));
            assert!(
                self.holders.len() == 1 || self.holders.iter().all(|it| it.1 == LockKind::Shared)
            );
        }

        fn reading(&mut self, step: Step) -> Phase {
            let mut places: Vec<_> = (0..self.table.len()).collect();
            self.random.shuffle(&mut places);
            Phase::Reading(step, places)
        }

        /// Returns whether it could do anything.
        fn advance(&mut self, rank: usize, origin: &mut Origin) -> bool {
            let (place, contender) = (FIRST_ORIGIN + rank, &mut origin.contender);
            origin.phase = match &mut origin.phase {
                Phase::Idle if origin.rounds == ROUNDS => return false,
                Phase::Idle => {
                    *contender = Contender::new(place, rank as u32, self.kind());
                    Phase::Writing(Step::Try)
                }
                Phase::Writing(step) => {
                    self.table[place].store(contender.entry.encode(), SeqCst);
                    // A write whose outcome is unknown is repeated.
                    match self.random.u8(..8) {
                        0 => Phase::Writing(*step),
                        _ => self.reading(*step),
                    }
                }
                Phase::Reading(step, places) => {
                    if let Some(next) = places.pop() {
                        origin.copy[next] = self.table[next].load(SeqCst);
                        return true;
                    }
                    let view = view_of(&origin.copy);
                    if *step == Step::Retreat {
                        (view.sleepers(place)).for_each(|it| self.is_woken[it as usize] = true);
                    }
                    let is_released = contender.entry.holds.or(contender.entry.wants).is_none();
                    match (!is_released).then(|| contender.next(&view)) {
                        None => Phase::Idle,
                        Some(Step::Granted) => {
                            self.grant(rank, contender.kind);
                            Phase::Holding
                        }
                        Some(Step::Wait) if contender.entry.is_asleep => Phase::Asleep,
                        Some(Step::Wait) => {
                            contender.entry.is_asleep = true;
                            Phase::Writing(Step::Wait)
                        }
                        Some(step) => Phase::Writing(step),
                    }
                }
                Phase::Asleep if !std::mem::take(&mut self.is_woken[rank]) => return false,
                Phase::Asleep => self.reading(Step::Wait),
                Phase::Holding => {
                    self.holders.retain(|it| it.0 != rank);
                    (contender.entry, origin.rounds) = (Entry::default(), origin.rounds + 1);
                    Phase::Writing(Step::Retreat)
                }
            };
            true
        }

        /// The host takes turns too, and sleeps at once if it has to wait.
        fn advance_host(&mut self, wanted: &mut Vec<LockKind>) -> bool {
            let (gate, Some(&kind)) = (Gate(&self.table), wanted.last()) else {
                return false;
            };
            let is_waiting = Entry::decode(self.table[HOST].load(SeqCst)).is_asleep;
            let mut is_granted = false;
            if self.holders.contains(&(HOST_RANK, kind)) {
                self.holders.retain(|it| it.0 != HOST_RANK);
                gate.leave(kind);
                wanted.pop();
            } else if is_waiting && !std::mem::take(&mut self.is_woken[HOST_RANK]) {
                return false;
            } else {
                gate.enqueue(kind, HOST_RANK, true);
                is_granted = gate.admit(kind, Duration::ZERO, || true) == Admission::Granted;
                if !is_granted {
                    return true;
                }
                gate.dequeue();
            }
            (gate.sleepers()).for_each(|it| self.is_woken[it as usize] = true);
            if is_granted {
                self.grant(HOST_RANK, kind);
            }
            true
        }
    }

    #[test]
    fn no_order_of_steps_lets_in_a_second_holder_or_loses_a_sleeper() {
        for seed in 0..300 {
            let mut world = World {
                random: fastrand::Rng::with_seed(seed),
                table: (0..FIRST_ORIGIN + ORIGINS).map(|_| 0.into()).collect(),
                holders: Vec::new(),
                is_woken: Default::default(),
            };
            world.table[USED].store(ORIGINS as u64, SeqCst);
            let mut wanted: Vec<_> = (0..ROUNDS).map(|_| world.kind()).collect();
            let mut origins: [_; ORIGINS] = std::array::from_fn(|_| Origin {
                contender: Contender::new(0, 0, LockKind::Shared),
                phase: Phase::Idle,
                copy: vec![0; world.table.len()],
                rounds: 0,
            });
            for _ in 0..100_000 {
                let (first, steps) = (world.random.usize(..=ORIGINS), world.random.usize(1..20));
                let mut advance = |rank: usize| match origins.get_mut(rank) {
                    Some(origin) => world.advance(rank, origin),
                    None => world.advance_host(&mut wanted),
                };
                let mut ranks = (first..=ORIGINS).chain(0..first);
                let Some(rank) = ranks.find(|&rank| advance(rank)) else {
                    break;
                };
                (1..steps).for_each(|_| _ = advance(rank));
            }
            assert_eq!(
                origins.map(|it| it.rounds),
                [ROUNDS; ORIGINS],
                "seed {seed}"
            );
            assert!(wanted.is_empty(), "seed {seed}");
        }
    }
}
