//! `--report`: merges the ranks' totals into one report, and writes it.

use std::collections::{BTreeMap, HashMap};
use std::fs::Permissions;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use trunkline_bootstrap::ranges;
use trunkline_bootstrap::report_folder::STANDARD_OUTPUT;
use trunkline_bootstrap::traffic::{self, Record};
use trunkline_report::{
    Event, Pair, Parameter, Rail, Rank, Rejection, Report, Route, SizeClass, VERSION, Volume,
};

use super::pairs::Pairs;
use super::plan::Plan;
use super::profile::{Profiles, keep_sample};
use crate::protocol::{Counted, Failure, RankId, WorldId};
use crate::range_set::RangeSet;

/// The most events, routes and values of parameters in a report.
const MOST: usize = 10_000;

/// A report that is being gathered.
#[derive(Default)]
pub struct Traffic {
    files: Vec<PathBuf>,
    report: Report,
    /// Where each world's ranks are in the report.
    worlds: HashMap<WorldId, Range<u32>>,
    /// Numbered as they appear.
    routes: HashMap<traffic::Route, u32>,
    pairs: Pairs,
    profiles: Profiles,
    sizes: BTreeMap<u64, Volume>,
    parameters: BTreeMap<traffic::Parameter, RangeSet<u32>>,
    /// The ranks whose deaths the job has outlived, with what was said of each.
    deaths: Vec<(u32, String)>,
}

/// What is left to do after the files have been written.
#[derive(Default)]
pub struct Written {
    /// The text for standard output.
    pub output: Vec<u8>,
    /// Why some files could not be written.
    pub refusals: Vec<String>,
}

