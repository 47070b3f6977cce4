//! The table of what communicators, windows and neighbours cost, and a rank's memory with them.

use trunkline_simulator::{Job, halo_job};

use crate::collectives::{HEADINGS, columns, size};

pub fn print(job: &Job) {
    let outcome = halo_job(job);
    println!("\n| Call                     | {HEADINGS} |");
    println!("|---{}|", "|--:".repeat(5));
    for (name, cost) in &outcome.costs {
        println!("| {name:24} | {} |", columns(cost));
    }
    let memory = outcome.memory;
    println!(
        "\nWith 26 neighbours, 100 communicators and a window, a rank has at most {} of heap ({} at the peak) and {} of shared pages.",
        size(memory.heap),
        size(memory.peak),
        size(memory.shared)
    );
}
