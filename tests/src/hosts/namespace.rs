//! One host: a set of namespaces, and the processes in them.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, chdir};

use crate::prefix::isolated;
use crate::process::is_available;
use crate::{Outcome, Running, await_text, run, wait_until};

const UNSHARE: [&str; 3] = ["--net", "--uts", "--mount"];
const SERVICE_LIFE: Duration = Duration::from_secs(60);

/// Whether we may make namespaces. If not, this says so, or fails the test when `CI` is set.
pub(super) fn available() -> bool {
    let outcome = run(Command::new("unshare").args(UNSHARE).arg("true"));
    let lack = format!("making namespaces needs root\n{outcome}");
    is_available(outcome.status.success(), &lack)
}

/// One host. Every process on it is killed when this is dropped.
pub struct Host {
    name: String,
    /// Keeps the namespaces alive until its input closes.
    holder: Child,
    services: Mutex<Vec<Running>>,
}

impl Host {
    pub(super) fn new(name: &str) -> Self {
        // Addresses are usable at once when nobody checks for duplicates.
        let setup = format!(
            "hostname {name}; mount -t sysfs none /sys; ip link set lo up
             echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad; echo; exec cat"
        );
        let mut holder = Command::new("unshare");
        holder.args(UNSHARE).args(["sh", "-ec", &setup]);
        let mut holder = holder
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let ready = holder.stdout.take().unwrap().read_exact(&mut [0]);
        let host = Self {
            name: name.to_owned(),
            holder,
            services: Mutex::default(),
        };
        ready.expect("cannot set up a namespace");
        host
    }

    /// Its host name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn pid(&self) -> u32 {
        self.holder.id()
    }

    /// Where others find what this host calls `absolute`.
    pub fn path(&self, absolute: &str) -> PathBuf {
        format!("/proc/{}/root{absolute}", self.pid()).into()
    }

    /// Makes `command` run on this host.
    pub fn enter(&self, command: &mut Command) {
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", self.pid())).unwrap();
        let namespaces = ["net", "uts", "mnt"].map(open);
        let enter = move || {
            // Entering a mount namespace forgets the working directory.
            let mut folder = [0u8; 4096];
            // SAFETY: the length is the buffer's. On failure the path stays empty and chdir fails.
            unsafe { nix::libc::getcwd(folder.as_mut_ptr().cast(), folder.len()) };
            namespaces
                .iter()
                .try_for_each(|namespace| setns(namespace, CloneFlags::empty()))?;
            Ok(chdir(
                CStr::from_bytes_until_nul(&folder).unwrap_or_default(),
            )?)
        };
        // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(enter) };
    }

    /// A command that runs on this host, free of the user's own parameters.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = isolated(program);
        self.enter(&mut command);
        command
    }

    /// Runs a shell script on this host. Each of its commands must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        run(self.command("sh").args(["-ec", script])).success()
    }

    /// Starts a server, and waits until it writes `ready` to its standard error.
    pub(super) fn serve(&self, script: &str, ready: &str) {
        let server = Running::start(self.command("sh").args(["-ec", script]), b"", SERVICE_LIFE);
        let is_ready = wait_until(SERVICE_LIFE, || server.stderr().contains(ready));
        assert!(is_ready, "`{script}` did not start:\n{}", server.stderr());
        self.services.lock().unwrap().push(server);
    }

    /// The kernel may take a second to notice a new cable.
    pub(super) fn wait_for_carrier(&self, interface: &str) {
        let link = || self.sh(&format!("ip link show {interface}")).stdout;
        await_text(SERVICE_LIFE, link, "state UP");
    }

    /// The live processes on this host whose command line holds `phrase`, with spaces between words.
    pub fn processes(&self, phrase: &str) -> Vec<i32> {
        let network = |pid: i32| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
        let Some(ours) = network(self.pid() as i32)
            .filter(|ours| network(Pid::this().as_raw()).as_ref() != Some(ours))
        else {
            return Vec::new();
        };
        let matches = |pid: &i32| {
            let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            String::from_utf8_lossy(&words)
                .replace('\0', " ")
                .contains(phrase)
        };
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|&pid| pid != self.pid() as i32 && network(pid).as_ref() == Some(&ours))
            .filter(matches)
            .collect()
    }

    /// Sends `signal` to those [`processes`](Self::processes), and returns how many there were.
    pub fn signal(&self, phrase: &str, signal: Signal) -> usize {
        let pids = self.processes(phrase).into_iter();
        pids.filter(|&pid| kill(Pid::from_raw(pid), signal).is_ok())
            .count()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        wait_until(Duration::from_secs(5), || {
            self.signal("", Signal::SIGKILL) == 0
        });
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}
