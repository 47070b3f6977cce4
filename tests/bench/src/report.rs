//! The results as Markdown.

use std::{fs, thread};

use crate::options::Options;
use crate::program::RATE;
use crate::results::{Measured, OURS, SMALLEST_RATIO, Samples, Setup, geometric_mean};

/// A ratio above this is more than the noise between runs.
const CLEAR_LOSS: f64 = 1.1;

pub fn markdown(results: &[Measured], versions: &[&str], options: &Options) -> String {
    let mut paragraphs = vec![conditions(versions, options)];
    let summaries: Vec<_> = results.iter().filter_map(summary).collect();
    if !summaries.is_empty() {
        let heading = ["Set", "Cases", "Geometric mean", "Above 1.1", "Worst case"];
        paragraphs.push(table(&heading, summaries));
        paragraphs.push(format!(
            "In a mean, a ratio below {SMALLEST_RATIO} counts as {SMALLEST_RATIO}."
        ));
    }
    paragraphs.extend(results.iter().flat_map(section));
    paragraphs.join("\n\n") + "\n"
}

fn section(measured: &Measured) -> Vec<String> {
    let mut paragraphs = vec![format!("### {}", measured.set.title), cases(measured)];
    paragraphs.extend(floor(measured));
    paragraphs.extend(cost(measured, Setup::OursWithTcp));
    paragraphs.extend(cost(measured, Setup::OursReported));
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
    let has_cores = measured.samples.iter().any(|it| !it.is_distant.is_empty());
    let heading: Vec<&str> = ["Case"]
        .into_iter()
        .chain(has_cores.then_some("Cores"))
        .chain(labels)
        .chain(["Ratio"])
        .collect();
    let rows = measured.rows().map(|(case, samples)| {
        let mut row = vec![case.label.clone()];
        let cores = match samples.is_distant.get(&case.id) {
            Some(true) => "distant",
            Some(false) => "near",
            None => "mixed",
        };
        row.extend(has_cores.then(|| cores.to_owned()));
        row.extend(setups.iter().map(|&setup| cell(samples, setup, &case.id)));
        row.push(match samples.ratio(&case.id) {
            Some(ratio) if ratio > CLEAR_LOSS => format!("**{ratio:.2}**"),
            Some(ratio) => format!("{ratio:.2}"),
            None => String::new(),
        });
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
    let (id, name) = match measured.set.name {
        "sm" => ("line", "passing one cache line"),
        "tcp" => ("socket", "a message over a polled socket"),
        _ => return None,
    };
    let floor = figure(measured.samples.first()?.median(Setup::Floor, id)?);
    Some(format!("Without MPI, {name} takes {floor} µs."))
}

/// How much slower a variant of ours is.
fn cost(measured: &Measured, variant: Setup) -> Option<String> {
    let ratios = measured.rows().filter_map(|(case, samples)| {
        Some(samples.median(variant, &case.id)? / samples.median(OURS, &case.id)?)
    });
    let ratios: Vec<f64> = ratios.collect();
    let (label, mean) = (variant.label(), geometric_mean(&ratios));
    (!ratios.is_empty())
        .then(|| format!("{label}, Trunkline takes {mean:.2} times as long in the geometric mean."))
}

/// The jobs of a `rails` set use one rail, the other, and both.
fn striping(measured: &Measured) -> Option<String> {
    let [first, second, both] = &measured.samples[..] else {
        return None;
    };
    let rate = |samples: &Samples| samples.median(OURS, RATE);
    let share = rate(both)? / (rate(first)? + rate(second)?);
    Some(format!(
        "Both rails together reach {share:.2} times the sum of their separate bandwidths."
    ))
}

/// A set with a case that lacks a ratio gets no figures: they would flatter.
fn summary(measured: &Measured) -> Option<Vec<String>> {
    let ratios = measured.rows().map(|(case, it)| it.ratio(&case.id));
    let ratios = ratios.collect::<Option<Vec<f64>>>()?;
    let losses = ratios.iter().filter(|&&ratio| ratio > CLEAR_LOSS);
    measured.set.is_summarised.then(|| {
        vec![
            measured.name().to_owned(),
            ratios.len().to_string(),
            format!("{:.2}", geometric_mean(&ratios)),
            losses.count().to_string(),
            format!("{:.2}", ratios.iter().copied().fold(0.0, f64::max)),
        ]
    })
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
