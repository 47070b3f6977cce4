//! What the threads of this process that are not waiting in MPI could still do.

use std::fs;
use std::path::Path;
use trunkline_bootstrap::snapshot::Threads;

/// Our own threads, which never end a wait by themselves.
pub(crate) fn is_own_thread(name: &str) -> bool {
    let job = name.strip_prefix("trunkline-");
    matches!(job, Some("async" | "flush" | "names" | "stats"))
}

/// Looks at every thread but the `waiting` ones. The number changes whenever one of them has run.
pub(crate) fn census(waiting: &[i32]) -> (Threads, u64) {
    let Ok(tasks) = fs::read_dir("/proc/self/task") else {
        return (Threads::Active, 0);
    };
    let (mut most, mut switches) = (Threads::Powerless, 0);
    for task in tasks.flatten() {
        let id = task.file_name().to_str().and_then(|id| id.parse().ok());
        let task = task.path();
        if id.is_some_and(|id| waiting.contains(&id))
            || is_own_thread(read(&task, "comm").trim_end())
        {
            continue;
        }
        let parked = is_parked(&read(&task, "syscall"));
        most = most.max(if parked {
            Threads::Parked
        } else {
            Threads::Active
        });
        switches += context_switches(&read(&task, "status"));
    }
    (most, switches)
}

fn read(task: &Path, file: &str) -> String {
    fs::read_to_string(task.join(file)).unwrap_or_default()
}

/// Whether a system call and its arguments are a wait on a futex, with no timeout.
fn is_parked(system_call: &str) -> bool {
    let words: Vec<_> = system_call.split_whitespace().collect();
    matches!(words[..], [number, _, _, _, "0x0", ..] if number.parse() == Ok(libc::SYS_futex))
}

fn context_switches(status: &str) -> u64 {
    let counts = status.lines().filter_map(|line| {
        let (_, count) = line.split_once("_ctxt_switches:")?;
        count.trim().parse::<u64>().ok()
    });
    counts.sum()
}

#[cfg(fuzzing)]
/// Takes `text` as what the kernel says about a thread.
pub fn fuzz_task_files(text: &str) {
    is_parked(text);
    context_switches(text);
}
