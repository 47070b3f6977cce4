//! A place in a program, and whose code it is: the user's, MPI's or a language runtime's.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How the files of MPI's libraries begin.
const MPI_LIBRARIES: [&str; 6] = [
    "libmpi.",
    "libmpi_",
    "libmpich",
    "libmpicxx.",
    "libmpifort.",
    "mca_",
];

/// The libraries that programs get from their compilers and interpreters.
const RUNTIMES: &str = "ld-linux libc. libc-2 libffi. libgcc_s. libgfortran libgomp libiomp5. libm. \
                        libomp. libpthread libpython libstdc++. python";

/// A byte of code, named so that it is the same in every process that has loaded its file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CodeAddress {
    /// The path of the executable or library.
    pub object: String,
    /// Where in that file the byte is.
    pub offset: u64,
}

impl CodeAddress {
    /// Whether its file is one of MPI's libraries, a transport or mpi4py.
    pub fn is_mpi(&self) -> bool {
        is_mpi_file(&self.object)
    }
}

/// One function of a stack, which may have been inlined into the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Its demangled name, or nothing if the file has none.
    pub function: String,
    /// The path of its source.
    pub file: Option<String>,
    /// The line in that source.
    pub line: Option<u32>,
    /// The path of the executable or library; empty for Python code.
    pub object: String,
    /// The address as tools such as `addr2line` take it.
    pub address: u64,
}

impl Frame {
    /// Whether it belongs to MPI, even when that is linked into a Rust program, or to a PMPI tool.
    pub fn is_mpi(&self) -> bool {
        let name = self.function.trim_start_matches(['<', '&']);
        let is_ours = |name: &str| {
            let first = name.split_once("::").map_or("", |(first, _)| first);
            first == "trunkline" || first.starts_with("trunkline_")
        };
        is_mpi_file(if self.object.is_empty() {
            self.file.as_deref().unwrap_or_default()
        } else {
            &self.object
        }) || is_ours(name)
            || name.split_once(" as ").is_some_and(|(_, it)| is_ours(it))
            || ["MPI_", "PMPI_", "MPI::", "PMPI::"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
    }

    /// Whether it belongs to the C library, or to the runtime of a language.
    pub fn is_runtime(&self) -> bool {
        let name = self.function.trim_start_matches(['<', '&']);
        let is_rusts = |name: &str| {
            let prefixes = ["core::", "alloc::", "std::", "__rust"];
            !name.ends_with(')') && prefixes.iter().any(|prefix| name.starts_with(prefix))
        };
        let file = self.file.as_deref().unwrap_or_default();
        is_runtime_file(&self.object)
            || name == "_start"
            || is_rusts(name)
            || file.contains("/include/c++/")
            || name.split_once(" as core::ops::").is_some()
            || ["/rustc/", "<frozen "]
                .iter()
                .any(|it| file.starts_with(it))
    }

    /// Whether it is neither MPI's nor a runtime's.
    pub fn is_users(&self) -> bool {
        !self.is_mpi() && !self.is_runtime()
    }
}

/// `main (cg.c:12)`, or `main (cg+0x11d9)` without a line. The alternate form has whole paths.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = |path| if f.alternate() { path } else { file_name(path) };
        let place = match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{}:{line}", path(file)),
            (Some(file), None) if self.object.is_empty() => path(file).to_owned(),
            _ if self.object.is_empty() => format!("{:#x}", self.address),
            _ => format!("{}+{:#x}", path(&self.object), self.address),
        };
        let function = Some(&*self.function).filter(|name| !name.is_empty());
        let text = format!("{} ({place})", function.unwrap_or("??"));
        // A name must not steer the user's terminal.
        f.write_str(&text.replace(char::is_control, "?"))
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_mpi_file(path: &str) -> bool {
    let name = file_name(path);
    path.contains("/mpi4py/")
        || name.contains(".so") && MPI_LIBRARIES.iter().any(|it| name.starts_with(it))
}

pub(crate) fn is_runtime_file(path: &str) -> bool {
    let name = file_name(path);
    let is_named = |start: &str| match (start, name.strip_prefix(start)) {
        ("python", Some(version)) => version.chars().all(|c| "0123456789.t".contains(c)),
        (_, rest) => rest.is_some(),
    };
    path.contains("/lib-dynload/") || RUNTIMES.split(' ').any(is_named)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(function: &str, object: &str) -> Frame {
        Frame {
            function: function.into(),
            object: object.into(),
            ..Frame::default()
        }
    }

    #[test]
    fn frames_are_told_apart_by_their_files_and_names() {
        for users in [
            frame("main", "/home/a/mca_solver"),
            frame("solve", "/home/a/python_free_solver"),
            frame("mpi_setup", "/home/a/libcode.so"),
            frame("trunkline_test", "/home/a/app"),
            frame("cg::main::{{closure}}", "/home/a/cg"),
            frame("core::Mesh::refine(int)", "/home/a/cg"),
        ] {
            assert!(users.is_users(), "{users}");
        }
        for ours in [
            frame("", "/opt/lib/libmpifort.so.12"),
            frame("", "/venv/site-packages/mpi4py/MPI.mpich.so"),
            frame("<[T] as trunkline::safe::Buffer>::describe", "/home/a/cg"),
            frame("trunkline_framework::progress::wait", "/home/a/cg"),
        ] {
            assert!(ours.is_mpi(), "{ours}");
        }
        assert!(frame("", "/usr/bin/python3.11").is_runtime());
        assert_eq!(frame("a\x1b[2J", "/b/c").to_string(), "a?[2J (c+0x0)");
    }
}
