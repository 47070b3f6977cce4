//! Merges the ranks' profiles, in memory that does not grow with their sites.
//!
//! Sites stay addresses until the job has ended, since reading a program's symbols takes a while.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use trunkline_bootstrap::profile::{self as counted, BUCKETS, ProfileTotals, Timeline, add_each};
use trunkline_report::profile::{
    Communicator, Function, Kind, Place, Profile, RankProfile, Share, Site, Step, Totals,
};
use trunkline_symbols::Symbolizer;

/// The most sites and communicators. The calls of later ones count only for their functions.
const MOST: usize = 10_000;
/// In a job of more ranks, only a sample of the second size keeps its own sites and timeline.
const MOST_DETAILED: usize = 4096;
const SAMPLE: usize = 512;
/// The ranks' own figures for sites, in all, and in a sample.
const MOST_SHARES: usize = 1 << 17;
const SAMPLE_SHARES: usize = 1 << 14;

/// Numbers things in the order in which they come.
struct Numbers<T>(HashMap<T, u32>);

impl<T> Default for Numbers<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Hash + Eq> Numbers<T> {
    fn has_room_for(&self, item: &T) -> bool {
        self.0.len() < MOST || self.0.contains_key(item)
    }

    fn of(&mut self, item: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(item).or_insert(next)
    }

    fn into_list(self) -> impl Iterator<Item = T> {
        BTreeMap::from_iter(self.0.into_iter().map(|(item, number)| (number, item))).into_values()
    }
}

#[derive(Default)]
pub struct Profiles {
    sites: Numbers<(counted::Site, Option<u32>)>,
    /// By the numbers of the sites.
    totals: Vec<Totals>,
    communicators: Numbers<counted::Communicator>,
    timeline: Timeline,
    ranks: Vec<RankProfile>,
    /// Those of the ranks that keep their details, by their places in `ranks`.
    timelines: Vec<(usize, Timeline)>,
    infiniband_hosts: BTreeSet<String>,
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

impl Profiles {
    /// Adds the profile of the `rank` with this index, among so many `ranks`.
    pub fn add(&mut self, rank: u32, ranks: usize, host: &str, mut profile: ProfileTotals) {
        let mut own = RankProfile {
            rank,
            seconds: seconds(profile.duration),
            unfinished_seconds: seconds(profile.unfinished),
            processor_seconds: seconds(profile.processor_time),
            delayed_seconds: seconds(profile.delay.min(profile.duration)),
            parallel_seconds: seconds(profile.parallel_time),
            parallel_threads: profile.parallel_demand as f32 / profile.parallel_time.max(1) as f32,
            calling_threads: profile.threads as u32,
            processors: profile.processors,
            ..RankProfile::default()
        };
        for row in profile.rows {
            let [calls, bytes, time, late] = row.counts;
            let totals = Totals {
                calls,
                bytes,
                seconds: seconds(time),
                late_seconds: seconds(late.min(time)),
            };
            own.mpi += totals;
            if row.site.kind == counted::Kind::File {
                own.file_seconds += totals.seconds - totals.late_seconds;
            }
            let communicator =
                (row.communicator).and_then(|it| profile.communicators.get(it as usize));
            let site = self.number_of(row.site, communicator);
            self.totals[site as usize] += totals;
            own.sites.push(Share { site, totals });
        }
        let (stride, shares) = match ranks <= MOST_DETAILED {
            true => (1, MOST_SHARES / ranks),
            false => (ranks.div_ceil(SAMPLE), SAMPLE_SHARES / SAMPLE),
        };
        let is_detailed =
            (rank as usize).is_multiple_of(stride) && self.timelines.len() < MOST_DETAILED;
        by_falling_time(&mut own.sites, |it| it.totals);
        own.sites.truncate(if is_detailed { shares } else { 0 });
        own.sites.shrink_to_fit();

        profile.timeline.buckets.truncate(BUCKETS);
        let shift = self.timeline.shift.max(profile.timeline.shift);
        self.timeline.coarsen_to(shift);
        profile.timeline.coarsen_to(shift);
        let (sums, buckets) = (&mut self.timeline.buckets, &profile.timeline.buckets);
        sums.resize(sums.len().max(buckets.len()), Default::default());
        (sums.iter_mut().zip(buckets)).for_each(|(sum, bucket)| add_each(sum, bucket));
        if is_detailed {
            self.timelines.push((self.ranks.len(), profile.timeline));
        }
        (self.infiniband_hosts).extend(profile.adapter.map(|_| host.to_owned()));
        self.ranks
            .reserve_exact(ranks.saturating_sub(self.ranks.len()));
        self.ranks.push(own);
    }

