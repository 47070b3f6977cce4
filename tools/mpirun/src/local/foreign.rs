//! Tells the user when ranks do not run on Trunkline.
//!
//! MPICH's library gives itself away by speaking plain PMI. Open MPI's says nothing and runs each
//! rank as a job of one, so it is looked for in the memory of a rank that has not joined yet, and
//! in the file of one that never did.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use memchr::memmem;
use trunkline_bootstrap::wire::Message;

use super::prefix;
use crate::protocol::{RankId, Report};
use crate::redirect::Redirect;

/// Open MPI takes longer than this to start and end.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(40);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
const MOST_PROCESSES: usize = 16;
const MOST_BYTES: u64 = 64 << 20;

const LIBRARIES: [&str; 3] = ["libmpi.so", "libmpich.so", "libmpi_abi.so"];
/// The audit library leaves these their own library, which they describe.
const TOOLS: &str = include_str!("exempt_tools.txt");
/// As they stand in a table of symbols.
const INITIALISERS: [&str; 6] = [
    "MPI_Init\0",
    "MPI_Init_thread\0",
    "mpi_init_\0",
    "mpi_init_thread_\0",
    "mpi_init_f08_\0",
    "mpi_init_thread_f08_\0",
];

/// The first rank of one program on this host, for as long as it has not joined.
pub struct LibraryCheck {
    pub id: RankId,
    pid: i32,
    executable: PathBuf,
    redirect: Redirect,
    started: Instant,
    pub next_look: Instant,
}

impl LibraryCheck {
    pub fn new(id: RankId, pid: i32, executable: &Path, redirect: Redirect) -> Self {
        let started = Instant::now();
        Self {
            id,
            pid,
            executable: executable.to_owned(),
            redirect,
            started,
            next_look: started + SHORTEST_INTERVAL,
        }
    }

    /// Looks at the rank and its descendants, ever less often.
    pub fn look(&mut self, now: Instant) -> Option<Report> {
        if now < self.next_look {
            return None;
        }
        self.next_look =
            now + ((now - self.started) / 16).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        let library = family(self.pid).into_iter().find_map(|pid| {
            let library = mapped_libraries(pid).into_iter().find(|it| !is_ours(it));
            library.filter(|_| !is_tool(pid))
        })?;
        Some(other_library(self.id, Some(&library), self.redirect))
    }

    /// For a rank that has ended well without joining.
    pub fn on_exit(&self) -> Option<Report> {
        let mut bytes = Vec::new();
        let file = File::open(&self.executable).ok()?;
        file.take(MOST_BYTES).read_to_end(&mut bytes).ok()?;
        let names = |symbol: &&str| memmem::find(&bytes, symbol.as_bytes()).is_some();
        (bytes.starts_with(b"\x7fELF") && INITIALISERS.iter().any(names)).then(|| {
            let text = format!(
                "{:?} is an MPI program, but ended without joining the job. If it called \
                 MPI_Init, each rank ran alone on another MPI library: {}",
                self.executable.file_name().unwrap_or_default(),
                cause(self.redirect)
            );
            notice(self.id, &text)
        })
    }
}

/// For a process that greets the launcher as MPICH does. So does Trunkline's library, if a wrapper
/// has cleared the variable by which it knows `mpirun`.
pub fn on_plain_pmi(id: RankId, pid: i32, redirect: Redirect) -> Option<Report> {
    let library = mapped_libraries(pid).into_iter().next();
    (!library.as_deref().is_some_and(is_ours))
        .then(|| other_library(id, library.as_deref(), redirect))
}

fn other_library(id: RankId, library: Option<&Path>, redirect: Redirect) -> Report {
    let text = match library {
        Some(file) => format!(
            "rank {id} runs on {} and not on Trunkline: {}",
            file.display(),
            cause(redirect)
        ),
        None => format!(
            "rank {id} runs on another MPI library, which is part of its program; \
             link it dynamically to use Trunkline"
        ),
    };
    notice(id, &text)
}

fn cause(redirect: Redirect) -> &'static str {
    redirect.auditor(prefix().as_deref()).err().unwrap_or(
        "the program is linked statically or to a version that Trunkline lacks, \
         or it runs without LD_AUDIT; see docs/programs.md",
    )
}

/// The root prints one notice for each key.
fn notice(from: RankId, text: &str) -> Report {
    let message = Message::new("notice").with_text("key", "another MPI library");
    let line = message.with_text("text", text).to_string();
    Report::Request(from, line)
}

/// A process that has gone counts as one.
fn is_tool(pid: i32) -> bool {
    let name = fs::read(format!("/proc/{pid}/comm"));
    (name.ok()).is_none_or(|name| TOOLS.lines().any(|it| name.starts_with(it.as_bytes())))
}

/// Any installation of Trunkline counts.
fn is_ours(library: &Path) -> bool {
    library.with_file_name("trunkline").is_dir()
}

fn mapped_libraries(pid: i32) -> Vec<PathBuf> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let is_mpi = |path: &&str| {
        let name = path.rsplit('/').next().unwrap_or_default();
        LIBRARIES.iter().any(|start| name.starts_with(start))
    };
    (String::from_utf8_lossy(&maps).lines())
        .filter_map(|line| Some(&line[line.find('/')?..]).filter(is_mpi))
        .map(PathBuf::from)
        .collect()
}

/// The process and its nearest descendants.
fn family(pid: i32) -> Vec<i32> {
    let mut found = vec![pid];
    for index in 0..MOST_PROCESSES {
        let Some(pid) = found.get(index) else { break };
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        let children = children.unwrap_or_default();
        found.extend(children.split(' ').filter_map(|it| it.parse::<i32>().ok()));
    }
    found.truncate(MOST_PROCESSES);
    found
}
