//! Gives advice on ranks that wait for others.

use super::times::{Finding, Times};
use crate::profile::RankProfile;
use crate::units::{percent, seconds};
use crate::{Rank, Report};

/// The share of the run that an even load must save. It is twice that if most ranks are busy, since
/// a few may be meant to hand out work.
const LEAST_SAVING: f64 = 0.1;
/// The share of the run from which ranks with equal loads wait too much, and the time of one such wait.
const MUCH_WAITING_IN_TURN: f64 = 0.3;
const LONG_WAIT_SECONDS: f64 = 2e-4;
/// From this share of the run without a processor, that explains the waits.
const MUCH_DELAY: f64 = 0.15;

/// Without a profile: in a shorter life, waiting is mostly for other ranks to start.
const SHORTEST_SECONDS: f64 = 2.0;
/// The share of its time from which a rank waits much.
const MUCH_WAITING: f64 = 0.4;
/// The share of its time up to which a rank hardly waits.
const LITTLE_WAITING: f64 = 0.1;

impl Report {
    pub(super) fn imbalance(&self, times: &Times) -> Option<Finding> {
        (self.uneven_work(times)).or_else(|| self.waiting_in_turn(times))
    }

    /// Doubts count against it: the busy ranks' least work is compared with the others' most.
    fn uneven_work(&self, times: &Times) -> Option<Finding> {
        let busiest = (times.ranks.iter())
            .max_by(|one, other| one.least_work().total_cmp(&other.least_work()))?;
        let most = busiest.least_work();
        let even = times.mean(|it| it.most_work().min(most));
        let saving = (most - even).min(times.mean(RankProfile::waiting));
        let (busy, others): (Vec<&RankProfile>, Vec<_>) =
            (times.ranks.iter()).partition(|it| it.least_work() > (most + even) / 2.0);
        let is_majority = busy.len() > others.len();
        // Other work on the processor prolongs the run, and must not hide the load.
        let undisturbed = 1.0 - busiest.delayed_seconds / times.run;
        let least = LEAST_SAVING * f64::from(1 + u8::from(is_majority)) * undisturbed;
        if !times.matters(saving, least) {
            return None;
        }
        let work = |ranks: &[&RankProfile]| {
            seconds(ranks.iter().map(|it| it.most_work()).sum::<f64>() / ranks.len() as f64)
        };
        let indices =
            |ranks: &[&RankProfile]| Vec::from_iter(ranks.iter().map(|it| it.rank as usize));
        let (them, others_work) = match (busy.len(), others.len()) {
            (1, 1) => ("it", work(&others)),
            (1, _) => ("it", work(&others) + " on average"),
            _ => ("them", work(&others) + " on average"),
        };
        let heavy = self.name(indices(&busy))?;
        let remedy = match busiest.file_seconds > most / 2.0 {
            true => "Most of that work is file access: let more ranks read and write".to_owned(),
            false => format!(
                "Move work away from {heavy}, by dividing the problem differently or with the \
                 program's load balancing"
            ),
        };
        let text = format!(
            "The load is uneven: {heavy} worked for {} and {} for {others_work}, so the others \
             wait for {them}, longest in {}. An even load would save about {}. {remedy}.",
            work(&busy),
            self.name(indices(&others))?,
            times.latest_site()?.describe(),
            times.describe(saving),
        );
        Some(Finding { cost: saving, text })
    }

    fn waiting_in_turn(&self, times: &Times) -> Option<Finding> {
        let (site, waiting) = (times.latest_site()?, times.mean(RankProfile::waiting));
        let is_explained = |it: &&RankProfile| {
            it.calling_threads > 1 || it.delayed_seconds > MUCH_DELAY * times.run
        };
        // Otherwise nobody works meanwhile, and the time goes into the network.
        let work = times.mean(RankProfile::least_work) * times.ranks.len() as f64;
        let applies = times.matters(waiting, MUCH_WAITING_IN_TURN)
            && site.totals.late_seconds >= LONG_WAIT_SECONDS * site.totals.calls as f64
            && work >= 0.75 * times.run
            && !times.ranks.iter().any(is_explained);
        applies.then(|| Finding {
            // It is the vaguest of the findings.
            cost: waiting / 2.0,
            text: format!(
                "The ranks have about equal work, but at different times: on average each waited \
                 {} for partners, longest in {}. Even out the load of each step, or let ranks work \
                 while they wait; the page's timeline shows who waits when.",
                times.describe(waiting),
                site.describe()
            ),
        })
    }

    /// For a report without a profile.
    pub(super) fn uneven_waits(&self) -> Option<Finding> {
        // The ranks of a stuck job wait for another reason, and spawned worlds have other roles.
        if self.stuck.is_some() {
            return None;
        }
        let judged = |rank: &Rank| rank.measured && rank.world == 0;
        let shares: Vec<(usize, f64)> = (self.ranks.iter().enumerate())
            .filter(|(_, rank)| judged(rank) && rank.seconds >= SHORTEST_SECONDS)
            .map(|(index, rank)| (index, rank.waiting_seconds / rank.seconds))
            .collect();
        let busy = shares.iter().filter(|(_, share)| *share <= LITTLE_WAITING);
        let idle = shares.iter().filter(|(_, share)| *share >= MUCH_WAITING);
        let idle_count = idle.clone().count();
        if idle_count * 2 < shares.len() {
            return None;
        }
        let mean = idle.clone().map(|(_, share)| share.min(1.0)).sum::<f64>() / idle_count as f64;
        let text = format!(
            "The load is uneven: {} hardly waited, while {} waited {:.0}% of the time. Move work \
             away from the busy ranks, or look for a slow or shared processor under them.",
            self.name(busy.map(|(index, _)| *index))?,
            self.name(idle.map(|(index, _)| *index))?,
            percent(mean, 1.0)
        );
        Some(Finding { cost: 0.0, text })
    }
}
