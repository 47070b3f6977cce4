//! What the profile says about each rank's time, in the terms that the advice compares.

use crate::Report;
use crate::profile::{Profile, RankProfile, Site};
use crate::units::{percent, seconds};

/// Differences of less time than this are chance, however short the run.
pub const NOISE_SECONDS: f64 = 0.03;

/// A piece of advice.
pub struct Finding {
    /// About how many seconds it costs the job, or 0 if that is not known.
    pub cost: f64,
    pub text: String,
}

/// The ranks of the command line's world. Spawned worlds have other roles.
pub struct Times<'a> {
    pub profile: &'a Profile,
    pub ranks: Vec<&'a RankProfile>,
    /// How long the longest lived.
    pub run: f64,
    /// How much of that even the rank with the most work did not work, or hang.
    pub communication: f64,
}

impl<'a> Times<'a> {
    pub fn new(report: &'a Report) -> Option<Self> {
        let profile = report.profile.as_ref()?;
        let is_first_world = |it: &&RankProfile| {
            (report.ranks.get(it.rank as usize)).is_some_and(|it| it.world == 0)
        };
        let ranks = Vec::from_iter(profile.ranks.iter().filter(is_first_world));
        let run = ranks.iter().map(|it| it.seconds).reduce(f64::max)?;
        let communicating = |it: &&RankProfile| it.seconds - it.most_work() - it.unfinished_seconds;
        let communication = ranks.iter().map(communicating).fold(run, f64::min).max(0.0);
        Some(Self {
            profile,
            ranks,
            run,
            communication,
        })
    }

    pub fn mean(&self, amount: impl Fn(&RankProfile) -> f64) -> f64 {
        self.ranks.iter().map(|it| amount(it)).sum::<f64>() / self.ranks.len() as f64
    }

    /// Whether `amount` is at least this `share` of the run, and more than chance.
    pub fn matters(&self, amount: f64, share: f64) -> bool {
        amount >= (share * self.run).max(NOISE_SECONDS)
    }

    /// As in `1.20 s (45% of the run)`.
    pub fn describe(&self, amount: f64) -> String {
        let share = percent(amount, self.run);
        format!("{} ({share:.0}% of the run)", seconds(amount))
    }

    /// The site where ranks waited longest for partners.
    pub fn latest_site(&self) -> Option<&Site> {
        let late = |site: &Site| site.totals.late_seconds;
        (self.profile.sites.iter()).max_by(|one, other| late(one).total_cmp(&late(other)))
    }
}

impl RankProfile {
    fn communicating(&self) -> f64 {
        self.mpi.seconds - self.file_seconds
    }

    /// The most that it can have computed and accessed files: if its threads were in MPI together.
    pub(super) fn most_work(&self) -> f64 {
        (self.seconds - self.communicating() / f64::from(self.calling_threads.max(1))).max(0.0)
    }

    /// The least: if they took turns, and it only lacked a processor while it had work.
    pub(super) fn least_work(&self) -> f64 {
        (self.seconds - self.communicating() - self.delayed_seconds).max(0.0)
    }

    /// How long it waited for partners that came in the end.
    pub(super) fn waiting(&self) -> f64 {
        (self.mpi.late_seconds - self.unfinished_seconds).max(0.0)
    }
}
