//! Tests on several ranks under plain `cargo test`.
//!
//! ```
//! // Inside a #[test] function:
//! trunkline::testing::ranks(2, |world| {
//!     let (other, mut heard) = (1 - world.rank(), [0]);
//!     world.send_receive(&[world.rank()], other, &mut heard, other, 0)?;
//!     assert_eq!(heard, [other]);
//!     Ok(())
//! });
//! ```
//!
//! The test's executable is started again as the launcher, which starts it once for each rank.
//! All of them run the test function from its beginning, so it should do little else.

use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitCode};
use std::time::Duration;
use std::{env, thread};

use nix::sys::signal::SigSet;

use crate::{Builder, Communicator, Result};

/// Which of the test's jobs a child belongs to.
const JOB_VARIABLE: &str = "TRUNKLINE_TEST_JOB";
/// Set in the ranks, but not in the launcher.
const RANK_VARIABLE: &str = "TRUNKLINE_TEST_RANK";
/// Proves that a rank ran the body, and did not just find no test of that name.
const PASSED: &str = "trunkline: rank passed";

/// Runs `body` on `count` ranks, and panics with their output unless all succeed in a minute.
#[track_caller]
pub fn ranks(count: usize, body: impl FnOnce(&Communicator) -> Result<()>) {
    Job::new(count).run(body);
}

/// Settings for [`ranks`].
#[must_use]
pub struct Job {
    ranks: usize,
    builder: Builder,
    deadline: Duration,
    deaths: usize,
}

impl Job {
    /// A job of `ranks` ranks.
    pub fn new(ranks: usize) -> Self {
        Self {
            ranks,
            builder: Builder::new(),
            deadline: Duration::from_secs(60),
            deaths: 0,
        }
    }

    /// Sets how each rank starts MPI.
    pub fn builder(self, builder: Builder) -> Self {
        Self { builder, ..self }
    }

    /// Sets how long the job may take.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Lets the job [survive deaths](crate::survives_deaths), and expects so many ranks to die, for
    /// example by [`process::exit`].
    pub fn deaths(self, deaths: usize) -> Self {
        Self { deaths, ..self }
    }

    /// Like [`ranks`], with these settings.
    #[track_caller]
    pub fn run<F: FnOnce(&Communicator) -> Result<()>>(self, body: F) {
        thread_local!(static JOBS: Cell<usize> = const { Cell::new(0) });
        let number = JOBS.replace(JOBS.get() + 1).to_string();
        match env::var(JOB_VARIABLE) {
            Err(_) => self.supervise(&test_name::<F>(), &number),
            Ok(wanted) if wanted != number => {}
            Ok(_) if env::var_os(RANK_VARIABLE).is_none() => self.launch(),
            Ok(_) => {
                self.builder.run(body).expect("the rank failed");
                println!("{PASSED}");
                process::exit(0);
            }
        }
    }

    #[track_caller]
    fn supervise(&self, test: &str, number: &str) {
        let program = env::current_exe().expect("cannot find the test's executable");
        let mut launcher = Command::new(program);
        launcher.args([test, "--exact", "--include-ignored", "--nocapture"]);
        launcher.env(JOB_VARIABLE, number);
        // The launcher reads its signals from a descriptor, so no thread of the harness may take
        // them first.
        // SAFETY: setting the signal mask is allowed between fork and exec.
        unsafe { launcher.pre_exec(|| Ok(SigSet::all().thread_block()?)) };
        let output = launcher
            .output()
            .expect("cannot start the test's executable again");
        let text =
            String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        let passed = text.matches(PASSED).count();
        assert!(
            output.status.success() && passed + self.deaths == self.ranks,
            "{passed} of {} ranks passed ({}):\n{text}",
            self.ranks,
            output.status,
        );
    }

    fn launch(&self) -> ! {
        let (ranks, seconds) = (
            self.ranks.to_string(),
            self.deadline.as_secs().max(1).to_string(),
        );
        let marker = format!("{RANK_VARIABLE}=1");
        let options = ["mpirun", "-n", &ranks, "--timeout", &seconds, "-x", &marker];
        // Tests run side by side, so their ranks must not all be bound to the first cores.
        let options = options
            .into_iter()
            .chain(["--bind-to", "none"])
            .chain(
                ["--with-ft", "ulfm"]
                    .into_iter()
                    .filter(|_| self.deaths > 0),
            )
            .map(OsString::from);
        let status = trunkline_mpirun::main(options.chain(env::args_os()));
        process::exit((status != ExitCode::SUCCESS).into());
    }
}

/// The harness names a test's thread after it, unless it runs tests on the main thread. Then the
/// path of the closure `F` gives the function around it.
fn test_name<F>() -> String {
    if let Some(name) = thread::current().name().filter(|&name| name != "main") {
        return name.to_owned();
    }
    let path = std::any::type_name::<F>().split("::").skip(1);
    path.take_while(|part| !part.starts_with('{'))
        .collect::<Vec<_>>()
        .join("::")
}