impl Traffic {
    /// `None` without `--report`.
    pub fn new(plan: &Plan) -> Result<Option<Self>> {
        if plan.reports.is_empty() {
            return Ok(None);
        }
        let text = |word: &std::ffi::OsString| word.to_string_lossy().into_owned();
        let programs = plan.commands().map(|it| it.iter().map(text).collect());
        let of_no_rank = |it: &traffic::Parameter| (it.clone(), RangeSet::default());
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Some(Self {
            parameters: plan.changed.iter().map(of_no_rank).collect(),
            ..Self::of(
                plan.reports.clone(),
                programs.collect(),
                since_1970.as_secs(),
            )?
        }))
    }

    /// A file that cannot be written is refused now, not after the job.
    pub fn of(files: Vec<PathBuf>, programs: Vec<Vec<String>>, started: u64) -> Result<Self> {
        for file in files
            .iter()
            .filter(|file| file.as_os_str() != STANDARD_OUTPUT)
        {
            ensure!(
                !file.is_dir(),
                "--report {file:?}: that is a directory; name a file"
            );
            draft(file).with_context(|| format!("--report {file:?}: cannot write there"))?;
        }
        Ok(Self {
            files,
            report: Report {
                version: VERSION,
                trunkline: env!("CARGO_PKG_VERSION").to_owned(),
                programs,
                started,
                ..Report::default()
            },
            ..Self::default()
        })
    }

    /// Adds a world, given its ranks' hosts.
    pub fn add_world<'a>(&mut self, world: WorldId, hosts: impl Iterator<Item = &'a str>) {
        let ranks = &mut self.report.ranks;
        let first = ranks.len() as u32;
        ranks.extend((0..).zip(hosts).map(|(rank, host)| Rank {
            world,
            rank,
            host: host.to_owned(),
            ..Rank::default()
        }));
        self.worlds.insert(world, first..ranks.len() as u32);
    }

    /// Names the host of the rank with this index.
    pub fn set_host(&mut self, rank: u32, host: String) {
        self.report.ranks[rank as usize].host = host;
    }

    /// Notes that the job goes on without these ranks of a world.
    pub fn add_deaths(&mut self, world: WorldId, ranks: &[u32], text: &str) {
        let world = self.worlds.get(&world).cloned().unwrap_or_default();
        let places = ranks
            .iter()
            .filter_map(|&it| world.clone().nth(it as usize));
        (self.deaths).extend(places.map(|place| (place, text.to_owned())));
    }

    /// A wrapper that runs several programs in turn gives a rank several sets of totals.
    pub fn add(
        &mut self,
        id: RankId,
        Counted {
            totals,
            unlisted,
            profile,
        }: Counted,
    ) {
        let world = self.worlds.get(&id.world).cloned().unwrap_or_default();
        let place = |rank| world.clone().nth(rank as usize);
        let Some(own) = place(id.rank) else { return };
        if let Some(profile) = profile {
            let ranks = &self.report.ranks;
            (self.profiles).add(own, ranks.len(), &ranks[own as usize].host, profile);
        }
        let routes = self.add_records(own, totals.records);
        let volume = |[messages, bytes]: traffic::Volume| Volume { messages, bytes };
        let rank = &mut self.report.ranks[own as usize];
        rank.measured = true;
        rank.unlisted += volume(unlisted);
        rank.seconds += totals.seconds;
        rank.waiting_seconds += totals.waiting_seconds;
        for (up_to, more) in totals.sizes {
            *self.sizes.entry(up_to).or_default() += volume(more);
        }
        for counted in totals.peers {
            let Some(peer) = place(counted.peer) else {
                self.report.ranks[own as usize].to_other_worlds += volume(counted.sent);
                continue;
            };
            let route = routes.get((counted.route as usize).wrapping_sub(1));
            let route = route.copied().flatten();
            for (from, to, [messages, bytes]) in
                [(own, peer, counted.sent), (peer, own, counted.fetched)]
            {
                if messages > 0 {
                    let pair = Pair {
                        from,
                        to,
                        messages,
                        bytes,
                        route,
                    };
                    self.pairs.add(pair, &mut self.report.ranks);
                }
            }
        }
    }

    /// Returns the numbers of the rank's routes.
    fn add_records(&mut self, rank: u32, records: Vec<Record>) -> Vec<Option<u32>> {
        let mut routes = Vec::new();
        for record in records {
            match record {
                Record::Oversubscribed => self.report.ranks[rank as usize].oversubscribed = true,
                Record::Route(route) => {
                    let next = self.routes.len();
                    routes.push(match next < MOST {
                        true => Some(*self.routes.entry(route).or_insert(next as u32)),
                        false => self.routes.get(&route).copied(),
                    });
                }
                Record::Event { seconds, key, text } => {
                    let kind = match key.split('-').next().unwrap_or_default() {
                        "lost" => "failover",
                        other => other,
                    };
                    let kind = kind.to_owned();
                    self.report.events.push(Event {
                        seconds,
                        rank,
                        kind,
                        text,
                    });
                    if self.report.events.len() >= 2 * MOST {
                        keep_earliest_events(&mut self.report);
                    }
                }
                Record::Parameter(parameter) => {
                    if self.parameters.len() < MOST || self.parameters.contains_key(&parameter) {
                        self.parameters.entry(parameter).or_default().add(rank);
                    }
                }
            }
        }
        routes
    }

    /// Writes every file.
    pub fn write(
        mut self,
        elapsed: Duration,
        failure: Option<&Failure>,
        stuck: Option<String>,
    ) -> Written {
        let files = std::mem::take(&mut self.files);
        let mut report = self.into_report();
        report.seconds = elapsed.as_secs_f64();
        report.status = failure.map_or(0, |failure| failure.status);
        report.failure = failure.map(|failure| failure.message.clone());
        report.stuck = stuck;
        report.advise();
        report.profile.iter_mut().for_each(keep_sample);
        let mut written = Written::default();
        for file in files {
            let outcome = match file.as_os_str() == STANDARD_OUTPUT {
                true => report.write_text(&mut written.output),
                false => save(&report, &file),
            };
            let refusal = |error| format!("cannot write the report {file:?}: {error}");
            written.refusals.extend(outcome.err().map(refusal));
        }
        written
    }

    fn into_report(self) -> Report {
        let mut report = self.report;
        report.profile = self.profiles.finish();
        for (rank, text) in self.deaths {
            report.events.push(Event {
                seconds: report.ranks[rank as usize].seconds,
                rank,
                kind: "death".to_owned(),
                text,
            });
        }
        keep_earliest_events(&mut report);
        report.pairs = self.pairs.finish(&mut report.ranks);
        // Routes that were only tried on the way to another are left out.
        let routes: HashMap<_, _> = self.routes.iter().map(|(route, &at)| (at, route)).collect();
        let mut places = vec![None; routes.len()];
        for number in report.pairs.iter_mut().flat_map(|pair| &mut pair.route) {
            *number = *places[*number as usize].get_or_insert_with(|| {
                report.routes.push(convert_route(routes[number]));
                report.routes.len() as u32 - 1
            });
        }
        for (up_to, Volume { messages, bytes }) in self.sizes {
            report.sizes.push(SizeClass {
                up_to,
                messages,
                bytes,
            });
        }
        for (parameter, ranks) in self.parameters {
            report.parameters.push(Parameter {
                name: parameter.name,
                value: parameter.value,
                default: parameter.default,
                source: parameter.source,
                ranks: ranges::format(ranks.runs()),
            });
        }
        report
    }
}

