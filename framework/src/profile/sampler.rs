//! A thread that looks now and then at how the kernel schedules the program's threads.

use crate::lock::lock;
use crate::watchdog::is_own_thread;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::time::ClockId;
use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};
use trunkline_bootstrap::profile::{Note, ProfileCounters};
use trunkline_bootstrap::traffic::{TrafficCounters, clock};
use trunkline_bootstrap::{CpuMask, ranges};

/// The pause between two looks is this part of the time so far, within the bounds below.
const LOOKS_PER_DOUBLING: u32 = 8;
const SHORTEST_PAUSE: Duration = Duration::from_millis(8);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// But it is at least so many times as long as a look takes, which depends on the number of threads.
const PAUSE_PER_LOOK: u32 = 100;

/// Dropping the sender ends the thread.
static RUNNING: Mutex<Option<(Sender<()>, JoinHandle<()>)>> = Mutex::new(None);

/// Without the thread, the report only lacks some figures.
pub(super) fn start(file: &'static TrafficCounters, counters: &'static ProfileCounters) {
    let mut sampler = Sampler {
        file,
        counters,
        looked_at: clock(),
        processor_time: time_of(ClockId::CLOCK_PROCESS_CPUTIME_ID),
        delays: HashMap::new(),
        processors: BTreeSet::new(),
    };
    sampler.delays = (threads().map(|thread| (thread.id, thread.delay))).collect();
    let (sender, receiver) = channel();
    let run = move || {
        let mut pause = SHORTEST_PAUSE;
        while receiver.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let before = time_of(ClockId::CLOCK_THREAD_CPUTIME_ID);
            sampler.look();
            let cost = time_of(ClockId::CLOCK_THREAD_CPUTIME_ID) - before;
            let age = Duration::from_nanos(clock() - counters.started.get());
            pause = (age / LOOKS_PER_DOUBLING).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            pause = pause.max(cost * PAUSE_PER_LOOK);
        }
        sampler.look();
    };
    *lock(&RUNNING) = spawn(run).ok().map(|thread| (sender, thread));
}

fn spawn(run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // The thread inherits this mask, so the program's signals never land on it.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = (thread::Builder::new().name("trunkline-stats".into())).spawn(run);
    mask.thread_set_mask()?;
    thread
}

pub(super) fn stop() {
    if let Some((sender, thread)) = lock(&RUNNING).take() {
        drop(sender);
        let _ = thread.join();
    }
}

fn time_of(clock: ClockId) -> Duration {
    clock.now().map(Duration::from).unwrap_or_default()
}

struct Sampler {
    file: &'static TrafficCounters,
    counters: &'static ProfileCounters,
    looked_at: u64,
    processor_time: Duration,
    /// By the ids of the threads that lived at the last look.
    delays: HashMap<i32, u64>,
    processors: BTreeSet<usize>,
}

impl Sampler {
    fn look(&mut self) {
        let (counters, now) = (self.counters, clock());
        let elapsed = now - std::mem::replace(&mut self.looked_at, now);
        let threads = Vec::from_iter(threads());
        let delay = |thread: &ThreadState| {
            (thread.delay).saturating_sub(self.delays.get(&thread.id).map_or(0, |&it| it))
        };
        (counters.delay).add(threads.iter().map(delay).max().unwrap_or(0));
        self.delays = threads.iter().map(|it| (it.id, it.delay)).collect();

        let ready = threads.iter().filter(|thread| thread.is_ready).count() as u64;
        if ready > 1 {
            counters.parallel_time.add(elapsed);
            counters.parallel_demand.add(elapsed * ready);
        }
        let known = self.processors.len();
        for mask in threads.iter().flat_map(|it| CpuMask::of_thread(it.id)) {
            self.processors.extend(mask.cpus());
        }
        if self.processors.len() > known {
            let each = self
                .processors
                .iter()
                .map(|&cpu| cpu as u32..cpu as u32 + 1);
            (self.file).write_note(&Note::Processors(ranges::format(each)));
        }
        let used = time_of(ClockId::CLOCK_PROCESS_CPUTIME_ID);
        let before = std::mem::replace(&mut self.processor_time, used);
        (counters.processor_time).add(used.saturating_sub(before).as_nanos() as u64);
        counters.seen.set(now);
    }
}

struct ThreadState {
    id: i32,
    /// It runs, or waits for a processor.
    is_ready: bool,
    /// How many nanoseconds it has waited for one; 0 if the kernel keeps no such figure.
    delay: u64,
}

/// The program's threads.
fn threads() -> impl Iterator<Item = ThreadState> {
    let tasks = fs::read_dir("/proc/self/task").into_iter().flatten();
    tasks.flatten().filter_map(|task| {
        let read = |name| fs::read(task.path().join(name)).unwrap_or_default();
        let (stat, schedstat) = (read("stat"), read("schedstat"));
        let [stat, schedstat] = [&stat, &schedstat].map(|bytes| String::from_utf8_lossy(bytes));
        let (id, rest) = stat.split_once(" (")?;
        let (name, state) = rest.rsplit_once(") ")?;
        let delay = schedstat.split(' ').nth(1).and_then(|it| it.parse().ok());
        (!is_own_thread(name)).then_some(ThreadState {
            id: id.parse().ok()?,
            is_ready: state.starts_with('R'),
            delay: delay.unwrap_or(0),
        })
    })
}
