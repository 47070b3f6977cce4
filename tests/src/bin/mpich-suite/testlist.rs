//! Reading the suite's lists. A line of `testlist` names a subdirectory, or a program with its ranks
//! and settings. `testlist.dtp` has many lines for each program, with different datatypes.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use crate::run::Run;

/// How many of a program's lines in `testlist.dtp` are run.
const VARIANTS: usize = 2;

/// Settings for MPICH's own library, launcher and harness. Lines that differ only in these are one.
const IGNORED: [&str; 3] = ["env=MPIR_CVAR", "mpiexecarg", "timeLimit"];

type Line = Vec<String>;

/// The runs in `directory` and below it.
pub fn runs(root: &Path, directory: &str) -> Vec<Run> {
    let folder = root.join(directory);
    let mut lines = read(&folder.join("testlist"));
    lines.extend(sample(read(&folder.join("testlist.dtp"))));
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for mut line in lines {
        line.retain(|word| !IGNORED.iter().any(|start| word.starts_with(start)));
        if folder.join(&line[0]).is_dir() {
            found.extend(runs(root, &format!("{directory}/{}", line[0])));
        } else if seen.insert(line.clone()) {
            found.push(Run {
                folder: folder.clone(),
                directory: directory.to_owned(),
                program: line.remove(0),
                words: line,
            });
        }
    }
    found
}

fn read(list: &Path) -> Vec<Line> {
    let text = fs::read_to_string(list).unwrap_or_default();
    let uncommented = text.lines().filter_map(|line| line.split('#').next());
    uncommented
        .map(|line| line.split_whitespace().map(str::to_owned).collect())
        .filter(|line: &Line| !line.is_empty())
        .collect()
}

/// Evenly spaced variants of each program, among those with small counts, with few objects each.
fn sample(lines: Vec<Line>) -> Vec<Line> {
    let is_large = |word: &String| {
        word.rsplit_once('=').is_some_and(|(key, count)| {
            (key.ends_with("count") || key.ends_with("cnt")) && count.len() >= 5
        })
    };
    let mut by_program: BTreeMap<String, Vec<Line>> = BTreeMap::new();
    for line in lines.into_iter().filter(|line| !line.iter().any(is_large)) {
        by_program.entry(line[0].clone()).or_default().push(line);
    }
    let shorten = |word: &String| match word.split_once("testsize=") {
        Some((start, _)) => format!("{start}testsize=8"),
        None => word.clone(),
    };
    let middles = by_program.values().flat_map(|variants| {
        (0..VARIANTS).map(|part| &variants[(2 * part + 1) * variants.len() / (2 * VARIANTS)])
    });
    middles
        .map(|line| line.iter().map(shorten).collect())
        .collect()
}
