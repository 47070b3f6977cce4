//! The report as a few lines for a batch log.

use std::collections::HashSet;
use std::io::{self, Write};

use crate::Report;
use crate::profile::{Profile, Totals};
use crate::units::{bytes, counted, percent, seconds};

/// How many rows each table has at most.
const FUNCTIONS: usize = 6;
const COMMUNICATORS: usize = 4;
const SITES: usize = 8;
/// Rows with a smaller percentage of the time in MPI are left out.
const LEAST_PERCENT: f64 = 0.1;
/// The command line is cut after this many characters.
const LONGEST_COMMAND: usize = 200;

impl Report {
    /// Writes the outcome, the advice and the heaviest calls as plain text.
    pub fn write_text(&self, mut to: impl Write) -> io::Result<()> {
        let mut lines = self.outcome_lines();
        lines.extend(self.profile.iter().map(split_of_time));
        lines.push(String::new());
        if self.advice.is_empty() {
            lines.push("Advice: none.".to_owned());
        }
        lines.extend(
            (1..)
                .zip(&self.advice)
                .map(|(n, text)| format!("Advice {n}: {text}")),
        );
        lines.extend(self.profile.iter().flat_map(tables));
        // Names from the program must not steer the terminal, nor start lines of their own.
        let is_unsafe = |c: char| {
            c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        };
        for line in lines {
            let shown = |c: char| match is_unsafe(c) {
                true => c.escape_default().to_string(),
                false => c.to_string(),
            };
            writeln!(to, "{}", String::from_iter(line.chars().map(shown)))?;
        }
        Ok(())
    }

    fn outcome_lines(&self) -> Vec<String> {
        let command = Vec::from_iter(self.programs.iter().map(|it| it.join(" "))).join(" : ");
        let command = String::from_iter(command.chars().take(LONGEST_COMMAND));
        let hosts = HashSet::<_>::from_iter(self.ranks.iter().map(|rank| &rank.host));
        let outcome = match &self.failure {
            None if self.status == 0 => "The job succeeded".to_owned(),
            _ => format!("The job failed with status {}", self.status),
        };
        let mut lines = vec![
            format!("Trunkline report: {command}"),
            format!(
                "{outcome} after {}, with {} on {}.",
                seconds(self.seconds),
                counted(self.ranks.len(), "rank"),
                counted(hosts.len(), "host")
            ),
        ];
        let cause = self.failure.iter().filter_map(|text| text.lines().next());
        lines.extend(cause.map(|cause| format!("Cause: {cause}")));
        lines
    }
}

fn all_calls(profile: &Profile) -> Totals {
    let mut all = Totals::default();
    profile.functions.iter().for_each(|it| all += it.totals);
    all
}

fn split_of_time(profile: &Profile) -> String {
    let mpi = all_calls(profile);
    let share = |part| percent(part, profile.seconds.max(mpi.seconds));
    format!(
        "Time: {:.1}% computing, {:.1}% waiting for late partners, {:.1}% moving data.",
        100.0 - share(mpi.seconds),
        share(mpi.late_seconds),
        share(mpi.seconds - mpi.late_seconds),
    )
}

fn tables(profile: &Profile) -> Vec<String> {
    let ranks = f64::from(profile.rank_count.max(1));
    let mpi = all_calls(profile).seconds;
    let mut lines = Vec::new();
    let mut table = |title: &str, most, rows: &mut dyn Iterator<Item = (String, Totals)>| {
        let heading = " share  per rank      late    moving       calls       data";
        lines.extend([String::new(), format!("{heading}  {title}")]);
        let is_worth = |(_, it): &(String, Totals)| percent(it.seconds, mpi) >= LEAST_PERCENT;
        for (name, it) in rows.take(most).filter(is_worth) {
            lines.push(format!(
                "{:5.1}% {:>9} {:>9} {:>9} {:>11} {:>10}  {name}",
                percent(it.seconds, profile.seconds.max(mpi)),
                seconds(it.seconds / ranks),
                seconds(it.late_seconds / ranks),
                seconds((it.seconds - it.late_seconds) / ranks),
                it.calls,
                bytes(it.bytes),
            ));
        }
    };
    let mut functions = (profile.functions.iter()).map(|it| (it.name.clone(), it.totals));
    table("function", FUNCTIONS, &mut functions);
    let mut sites = profile.sites.iter().map(|it| (it.describe(), it.totals));
    table("call site", SITES, &mut sites);
    let mut communicators = profile.communicators.iter().map(|it| {
        let size = counted(it.size as usize, "rank");
        (format!("{}, {size}", it.describe()), it.totals)
    });
    table(
        "communicator, window or file",
        COMMUNICATORS,
        &mut communicators,
    );
    lines
}
