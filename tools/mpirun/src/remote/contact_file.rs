//! Passes a daemon's output through a file in a shared folder, for agents that do not pass it on.
//!
//! Only the user can write to the file, so its contact line is as trustworthy as one through ssh.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};

const PAUSE: Duration = Duration::from_millis(20);
const REMEDY: &str = "set plm_tm_shared_dir to a folder that all hosts share";

/// Makes an empty file, which is removed when the result is dropped.
pub fn create(folder: &Path) -> Result<TempPath> {
    let file = NamedTempFile::with_prefix_in(".trunkline-", folder)
        .with_context(|| format!("cannot write in {folder:?}; {REMEDY}"))?;
    Ok(file.into_temp_path())
}

/// Sends the daemon's output to the file. A host that does not share the folder must not make one.
pub fn redirect_output(path: &Path) -> Result<()> {
    let file = File::options().append(true).open(path);
    let file = file.with_context(|| format!("cannot open {path:?}; {REMEDY}"))?;
    nix::unistd::dup2_stdout(&file)?;
    Ok(nix::unistd::dup2_stderr(&file)?)
}

/// Reads the file as it grows, until it is removed or the agent has ended.
pub struct Follower {
    path: std::path::PathBuf,
    offset: u64,
    agent: Weak<()>,
}

impl Follower {
    /// The agent counts as running while `agent` has a clone.
    pub fn new(path: &Path, agent: &Arc<()>) -> Self {
        Self {
            path: path.to_owned(),
            offset: 0,
            agent: Arc::downgrade(agent),
        }
    }
}

impl Read for Follower {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let has_ended = self.agent.strong_count() == 0;
            // NFS shows another host's writes only to those who open the file afterwards.
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(self.offset))?;
            let count = file.read(buffer)?;
            self.offset += count as u64;
            if count > 0 || has_ended {
                return Ok(count);
            }
            std::thread::sleep(PAUSE);
        }
    }
}
