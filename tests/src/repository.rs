//! Makes a git repository of the working tree, for tests that fetch Trunkline by URL as users do.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{have, root, run};

/// A git repository with the working tree's files, committed or not. Dropping it removes it.
pub struct Repository(PathBuf);

impl Repository {
    /// Makes it in `folder`, which is emptied first. `None` without git.
    pub fn at(folder: PathBuf) -> Option<Self> {
        if !have("git") {
            return None;
        }
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).expect("cannot make the repository's folder");
        let steps: [&[&str]; 3] = [
            &["init"],
            &["add", "--all"],
            &["commit", "--message", "Snapshot"],
        ];
        for step in steps {
            let mut git = Command::new("git");
            git.current_dir(root())
                .env("GIT_CONFIG_GLOBAL", "/dev/null")
                .env("GIT_DIR", folder.join(".git"))
                .env_remove("GIT_INDEX_FILE");
            if step != ["init"] {
                git.env("GIT_WORK_TREE", root());
            }
            // The same files give the same commit, so cargo need not build them again.
            for role in ["AUTHOR", "COMMITTER"] {
                git.env(format!("GIT_{role}_NAME"), "tests")
                    .env(format!("GIT_{role}_EMAIL"), "tests@localhost")
                    .env(format!("GIT_{role}_DATE"), "2000-01-01T00:00:00Z");
            }
            run(git.args(step)).success();
        }
        Some(Self(folder))
    }

    /// The name of its one commit.
    pub fn commit(&self) -> String {
        let mut git = Command::new("git");
        git.current_dir(&self.0).args(["rev-parse", "HEAD"]);
        run(&mut git).success().stdout.trim().to_owned()
    }

    /// Its `file://` URL.
    pub fn url(&self) -> String {
        format!("file://{}", self.0.display())
    }
}

impl Drop for Repository {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
