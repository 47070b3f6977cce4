//! A report of a job that another launcher has started.
//!
//! Each rank keeps its [`TrafficCounters`] in a file of one folder, where they outlive any kind of
//! death. `mpirun --merge-report` makes the report from these. Rank 0 runs it when MPI ends, and so
//! does the first rank that aborts the job. After a crash, the user does.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use mca_params::{Declaration, Kind, Registry};

use crate::private_mpirun::find_mpirun;
use crate::profile::{Note, Process};
use crate::traffic::TrafficCounters;
use crate::{Bootstrap, abort_status, describe_abort, host_name};

/// The parameter that asks for reports.
pub const PARAMETER: Declaration = Declaration::new(
    "mpi_report",
    Kind::Text,
    "",
    "Reports to write as with mpirun --report, under any launcher, with commas between them",
);

/// The name that stands for standard output.
pub const STANDARD_OUTPUT: &str = "-";

const HOW_TO_MERGE: &str = "These are the counters of an MPI job that has not ended, or has been \
    killed.\nThis command makes the job's report from them:\n\n    mpirun --merge-report FOLDER\n";

/// Refuses a name whose ending gives no format.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let is_known = |ending| name.to_ascii_lowercase().ends_with(ending);
    match name == STANDARD_OUTPUT || [".html", ".htm", ".json", ".txt"].into_iter().any(is_known) {
        true => Ok(()),
        false => Err("the name must end in .html, .json or .txt, or be - for standard output"),
    }
}

/// The reports that [`PARAMETER`] asks for.
pub fn wanted(registry: &mut Registry) -> Result<Vec<String>, mca_params::Error> {
    let list = registry.register(PARAMETER)?.to_string();
    let checked = |name: &str| match check_name(name) {
        Ok(()) => Ok(name.to_owned()),
        Err(reason) => Err(registry.invalid(PARAMETER.name, reason)),
    };
    list.split_terminator(',').map(checked).collect()
}

/// The rank and the size of its world, if `name` is that of a rank's file.
pub fn parse_file_name(name: &str) -> Option<(u32, u32)> {
    let (rank, size) = name.strip_prefix("rank-")?.split_once("-of-")?;
    Some((rank.parse().ok()?, size.parse().ok()?))
}

/// The name of a rank's file.
pub fn file_name(rank: u32, size: u32) -> String {
    format!("rank-{rank}-of-{size}")
}

/// One rank's hold on the folder.
pub struct ReportFolder {
    path: PathBuf,
    rank: u32,
}

impl ReportFolder {
    /// Makes this rank's counters in a folder beside the first of `reports` that is a file.
    pub fn create(reports: &[String], job: &Bootstrap) -> io::Result<(Self, TrafficCounters)> {
        let text = |word: &std::ffi::OsStr| word.to_string_lossy().into_owned();
        let whole = |name: &String| match name.as_str() {
            STANDARD_OUTPUT => Ok(name.clone()),
            _ => path::absolute(name).map(|path| text(path.as_os_str())),
        };
        let reports: Vec<_> = reports.iter().map(whole).collect::<io::Result<_>>()?;
        let first = reports.iter().find(|name| *name != STANDARD_OUTPUT);
        let first = first.map_or("report", String::as_str);
        let path = path::absolute(format!("{first}.ranks-{:010x}", job.job_id()))?;
        match fs::create_dir(&path) {
            Ok(()) => fs::write(path.join("README"), HOW_TO_MERGE)?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        let (rank, size) = (job.rank(), job.size());
        let file = File::create_new(path.join(file_name(rank, size)))?;
        TrafficCounters::reserve(&file, size)?;
        let counters = TrafficCounters::with_profile(Some(file), size)?;
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        counters.write_note(&Note::Process(Process {
            host: host_name(),
            command: std::env::args_os().map(|word| text(&word)).collect(),
            started: since_1970.as_secs(),
            reports,
        }));
        Ok((Self { path, rank }, counters))
    }

    /// Call it when MPI has stopped. An error is a message for the user.
    pub fn finish(self, counters: &TrafficCounters) -> Result<(), String> {
        counters.flush();
        match self.rank {
            0 => merge(&self.path, &["--await-ranks"]),
            _ => Ok(()),
        }
    }

    /// Call it before this rank aborts the job.
    pub fn abort(self, counters: &TrafficCounters, code: i32, cause: &str) -> Result<(), String> {
        let text = describe_abort(self.rank, &host_name(), code, cause);
        counters.write_note(&Note::Aborted(abort_status(code), text));
        counters.flush();
        // An abort ends the rank that is merging, so the others wait for it, as far as locks work.
        let turn = File::options().append(true).open(self.path.join("README"));
        let _unless_unsupported = turn.as_ref().map(File::lock);
        match File::create_new(self.path.join("aborted")) {
            Ok(_) => merge(&self.path, &[]),
            Err(_) => Ok(()),
        }
    }
}

fn merge(folder: &Path, options: &[&str]) -> Result<(), String> {
    // SAFETY: a null stream asks for all of C's streams, whose text belongs before the report's.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let mut mpirun = Command::new(find_mpirun());
    mpirun.arg("--merge-report").arg(folder).args(options);
    let cause = match mpirun.stdin(Stdio::null()).status() {
        Ok(status) if status.success() => return Ok(()),
        // A program that ignores SIGCHLD cannot learn the status.
        Err(error) if error.raw_os_error() == Some(libc::ECHILD) => return Ok(()),
        Ok(status) => status.to_string(),
        Err(error) => error.to_string(),
    };
    Err(format!(
        "the report has not been written, since {:?} failed ({cause}); run Trunkline's mpirun \
         with --merge-report {folder:?}",
        mpirun.get_program()
    ))
}
