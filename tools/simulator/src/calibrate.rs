//! Compares the simulator with two real ranks, over shared memory and over TCP.
//!
//! The machine is fitted to point-to-point messages and to a plain copy alone. The same code then runs
//! each collective on real ranks and on simulated ones.

use std::env;
use std::ffi::OsString;
use std::hint::black_box;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use trunkline::Communicator;
use trunkline_simulator::{Case, Job, Kind, Machine, measure};

use crate::collectives::size;

/// Says that this process is the launcher of the real job, or one of its ranks.
const ROLE: &str = "TRUNKLINE_SCALE_ROLE";

const KINDS: [Kind; 3] = [Kind::Allreduce, Kind::Allgather, Kind::Alltoall];
const COUNTS: [usize; 3] = [1, 512, 32_768];
const LONG: usize = 1 << 18;

fn cases() -> impl Iterator<Item = Case> {
    let sized = KINDS
        .into_iter()
        .flat_map(|kind| COUNTS.map(|count| Case::new(kind, count)));
    [Case::new(Kind::Barrier, 0)].into_iter().chain(sized)
}

/// The nanoseconds of one call, in the median of some batches.
fn time(call: &mut dyn FnMut()) -> f64 {
    const CALLS: u32 = 200;
    let batch = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| call());
        start.elapsed().as_nanos() as f64 / f64::from(CALLS)
    };
    let mut times: [f64; 15] = std::array::from_fn(batch);
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

/// Prints the times of the probes to which a machine is fitted, and then those of the cases.
fn time_on_real_ranks(world: &Communicator) -> trunkline::Result<()> {
    let (other, mut data, mut copy) = (1 - world.rank(), vec![1u8; LONG], vec![2u8; LONG]);
    let mut one_way = |len: usize| {
        let mut step = |sends| match sends {
            true => world.send(&data[..len], other, 0).unwrap(),
            false => drop(world.receive(&mut data[..len], other, 0).unwrap()),
        };
        time(&mut || [other == 1, other == 0].into_iter().for_each(&mut step)) / 2.0
    };
    let mut times = vec![one_way(8), one_way(LONG)];
    times.push(time(&mut || black_box(&mut copy).copy_from_slice(&data)));
    let (own, mut room) = (world.rank(), [0u8; 8]);
    times.push(time(&mut || {
        _ = world
            .send_receive(&data[..8], own, &mut room, own, 0)
            .unwrap()
    }));
    times.extend(cases().map(|case| case.drive(world, |call| time(call))));
    times
        .iter()
        .filter(|_| other == 1)
        .for_each(|time| println!("{time}"));
    Ok(())
}

pub fn run_if_child() -> Option<Result<()>> {
    if env::var(ROLE).ok()? == "rank" {
        return Some(trunkline::run(time_on_real_ranks).map_err(Into::into));
    }
    let role = format!("{ROLE}=rank");
    let options = ["mpirun", "-n", "2", "--timeout", "120", "-x", &role].map(OsString::from);
    let status = trunkline_mpirun::main(options.into_iter().chain(env::args_os()));
    Some(
        (status == ExitCode::SUCCESS)
            .then_some(())
            .context("the real job has failed"),
    )
}

fn real_times(transport: &str) -> Result<Vec<f64>> {
    let mut job = Command::new(env::current_exe()?);
    job.env(ROLE, "launcher")
        .env("TRUNKLINE_MCA_btl", format!("self,{transport}"));
    let output = job.stderr(Stdio::inherit()).output()?;
    ensure!(
        output.status.success(),
        "cannot time two ranks over {transport}"
    );
    Ok(String::from_utf8(output.stdout)?
        .lines()
        .map(str::parse)
        .collect::<Result<_, _>>()?)
}

/// The job that stands for two ranks which have taken these times.
fn fit(transport: &str, [short, long, copy, to_itself]: [f64; 4]) -> Job {
    let machine = Machine {
        copy_per_byte: copy / LONG as f64,
        ..Machine::CLUSTER
    };
    if transport == "sm" {
        // A message to the rank itself takes the overheads alone.
        let machine = Machine {
            handoff: [(short - to_itself).max(0.0); 4],
            local_overhead: to_itself / 2.0,
            copy_per_byte: (long - short) / LONG as f64,
            ..machine
        };
        return Job::new(machine, 1, 2);
    }
    // Loopback has no wire. The sender's and the receiver's system calls take all the time.
    let machine = Machine {
        latency: 0.0,
        overhead: short / 2.0,
        per_byte: (long - short) / LONG as f64,
        eager_limit: LONG as u64,
        ..machine
    };
    Job::new(machine, 2, 1)
}

pub fn compare() -> Result<()> {
    const CALLS: u32 = 20;
    for transport in ["sm", "tcp"] {
        let real = real_times(transport)?;
        let (&probes, real) = real
            .split_first_chunk()
            .context("the real job has printed too little")?;
        let job = fit(transport, probes).with("coll_sm_setup_after", 0);
        let simulated = job.run(|world| {
            let time = |call: &mut dyn FnMut()| {
                call();
                measure(|| (0..CALLS).for_each(|_| call())).time / f64::from(CALLS)
            };
            Vec::from_iter(cases().map(|case| case.drive(world, time)))
        });
        let [short, long, ..] = probes.map(|time| time / 1e3);
        println!("\n## Two ranks over {transport}\n");
        println!(
            "8 B take {short:.2} µs one way, and {} take {long:.2} µs.\n",
            size(LONG)
        );
        println!(
            "| Collective |     Each | Measured (µs) | Simulated (µs) | Ratio |\n|---|--:|--:|--:|--:|"
        );
        for ((case, real), simulated) in cases().zip(real).zip(&simulated[0]) {
            let (name, each, ratio) = (
                format!("{:?}", case.kind),
                size(8 * case.count),
                simulated / real,
            );
            println!(
                "| {name:10} | {each:>8} | {:>13.2} | {:>14.2} | {ratio:>5.2} |",
                real / 1e3,
                simulated / 1e3
            );
        }
    }
    Ok(())
}
