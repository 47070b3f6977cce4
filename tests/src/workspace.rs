//! Names the folders of the checkout, and lets the processes of several tests share what is built
//! there.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::TempDir;

/// The checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("this crate is in the workspace")
}

/// Cargo's `target/`.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The number in `variable`, by which `cargo xtask` makes a test longer, or else `default`.
pub fn setting(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |value| match value.parse() {
        Ok(number) => number,
        Err(cause) => panic!("{variable} is {value:?}: {cause}"),
    })
}

/// A folder outside the checkout that is removed when it is dropped.
pub fn scratch() -> TempDir {
    tempfile::tempdir().expect("cannot make a temporary folder")
}

/// Waits until no other thread or process holds the lock called `name`, and holds it until dropped.
pub fn lock(name: &str) -> File {
    let folder = target().join("locks");
    fs::create_dir_all(&folder).expect("cannot make target/locks");
    let file = File::create(folder.join(name)).expect("cannot make a lock file");
    file.lock().expect("cannot lock");
    file
}

/// When anything at or under `path` last changed, leaving out hidden entries and `skipped` names.
pub(crate) fn last_change(path: &Path, skipped: &[&str]) -> Option<SystemTime> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let counts = |name: &str| !name.starts_with('.') && !skipped.contains(&name);
    entries
        .filter(|entry| counts(&entry.file_name().to_string_lossy()))
        .map(|entry| last_change(&entry.path(), skipped))
        .fold(
            fs::metadata(path).and_then(|own| own.modified()).ok(),
            Option::max,
        )
}

/// Runs `make` unless it last ran for the same `inputs`. The caller holds a lock.
pub(crate) fn unless_current(stamp: &Path, inputs: &str, make: impl FnOnce()) {
    if fs::read_to_string(stamp).is_ok_and(|recorded| recorded == inputs) {
        return;
    }
    make();
    fs::write(stamp, inputs).expect("cannot write a stamp file");
}
