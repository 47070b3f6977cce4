//! The results as Markdown.

use std::{fs, thread};

use crate::options::Options;
use crate::placement;
use crate::program::RATE;
use crate::results::{Measured, OURS, SMALLEST_RATIO, Samples, Setup, geometric_mean};
use crate::sets::SMALLEST_MESSAGE;

/// The most that loading tcp may slow shared memory.
const WITH_TCP_TARGET: f64 = 1.05;
/// The most that `--report` may slow it.
const REPORT_TARGET: f64 = 1.03;
/// The least share of their sum that two rails must carry together.
const STRIPING_TARGET: f64 = 0.9;

pub fn markdown(results: &[Measured], versions: &[&str], options: &Options) -> String {
    let mut paragraphs = vec![conditions(versions, options)];
    let threshold = placement::threshold(results);
    let mut summaries = Vec::new();
    for whole in results {
        let parts = threshold.map_or_else(Vec::new, |threshold| placement::split(whole, threshold));
        let shown = if parts.is_empty() {
            std::slice::from_ref(whole)
        } else {
            &parts
        };
        paragraphs.extend(shown.iter().flat_map(section));
        summaries.extend([whole].into_iter().chain(&parts).filter_map(summary));
    }
    if !summaries.is_empty() {
        paragraphs.push("### Summary".to_owned());
        paragraphs.push(table(&["Set", "Geometric mean", "Worst case"], summaries));
        paragraphs.push(format!(
            "In a mean, a ratio below {SMALLEST_RATIO} counts as {SMALLEST_RATIO}."
        ));
    }
    paragraphs.join("\n\n") + "\n"
}

fn section(measured: &Measured) -> Vec<String> {
    let (name, unit) = measured.title();
    let mut paragraphs = vec![format!("### {name}{unit}"), cases(measured)];
    paragraphs.extend(floor(measured));
    paragraphs.extend(cost(measured, Setup::OursWithTcp, WITH_TCP_TARGET));
    paragraphs.extend(cost(measured, Setup::OursReported, REPORT_TARGET));
    paragraphs.extend(striping(measured));
    paragraphs.extend(measured.set.note.map(str::to_owned));
    paragraphs
}

fn conditions(versions: &[&str], options: &Options) -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let model = model.map_or(std::env::consts::ARCH, |(_, name)| name.trim());
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut text = format!(
        "{model}, {cores} cores, Linux {}. Medians of up to {} alternating rounds. \
         A ratio is Trunkline's figure over the best peer's; lower is better.",
        kernel.trim(),
        options.rounds
    );
    if !versions.is_empty() {
        text += &format!("\nLibraries: {}.", versions.join("; "));
    }
    if !options.mca.is_empty() {
        text += &format!("\nTrunkline's parameters: `{}`.", options.mca.join(" "));
    }
    text
}

fn cases(measured: &Measured) -> String {
    let setups = measured.setups();
    let labels = setups.iter().map(|setup| setup.label());
    let heading: Vec<&str> = ["Case"]
        .into_iter()
        .chain(labels)
        .chain(["Ratio"])
        .collect();
    let rows = measured.rows().map(|(case, samples)| {
        let mut row = vec![case.label.clone()];
        row.extend(setups.iter().map(|&setup| cell(samples, setup, &case.id)));
        row.push(samples.ratio(&case.id).map_or_else(String::new, |ratio| {
            let missed = measured
                .set
                .worst_target
                .is_some_and(|target| ratio > target);
            if missed {
                format!("**{ratio:.2}**")
            } else {
                format!("{ratio:.2}")
            }
        }));
        row
    });
    table(&heading, rows.collect())
}

fn cell(samples: &Samples, setup: Setup, id: &str) -> String {
    let problem = || {
        samples
            .dropped
            .get(&setup)
            .copied()
            .unwrap_or_default()
            .to_owned()
    };
    samples.median(setup, id).map_or_else(problem, figure)
}

fn floor(measured: &Measured) -> Option<String> {
    let (id, name, factor, allowance) = match measured.set.name {
        "sm" => ("line", "A bare cache line", 1.25, 0.03),
        "tcp" => ("socket", "A bare polled socket", 1.1, 0.0),
        _ => return None,
    };
    let samples = measured.samples.first()?;
    let floor = samples.median(Setup::Floor, id)?;
    let ours = samples.median(OURS, SMALLEST_MESSAGE)?;
    let verdict = judged(ours, Some(floor * factor + allowance));
    Some(format!(
        "{name} takes {} µs one way; 8 B take {verdict}.",
        figure(floor)
    ))
}

/// How much slower a variant of ours is.
fn cost(measured: &Measured, variant: Setup, target: f64) -> Option<String> {
    let ratios = measured.rows().map(|(case, samples)| {
        Some(samples.median(variant, &case.id)? / samples.median(OURS, &case.id)?)
    });
    let mean = geometric_mean(&ratios.collect::<Option<Vec<f64>>>()?);
    Some(format!(
        "{}, over the first column, geometric mean: {}.",
        variant.label(),
        judged(mean, Some(target))
    ))
}

/// The jobs of a `rails` set use one rail, the other, and both.
fn striping(measured: &Measured) -> Option<String> {
    let [first, second, both] = &measured.samples[..] else {
        return None;
    };
    let rate = |samples: &Samples| samples.median(OURS, RATE);
    let share = rate(both)? / (rate(first)? + rate(second)?);
    let verdict = if share < STRIPING_TARGET {
        ", **missed**"
    } else {
        ""
    };
    Some(format!(
        "Together they reach {share:.2} of their sum (target {STRIPING_TARGET:.2}{verdict})."
    ))
}

/// A set with a case that lacks a ratio gets no figures: they would flatter.
fn summary(measured: &Measured) -> Option<Vec<String>> {
    let set = &measured.set;
    set.worst_target?;
    let (name, _unit) = measured.title();
    let ratios: Vec<Option<f64>> = measured
        .rows()
        .map(|(case, samples)| samples.ratio(&case.id))
        .collect();
    ratios.iter().flatten().next()?;
    let Some(ratios) = ratios.into_iter().collect::<Option<Vec<f64>>>() else {
        return Some(vec![name, "incomplete".to_owned(), "incomplete".to_owned()]);
    };
    let worst = ratios.iter().copied().fold(0.0, f64::max);
    Some(vec![
        name,
        judged(geometric_mean(&ratios), set.mean_target),
        judged(worst, set.worst_target),
    ])
}

fn judged(value: f64, target: Option<f64>) -> String {
    match target {
        None => figure(value),
        Some(target) if value <= target => format!("{} (target {})", figure(value), figure(target)),
        Some(target) => format!("{} (target {}, **missed**)", figure(value), figure(target)),
    }
}

/// Three significant digits.
fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

/// Padded, so that it also reads well in a terminal.
fn table(heading: &[&str], mut rows: Vec<Vec<String>>) -> String {
    rows.insert(0, heading.iter().map(|&text| text.to_owned()).collect());
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .fold(3, usize::max)
    };
    let widths: Vec<usize> = (0..heading.len()).map(width).collect();
    let mut rule: Vec<String> = widths
        .iter()
        .map(|width| "-".repeat(width - 1) + ":")
        .collect();
    rule[0] = "-".repeat(widths[0]);
    rows.insert(1, rule);
    let lines = rows.iter().map(|row| {
        let mut line = format!("| {:1$} |", row[0], widths[0]);
        line.extend(
            row.iter()
                .zip(&widths)
                .skip(1)
                .map(|(text, &width)| format!(" {text:>width$} |")),
        );
        line
    });
    lines.collect::<Vec<_>>().join("\n")
}