    fn number_of(&mut self, site: counted::Site, on: Option<&counted::Communicator>) -> u32 {
        let on = on.filter(|it| self.communicators.has_room_for(it));
        let mut key = (site, on.map(|it| self.communicators.of(it.clone())));
        if !self.sites.has_room_for(&key) {
            (key.0.stack, key.0.source, key.1) = (Vec::new(), None, None);
        }
        let number = self.sites.of(key);
        self.totals.resize(self.sites.0.len(), Totals::default());
        number
    }

    /// `None` if no rank has had a profile. All ranks are listed; see [`keep_sample`].
    pub fn finish(mut self) -> Option<Profile> {
        self.ranks.first()?;
        let step = 2f64.powi(self.timeline.shift as i32);
        for (place, mut timeline) in self.timelines {
            timeline.coarsen_to(self.timeline.shift);
            let percent = |time: f64| (100.0 * time / step).round().min(100.0) as u8;
            let percentages =
                |it: &[u64; _]| [it.map(|it| it as f64).iter().sum(), it[0] as f64].map(percent);
            self.ranks[place].timeline = timeline.buckets.iter().map(percentages).collect();
        }
        let mut profile = Profile {
            seconds: self.ranks.iter().map(|it| it.seconds).sum(),
            ranks: self.ranks,
            step_seconds: step / 1e9,
            timeline: self
                .timeline
                .buckets
                .into_iter()
                .map(convert_step)
                .collect(),
            infiniband_hosts: self.infiniband_hosts.into_iter().collect(),
            ..Profile::default()
        };
        let mut symbolizer = Symbolizer::default();
        let communicator = |it: counted::Communicator| Communicator {
            origin: (it.origin).map(|site| resolve(site, &mut symbolizer).describe()),
            name: it.name,
            size: it.size,
            totals: Totals::default(),
        };
        let communicators = self.communicators.into_list().map(communicator).collect();
        let site = |((site, communicator), totals)| Site {
            communicator,
            totals,
            ..resolve(site, &mut symbolizer)
        };
        let sites = self.sites.into_list().zip(self.totals).map(site).collect();
        list_calls(&mut profile, sites, communicators);
        profile.rank_count = profile.ranks.len() as u32;
        Some(profile)
    }
}

/// Drops the ranks that have no details, once the advice has compared all.
pub fn keep_sample(profile: &mut Profile) {
    if profile.ranks.len() > MOST_DETAILED {
        profile.ranks.retain(|rank| !rank.timeline.is_empty());
        profile.ranks.shrink_to_fit();
    }
}

fn by_falling_time<T>(items: &mut [T], totals: impl Fn(&T) -> Totals) {
    items.sort_by(|one, other| totals(other).seconds.total_cmp(&totals(one).seconds));
}

/// Adds up the `items` that have one key, and sorts them by falling time. Also returns the new
/// index of each.
fn joined<T, K: Hash + Eq>(
    items: Vec<T>,
    key: impl Fn(&T) -> K,
    totals: fn(&mut T) -> &mut Totals,
) -> (Vec<T>, Vec<u32>) {
    let (mut numbers, mut sums, mut groups) = (Numbers::default(), Vec::new(), Vec::new());
    for mut item in items {
        let (number, more) = (numbers.of(key(&item)) as usize, *totals(&mut item));
        if number == sums.len() {
            sums.push((number, Totals::default(), item));
        }
        sums[number].1 += more;
        groups.push(number);
    }
    by_falling_time(&mut sums, |it| it.1);
    let mut places = vec![0; sums.len()];
    (sums.iter().zip(0..)).for_each(|(sum, place)| places[sum.0] = place);
    let with_sum = |(_, sum, mut item)| {
        *totals(&mut item) = sum;
        item
    };
    let places = groups.into_iter().map(|number| places[number]).collect();
    (sums.into_iter().map(with_sum).collect(), places)
}

/// Several addresses can be one line, and a wrapper can run several programs as one rank.
fn list_calls(profile: &mut Profile, mut sites: Vec<Site>, mut communicators: Vec<Communicator>) {
    for site in &sites {
        (site.communicator).inspect(|&it| communicators[it as usize].totals += site.totals);
    }
    let key = |it: &Communicator| (it.name.clone(), it.origin.clone(), it.size);
    let (communicators, places) = joined(communicators, key, |it| &mut it.totals);
    (sites.iter_mut().flat_map(|it| &mut it.communicator))
        .for_each(|it| *it = places[*it as usize]);
    let function = |site: &Site| Function {
        name: site.call.clone(),
        totals: site.totals,
    };
    let functions = sites.iter().map(function).collect();
    profile.functions = joined(functions, |it| it.name.clone(), |it| &mut it.totals).0;
    let key = |it: &Site| (it.call.clone(), it.kind, it.communicator, it.place.clone());
    let (sites, places) = joined(sites, key, |it| &mut it.totals);
    (profile.sites, profile.communicators) = (sites, communicators);

    profile.ranks.sort_unstable_by_key(|it| it.rank);
    (profile.ranks).dedup_by(|next, kept| next.rank == kept.rank && add_rank(kept, next));
    for rank in profile.ranks.iter_mut().filter(|it| !it.sites.is_empty()) {
        (rank.sites.iter_mut()).for_each(|share| share.site = places[share.site as usize]);
        rank.sites = joined(rank.sites.split_off(0), |it| it.site, |it| &mut it.totals).0;
    }
}

fn add_rank(sum: &mut RankProfile, more: &mut RankProfile) -> bool {
    sum.seconds += more.seconds;
    sum.mpi += more.mpi;
    sum.file_seconds += more.file_seconds;
    sum.unfinished_seconds += more.unfinished_seconds;
    sum.processor_seconds += more.processor_seconds;
    sum.delayed_seconds += more.delayed_seconds;
    sum.parallel_seconds += more.parallel_seconds;
    sum.parallel_threads = sum.parallel_threads.max(more.parallel_threads);
    sum.sites.append(&mut more.sites);
    true
}

fn resolve(site: counted::Site, symbolizer: &mut Symbolizer) -> Site {
    let innermost = symbolizer.callers(&site.stack).into_iter().next();
    let any = || symbolizer.frames(site.stack.first()?).into_iter().next();
    let frame = match (site.source, innermost) {
        (Some(source), Some(caller)) => trunkline_symbols::Frame {
            function: caller.function,
            ..*source
        },
        (Some(source), None) => *source,
        (None, caller) => caller.or_else(any).unwrap_or_default(),
    };
    let has_line = frame.file.is_some() && frame.line.is_some();
    Site {
        call: site.call,
        kind: match site.kind {
            counted::Kind::PointToPoint => Kind::PointToPoint,
            counted::Kind::Collective => Kind::Collective,
            counted::Kind::OneSided => Kind::OneSided,
            counted::Kind::File => Kind::File,
            counted::Kind::Other => Kind::Other,
        },
        place: Place {
            function: frame.function,
            file: frame.file,
            line: frame.line,
            object: if has_line {
                String::new()
            } else {
                frame.object
            },
            address: if has_line { 0 } else { frame.address },
        },
        ..Site::default()
    }
}

fn convert_step(bucket: [u64; counted::SERIES]) -> Step {
    let [late, point_to_point, collective, one_sided, file, other] = bucket.map(seconds);
    Step {
        late,
        point_to_point,
        collective,
        one_sided,
        file,
        other,
    }
}
