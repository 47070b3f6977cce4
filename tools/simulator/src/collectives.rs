//! The table of the collectives' costs.

use trunkline_simulator::{Case, Cost, Form, Job, Kind, lower_bound, measure};

/// The large data of a rank, unless the job's would then exceed the second figure.
const LARGE: usize = 1 << 20;
const MOST_IN_JOB: usize = 1 << 31;
/// Where each pair of ranks takes tens of bytes, in lists of blocks or in copies on their way.
const MOST_RANKS_WITH_PAIRS: usize = 4096;
const MOST_RANKS_WITH_LARGE_PAIRS: usize = 1024;

/// The small case of `kind` and the large one, as far as memory allows.
fn cases(job: &Job, kind: Kind, form: Form) -> Vec<Case> {
    let len = LARGE.min(MOST_IN_JOB / job.ranks);
    let counts = match kind {
        Kind::Barrier => vec![0],
        Kind::Allgatherv | Kind::Alltoall | Kind::Alltoallv
            if job.ranks > MOST_RANKS_WITH_PAIRS =>
        {
            Vec::new()
        }
        Kind::Alltoall | Kind::Alltoallv if job.ranks > MOST_RANKS_WITH_LARGE_PAIRS => vec![1],
        // Only the root has all blocks.
        Kind::Gather | Kind::Gatherv | Kind::Scatter | Kind::Scatterv => {
            vec![1, 4096.min((1 << 23) / job.ranks)]
        }
        _ if kind.has_blocks() => vec![1, len / 8 / job.ranks],
        _ => vec![1, len / 8],
    };
    let mut cases: Vec<_> = counts
        .into_iter()
        .map(|count| Case {
            form,
            ..Case::new(kind, count)
        })
        .collect();
    cases.dedup_by_key(|case| case.count);
    cases
}

pub fn size(bytes: usize) -> String {
    match bytes {
        0..10_000 => format!("{bytes} B"),
        10_000..10_000_000 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", bytes >> 20),
    }
}

/// The columns that [`columns`] fills.
pub const HEADINGS: &str = "Rounds | Messages | Their bytes |     Lines |  Time (µs)";

pub fn columns(cost: &Cost) -> String {
    let (rounds, bytes) = (
        format!("{}+{}", cost.rounds, cost.local_rounds),
        size(cost.bytes as usize),
    );
    format!(
        "{rounds:>6} | {:>8} | {bytes:>11} | {:>9} | {:>10.2}",
        cost.messages,
        cost.lines,
        cost.time / 1e3
    )
}

pub fn print(job: &Job, kinds: &[Kind], form: Form) {
    println!("\n| Collective    |     Each | {HEADINGS} | Bound (µs) | Ratio |");
    println!("|---{}|", "|--:".repeat(8));
    for &kind in kinds {
        // A job of its own gives the memory of each collective back. The first call sets it up.
        let (job, cases) = (
            job.clone().with("coll_sm_setup_after", 0),
            cases(job, kind, form),
        );
        if cases.is_empty() {
            eprintln!("{kind:?} is left out, since its blocks would not fit in memory.");
            continue;
        }
        let measured = cases.clone();
        let costs = job.run(move |world| {
            Case {
                form,
                ..Case::new(Kind::Barrier, 0)
            }
            .drive(world, |call| call());
            let cost = |case: &Case| {
                case.drive(world, |call| {
                    if form == Form::Persistent {
                        call();
                    }
                    measure(call)
                })
            };
            Vec::from_iter(measured.iter().map(cost))
        });
        for (case, cost) in cases.iter().zip(&costs[0]) {
            let (name, each, bound) = (
                format!("{kind:?}"),
                size(8 * case.count),
                lower_bound(&job, case),
            );
            if cost.standstills > 0 {
                eprintln!(
                    "The next time includes {} ms in which only a timer let the ranks go on.",
                    cost.standstills
                );
            }
            let (columns, ratio) = (columns(cost), cost.time / bound);
            println!(
                "| {name:13} | {each:>8} | {columns} | {:>10.2} | {ratio:>5.2} |",
                bound / 1e3
            );
        }
    }
}
