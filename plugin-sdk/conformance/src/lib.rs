//! Checks a transport plugin against the rules of the plugin ABI.
//!
//! [`check_plugin`] loads the file as the runtime does, through `trunkline-plugin-host`. Each rule
//! is checked in a fresh pair of processes, so a crash or a hang is one more broken rule. A
//! transport that only reaches its own process is checked against itself.

mod checks;
mod frames;
mod messages;
mod rank;
mod runner;

use checks::{CHECKS, Check, TAGGED_CHECKS};
use mca_params::Registry;
use runner::Runner;
use std::fmt;
use std::path::Path;

/// What a check found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The plugin keeps the rule.
    Passed,
    /// The rule does not apply, for this reason.
    Skipped(String),
    /// The plugin breaks the rule in this way.
    Failed(String),
}

/// The result of one check on one module. It displays as a line of a report.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The module's name; empty for an only module and for the plugin as a whole.
    pub module: String,
    /// The check's short name.
    pub check: &'static str,
    /// The rule that it checks.
    pub rule: &'static str,
    /// What it found.
    pub verdict: Verdict,
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { check, rule, .. } = self;
        let name = match self.module.as_str() {
            "" => check.to_string(),
            module => format!("{check} ({module})"),
        };
        match &self.verdict {
            Verdict::Passed => write!(formatter, "ok       {name}"),
            Verdict::Skipped(reason) => write!(formatter, "skipped  {name}: {reason}"),
            Verdict::Failed(cause) => write!(formatter, "FAILED   {name}: {cause}. Rule: {rule}"),
        }
    }
}

/// Checks every module of the plugin `file` that reaches a process on this host, and passes each
/// finding to `report`. Stops at the first broken rule and returns it.
///
/// A file named `mca_mtl_NAME.so` is checked against the rules of the tagged extension.
///
/// The plugin is only ever loaded in forked children, so call this before starting any thread.
pub fn check_plugin(
    file: &Path,
    parameters: &Registry,
    mut report: impl FnMut(&Finding),
) -> Result<(), Finding> {
    let mut record = |module: &str, check: &Check, verdict| {
        let finding = Finding {
            module: module.to_owned(),
            check: check.name,
            rule: check.rule,
            verdict,
        };
        if matches!(finding.verdict, Verdict::Failed(_)) {
            return Err(finding);
        }
        report(&finding);
        Ok(())
    };
    let runner = Runner { file, parameters };
    let (ranks, modules) = match survey(&runner) {
        Ok(found) => found,
        Err(cause) => return record("", &checks::TABLES, Verdict::Failed(cause)),
    };
    record("", &checks::TABLES, Verdict::Passed)?;
    for (index, module) in modules {
        for check in if rank::is_mtl(file) {
            TAGGED_CHECKS
        } else {
            CHECKS
        } {
            let verdict = match runner.run(ranks, index, check) {
                Ok(reason) if reason.is_empty() => Verdict::Passed,
                Ok(reason) => Verdict::Skipped(reason),
                Err(cause) => Verdict::Failed(cause),
            };
            record(&module, check, verdict)?;
        }
    }
    Ok(())
}

/// Finds whether the plugin joins two ranks or reaches only one, and the indexes and names of the
/// modules that do.
fn survey(runner: &Runner<'_>) -> Result<(usize, Vec<(usize, String)>), String> {
    let mut refusals = Vec::new();
    for ranks in [2, 1] {
        let mut modules = Vec::new();
        for (index, line) in runner.run(ranks, 0, &checks::TABLES)?.lines().enumerate() {
            match line.strip_prefix(checks::REACHES) {
                Some(name) => modules.push((index, name.to_owned())),
                None => refusals.push(line.to_owned()),
            }
        }
        if !modules.is_empty() {
            return Ok((ranks, modules));
        }
    }
    refusals.dedup();
    Err(format!(
        "no module reaches this host: {}",
        refusals.join("; ")
    ))
}
