//! Facts about the library and the machine, available at any time.

use std::env;
use std::sync::LazyLock;

use super::{Info, job, thread_level};

/// The version of the standard that is implemented.
pub const VERSION: (i32, i32) = (4, 1);

/// The library's name and version.
pub fn library_version() -> &'static str {
    concat!("Trunkline ", env!("CARGO_PKG_VERSION"))
}

/// The host's name.
pub fn processor_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_else(|_| "localhost".into());
    name.to_string_lossy().into_owned()
}

impl Info {
    /// How this process was started, as in `MPI_INFO_ENV`.
    pub fn environment() -> Self {
        let level = thread_level().map(|level| ("thread_level", level.name()));
        Self::for_command(Vec::new()).iter().chain(level).collect()
    }

    /// As [`environment`](Self::environment), for the command line `words` or, if that is empty,
    /// the process's own. The answer is the same before, during and after MPI.
    pub fn for_command(mut words: Vec<String>) -> Self {
        static DIRECTORY: LazyLock<Option<String>> =
            LazyLock::new(|| Some(env::current_dir().ok()?.display().to_string()));
        if words.is_empty() {
            words.extend(env::args_os().map(|word| word.to_string_lossy().into_owned()));
        }
        let mut words = words.into_iter();
        let facts = [
            ("command", words.next()),
            ("argv", words.reduce(|line, word| line + " " + &word)),
            ("maxprocs", world_size().map(|size| size.to_string())),
            ("host", Some(processor_name())),
            ("arch", Some(env::consts::ARCH.to_owned())),
            ("wdir", DIRECTORY.clone()),
        ];
        let fits = |value: &String| value.len() <= Self::MAX_VALUE;
        let known = |(key, value): (_, Option<_>)| Some((key, value.filter(fits)?));
        facts.into_iter().filter_map(known).collect()
    }
}

/// Connecting to the launcher commits a process to joining the job, so until then the launcher's
/// variables must tell.
fn world_size() -> Option<u32> {
    const VARIABLES: [&str; 3] = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
    if let Ok(job) = job() {
        return Some(job.size);
    }
    match VARIABLES.into_iter().find_map(|name| env::var(name).ok()) {
        Some(told) => told.parse().ok(),
        None => env::var_os("PMIX_NAMESPACE").is_none().then_some(1),
    }
}
