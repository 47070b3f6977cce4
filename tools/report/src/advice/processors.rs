//! Gives advice on ranks and threads that lack processors.

use std::collections::HashMap;

use trunkline_bootstrap::ranges;

use super::times::{Finding, Times};
use crate::Report;
use crate::profile::RankProfile;
use crate::units::{counted, percent};

/// The share of the run that crowded threads or ranks must lose.
const LEAST_LOSS: f64 = 0.1;
/// Threads are crowded from so many for each processor.
const CROWDED: f64 = 1.3;
/// The share of its time, and the seconds, for which a rank must lose its processor to other work.
const MUCH_DELAY: f64 = 0.2;
const LONG_DELAY_SECONDS: f64 = 0.1;
/// Even a rank that only communicates is taken to be held up by this part of its delay.
const LEAST_EFFECT: f64 = 0.1;

const OVERSUBSCRIBED: &str = "ran on a host with more ranks than processors, where ranks take turns \
    and each message may wait for one";
const FEWER_RANKS: &str = "For speed, start fewer ranks on each host or add hosts.";

/// A rank, and those of its host that may use the same processors.
struct Seat<'a> {
    rank: &'a RankProfile,
    processors: usize,
    ranks: usize,
    /// How many threads they have that are ready at once.
    threads: f64,
}

impl Seat<'_> {
    /// The time that its threads would save with a processor each.
    fn crowding(&self) -> f64 {
        let load = self.threads / self.processors as f64;
        match self.processors > 0 && load >= CROWDED {
            // Threads that only wake up now and then are ready without using the processor.
            true => (self.rank.parallel_seconds * (1.0 - 1.0 / load))
                .min(self.rank.delayed_seconds * 2.0),
            false => 0.0,
        }
    }

    /// The part of its delay that fell into its work, if delays come at any time.
    fn loss(&self) -> f64 {
        let working = percent(self.rank.most_work(), self.rank.seconds) / 100.0;
        self.rank.delayed_seconds * working.max(LEAST_EFFECT)
    }
}

fn worst<'a, 'b>(seats: &[&'a Seat<'b>], by: fn(&Seat) -> f64) -> Option<&'a Seat<'b>> {
    (seats.iter().copied()).max_by(|one, other| by(one).total_cmp(&by(other)))
}

fn indices(seats: &[&Seat]) -> Vec<usize> {
    seats.iter().map(|seat| seat.rank.rank as usize).collect()
}

impl Report {
    /// For a report without a profile.
    pub(super) fn oversubscription(&self) -> Option<Finding> {
        let crowded = (0..self.ranks.len()).filter(|&index| self.ranks[index].oversubscribed);
        let text = format!("{} {OVERSUBSCRIBED}. {FEWER_RANKS}", self.subject(crowded)?);
        Some(Finding { cost: 0.0, text })
    }

    /// Each rank's delay gets one explanation.
    pub(super) fn short_of_processors(&self, times: &Times) -> Vec<Finding> {
        let seats = self.seats(times);
        let (threaded, rest): (Vec<_>, Vec<_>) =
            (seats.iter()).partition(|seat| times.matters(seat.crowding(), LEAST_LOSS));
        let (stacked, alone): (Vec<_>, Vec<_>) = rest.into_iter().partition(|seat| {
            self.ranks[seat.rank.rank as usize].oversubscribed
                || (1..seat.ranks).contains(&seat.processors)
        });
        let is_delayed = |seat: &&Seat| {
            seat.rank.delayed_seconds >= (MUCH_DELAY * times.run).max(LONG_DELAY_SECONDS)
        };
        let delayed = Vec::from_iter(alone.into_iter().filter(is_delayed));
        let findings = [
            self.crowded_threads(times, &threaded),
            self.crowded_ranks(times, &stacked),
            self.other_work(times, &delayed),
        ];
        findings.into_iter().flatten().collect()
    }

