//! `--check-hosts`: shows the InfiniBand and RoCE ports of two hosts, tries each rail between them,
//! and names what is wrong.

mod problems;

use std::io::{self, Write};

use anyhow::{Result, bail};

use crate::measure::{Host, Jobs, Port, Speed, Task, View};
use problems::{PortAt, Problem};

/// A silent rail ends its job within seconds.
const IMPATIENT: [(&str, &str); 3] = [
    ("btl_openib_ib_timeout", "16"),
    ("btl_openib_dead_path_timeout", "3"),
    ("bml_base_reconnect_timeout", "1"),
];

/// Prints what it finds as it goes, and fails if there is a problem.
pub fn run(jobs: Jobs) -> Result<()> {
    // A rank that is bound would see the adapters as they are to one processor.
    let jobs = jobs.with_options(&["--bind-to", "none", "--map-by", "node", "--oversubscribe"]);
    let out = &mut io::stdout();
    let hosts = jobs.hosts()?;
    let is_one_host = hosts[0].name == hosts[1].name;
    let mut problems = Vec::new();
    for host in &hosts[..if is_one_host { 1 } else { 2 }] {
        show(host, out)?;
        problems.extend(problems::of_host(host));
    }
    if hosts.iter().all(|host| !host.ports.is_empty()) {
        let (views, _) = jobs.views()?;
        let rails = rails(&hosts, &views);
        problems.extend(problems::of_pairing(&hosts, &views, &rails));
        writeln!(out, "Rails{}", if rails.is_empty() { ": none" } else { "" })?;
        for ends in rails {
            write!(out, "  {} to {}: ", ends[0], ends[1])?;
            out.flush()?;
            let speed = try_rail(&jobs, ends);
            match (&speed, problems::rate_gbps(ends)) {
                (Ok(speed), rate) => writeln!(
                    out,
                    "the data arrives intact; {:.2} us, {:.1} of {rate} Gbit/s",
                    speed.latency_us,
                    speed.bandwidth_mbps / 1e3
                ),
                (Err(_), _) => writeln!(out, "it does not work"),
            }?;
            problems.extend(problems::of_rail(ends, &speed));
        }
        writeln!(out)?;
    }
    conclude(&problems, out)
}

fn show(host: &Host, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}, with {} processors", host.name, host.processors)?;
    for Port { name, lines, .. } in &host.ports {
        writeln!(out, "  {name}")?;
        (lines.iter()).try_for_each(|line| writeln!(out, "      {line}"))?;
    }
    (host.unusable.iter()).try_for_each(|reason| writeln!(out, "  unusable: {reason}"))?;
    writeln!(out)
}

/// The pairs of ports that either rank would use, or keep as standbys.
fn rails<'a>(hosts: &'a [Host; 2], views: &[View; 2]) -> Vec<[PortAt<'a>; 2]> {
    let mut rails = Vec::new();
    for side in [0, 1] {
        for end in &views[side].ends {
            let Some(partner) = views[1 - side].partner_of(end) else {
                continue;
            };
            let at = |side: usize, label| PortAt::find(&hosts[side], label);
            let mut ends = [at(side, &end.label), at(1 - side, &partner.label)];
            ends.rotate_left(side);
            if let [Some(near), Some(far)] = ends
                && !rails.contains(&[near, far])
            {
                rails.push([near, far]);
            }
        }
    }
    rails
}

fn try_rail(jobs: &Jobs, ends: [PortAt<'_>; 2]) -> Result<Speed, String> {
    let speed = jobs.measure_with(ends.map(|PortAt { port, .. }| {
        let alone = [
            ("btl", "self,openib"),
            ("btl_openib_if_include", &port.name),
            ("btl_openib_if_exclude", ""),
        ];
        let parameters = alone.iter().chain(&IMPATIENT);
        let parameters = parameters.map(|&(name, value)| (name.to_owned(), value.to_owned()));
        (Task::Capacity(port.label.clone()), parameters.collect())
    }));
    speed.map_err(|failure| cause_of(&format!("{failure:#}")).to_owned())
}

/// What openib said of the rail, if a failed job's output holds that, and else all of it.
fn cause_of(failure: &str) -> &str {
    let mut lines = failure.lines().map(str::trim_start);
    let line = lines.find(|line| line.starts_with("openib:"));
    // Its advice is to run this check.
    let cause = line.and_then(|line| line.split_once(": ")?.1.split(". Check").next());
    cause.unwrap_or(failure)
}

fn conclude(problems: &[Problem], out: &mut dyn Write) -> Result<()> {
    if problems.is_empty() {
        return Ok(writeln!(out, "No problem was found.")?);
    }
    for Problem { symptom, remedy } in problems {
        writeln!(out, "Problem: {symptom}\n  Remedy: {remedy}")?;
    }
    match problems.len() {
        1 => bail!("1 problem was found"),
        count => bail!("{count} problems were found"),
    }
}
