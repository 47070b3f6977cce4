//! Fetching the suite from Debian's source package, and building its programs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use trunkline_tests::{prefix, run, run_within, scratch, suites};

const RELEASE: &str = "trixie";
const VERSION: &str = "4.3.0+really4.2.1";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const DEADLINE: Duration = Duration::from_secs(3600);

/// The first argument with which `make` calls this program in place of libtool.
pub const LINK_FLAG: &str = "--as-libtool";

/// A configured suite. It is kept for as long as the prefix's headers and modules stay the same.
pub struct Suite(PathBuf);

impl Suite {
    pub fn install() -> Self {
        let contents = ["mpich", VERSION, &headers_digest()];
        let folder = suites::install("mpich-suite", "apt-get", &contents, |folder| {
            unpack(folder);
            link_prefix(folder);
            configure(folder);
        });
        let folder = folder.expect("the suite comes from Debian, and so needs apt-get");
        link_prefix(&folder);
        Self(folder.join("test/mpi"))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// Builds what it can, unless `programs` exist. One that does not compile fails its runs later.
    pub fn make<'a>(&self, directory: &str, programs: impl Iterator<Item = &'a str>) {
        let folder = self.0.join(directory);
        let missing: Vec<&str> = programs.filter(|it| !folder.join(it).exists()).collect();
        if missing.is_empty() {
            return;
        }
        eprintln!("Building {directory}");
        let this = env::current_exe().expect("cannot find this program");
        let mut make = make(&folder);
        make.arg(format!("LIBTOOL='{}' {LINK_FLAG}", this.display()));
        // `all` has the programs that others spawn, but lacks a few that the lists name.
        let outcome = run_within(make.args(["--keep-going", "all"]).args(missing), DEADLINE);
        fs::write(folder.join("make.log"), outcome.to_string()).expect("cannot write make.log");
    }
}

/// Does what libtool does to link a program to static libraries, in a fraction of its time.
pub fn link(words: impl Iterator<Item = String>) -> ! {
    let mut words = words.skip_while(|word| word.starts_with("--"));
    let mut compiler = Command::new(words.next().expect("make names a compiler"));
    for word in words.map(PathBuf::from) {
        match word
            .file_name()
            .filter(|_| word.extension() == Some("la".as_ref()))
        {
            Some(name) => compiler.arg(word.with_file_name(".libs").join(name).with_extension("a")),
            None => compiler.arg(word),
        };
    }
    panic!("cannot link: {}", compiler.arg("-lm").exec())
}

fn headers_digest() -> String {
    let entries = fs::read_dir(prefix().join("include")).expect("the prefix has no headers");
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    files.sort();
    let mut hasher = DefaultHasher::new();
    (files.iter()).for_each(|file| fs::read(file).ok().hash(&mut hasher));
    format!("for the headers {:016x}", hasher.finish())
}

/// The makefiles know the prefix only by this link, so that they serve any.
fn link_prefix(folder: &Path) {
    let link = folder.join("prefix");
    let _absent = fs::remove_file(&link);
    symlink(prefix(), link).expect("cannot link to the prefix");
}

/// The Debian mirror that this machine uses.
fn mirror() -> String {
    let mut apt = Command::new("apt-get");
    apt.args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI)",
    ]);
    let sources = run(&mut apt).success();
    let found = sources.stdout.lines().find(|uri| uri.ends_with("/debian/"));
    found
        .expect("apt has no source that ends in /debian")
        .to_owned()
}

/// apt gets lists and a cache of its own, so this needs no root and changes nothing in the system.
fn unpack(folder: &Path) {
    let scratch = scratch();
    let state = scratch.path();
    fs::create_dir_all(state.join("lists/partial")).unwrap();
    let source = format!(
        "deb-src [signed-by={KEYRING}] {} {RELEASE} main\n",
        mirror()
    );
    fs::write(state.join("sources.list"), source).unwrap();
    let apt = |words: &[&str]| {
        let mut apt = Command::new("apt-get");
        for (option, name) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("State::Lists", "lists"),
            // Otherwise apt asks for the source of whichever MPICH is installed.
            ("State::status", "none"),
            ("Cache", ""),
        ] {
            apt.arg(format!("-oDir::{option}={}", state.join(name).display()));
        }
        suites::download(apt.args(words).current_dir(state));
    };
    apt(&["update"]);
    apt(&["source", "--download-only", "mpich"]);

    let archive = state.join(format!("mpich_{VERSION}.orig.tar.xz"));
    assert!(archive.exists(), "{RELEASE} no longer has MPICH {VERSION}");
    fs::create_dir_all(folder).expect("cannot make the suite's folder");
    let mut tar = Command::new("tar");
    tar.arg("-xf").arg(archive).current_dir(folder);
    tar.args(["--strip-components=1", "--wildcards"]);
    run_within(tar.args(["*/test/mpi", "*/confdb", "*/maint"]), DEADLINE).success();
}

fn configure(folder: &Path) {
    let root = folder.join("test/mpi");
    let mut configure = Command::new(root.join("configure"));
    configure.current_dir(&root);
    configure.arg(format!("--with-mpi={}", folder.join("prefix").display()));
    configure.args(["--enable-romio", "CFLAGS=-O0 -w"]);
    for feature in [
        "cxx",
        "threadcomm",
        "shared",
        "maintainer-mode",
        "dependency-tracking",
    ] {
        configure.arg(format!("--disable-{feature}"));
    }
    for flags in ["FFLAGS", "FCFLAGS"] {
        configure.arg(format!("{flags}=-O0 -w -fallow-argument-mismatch"));
    }
    run_within(&mut configure, DEADLINE).success();
    for libraries in ["dtpools", "util"] {
        run_within(&mut make(&root.join(libraries)), DEADLINE).success();
    }
}

fn make(folder: &Path) -> Command {
    let jobs = thread::available_parallelism().map_or(1, usize::from);
    let mut make = Command::new("make");
    make.arg(format!("--jobs={jobs}")).current_dir(folder);
    make
}