    fn seats<'a>(&self, times: &Times<'a>) -> Vec<Seat<'a>> {
        let place =
            |rank: &'a RankProfile| (&self.ranks[rank.rank as usize].host, &rank.processors);
        let mut sharers = HashMap::<_, (usize, f64)>::new();
        for &rank in &times.ranks {
            let (ranks, threads) = sharers.entry(place(rank)).or_default();
            *ranks += 1;
            *threads += match times.matters(rank.parallel_seconds, LEAST_LOSS) {
                true => f64::from(rank.parallel_threads),
                false => 1.0,
            };
        }
        let seat = |&rank: &&'a RankProfile| {
            let (ranks, threads) = sharers[&place(rank)];
            let runs = ranges::parse(&rank.processors).unwrap_or_default();
            Seat {
                rank,
                processors: runs.iter().map(ExactSizeIterator::len).sum(),
                ranks,
                threads,
            }
        };
        times.ranks.iter().map(seat).collect()
    }

    fn crowded_threads(&self, times: &Times, seats: &[&Seat]) -> Option<Finding> {
        let seat = worst(seats, |seat| seat.crowding())?;
        let threads = seat.rank.parallel_threads.round();
        let shared = match seat.ranks {
            1 => String::new(),
            ranks => format!(", shared by {ranks} ranks"),
        };
        let text = format!(
            "Threads are crowded onto too few processors in {}: rank {} ran {threads} busy threads \
             on {} (CPU {}){shared}. A processor for each thread would save about {}. Give each \
             rank more, with mpirun --map-by slot:PE={threads} or srun --cpus-per-task={threads}, \
             or start fewer threads, as with OMP_NUM_THREADS={}.",
            self.name(indices(seats))?,
            self.ranks[seat.rank.rank as usize].rank,
            counted(seat.processors, "processor"),
            seat.rank.processors,
            times.describe(seat.crowding()),
            (seat.processors / seat.ranks).max(1),
        );
        let cost = seat.crowding();
        Some(Finding { cost, text })
    }

    fn crowded_ranks(&self, times: &Times, seats: &[&Seat]) -> Option<Finding> {
        let delay = worst(seats, |seat| seat.rank.delayed_seconds)?
            .rank
            .delayed_seconds;
        let seat =
            worst(seats, |seat| seat.loss()).filter(|_| times.matters(delay, 2.0 * LEAST_LOSS))?;
        let (who, lost) = (self.subject(indices(seats))?, times.describe(delay));
        let text = match self.ranks[seat.rank.rank as usize].oversubscribed {
            true => format!(
                "{who} {OVERSUBSCRIBED}; a rank went without a processor for up to {lost}. \
                 {FEWER_RANKS} If the host has enough processors, check the binding with \
                 --report-bindings."
            ),
            false => format!(
                "{who} are bound to the same processors, {} ranks to CPU {}, so a rank went without \
                 one for up to {lost}. Bind each rank to processors of its own; --report-bindings \
                 shows the result.",
                seat.ranks, seat.rank.processors
            ),
        };
        let cost = seat.loss();
        Some(Finding { cost, text })
    }

    fn other_work(&self, times: &Times, seats: &[&Seat]) -> Option<Finding> {
        let seat = worst(seats, |seat| seat.rank.delayed_seconds)?;
        let rank = &self.ranks[seat.rank.rank as usize];
        let text = format!(
            "{} lost {} to other work: rank {} was ready to run but kept waiting for {}, on CPU {} \
             of {}. Look for other processes there with top, or for a CPU quota on the job, and \
             stop them or bind the ranks elsewhere.",
            self.subject(indices(seats))?,
            if seats.len() == 1 {
                "its processor"
            } else {
                "their processors"
            },
            rank.rank,
            times.describe(seat.rank.delayed_seconds),
            seat.rank.processors,
            rank.host,
        );
        let cost = worst(seats, |seat| seat.loss())?.loss();
        Some(Finding { cost, text })
    }
}