fn keep_earliest_events(report: &mut Report) {
    (report.events).sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    report.unlisted_events += report.events.len().saturating_sub(MOST) as u64;
    report.events.truncate(MOST);
}

fn convert_route(route: &traffic::Route) -> Route {
    let rail = |rail: &traffic::Rail| Rail {
        transport: rail.component.clone(),
        module: rail.module.clone(),
        latency_ns: rail.latency_ns,
        bandwidth_mbps: rail.bandwidth_mbps,
        exclusivity: rail.exclusivity.try_into().unwrap_or(u32::MAX),
    };
    let rejection = |(name, reason)| Rejection { name, reason };
    Route {
        chosen: route.chosen.iter().map(rail).collect(),
        standby: route.standby.iter().map(rail).collect(),
        rejected: route.rejected.iter().cloned().map(rejection).collect(),
    }
}

/// A file beside `file`, so that an earlier report is replaced only by a whole one.
fn draft(file: &Path) -> io::Result<NamedTempFile> {
    let folder = file.parent().filter(|folder| *folder != Path::new(""));
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(0o666));
    let draft = (builder.prefix(".report")).tempfile_in(folder.unwrap_or(Path::new(".")));
    // The draft's random name would only puzzle.
    draft.map_err(|error| error.kind().into())
}

fn save(report: &Report, file: &Path) -> io::Result<()> {
    let draft = draft(file)?;
    let mut writer = BufWriter::new(draft.as_file());
    let ending = file.extension().unwrap_or_default();
    if ending.eq_ignore_ascii_case("json") {
        report.write_json(&mut writer)?;
    } else if ending.eq_ignore_ascii_case("txt") {
        report.write_text(&mut writer)?;
    } else {
        report.write_html(&mut writer)?;
    }
    writer.flush()?;
    drop(writer);
    draft.persist(file)?;
    Ok(())
}

/// Takes `file` as the traffic counters of both ranks of a world, and returns their report.
#[cfg(fuzzing)]
pub fn fuzz_traffic(file: &std::fs::File) -> Report {
    let mut traffic = Traffic::default();
    traffic.add_world(0, ["host"; 2].into_iter());
    if let Ok((totals, profile)) = traffic::TrafficTotals::read_with_profile(file, 2, None) {
        let counted = crate::local::trimmed_totals(totals, profile, 2);
        (0..2).for_each(|rank| traffic.add(RankId { world: 0, rank }, counted.clone()));
    }
    traffic.into_report()
}
