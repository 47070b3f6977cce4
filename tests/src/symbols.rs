//! Reading what a shared library exports.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::run;

/// One definition in a library.
pub struct Symbol {
    /// The letter that `nm` gives it.
    pub kind: char,
    /// In bytes.
    pub size: usize,
}

/// The symbols that `library` defines, by name.
pub fn symbols(library: &Path) -> BTreeMap<String, Symbol> {
    let mut nm = Command::new("nm");
    let listing = run(nm.args(["-D", "--defined-only", "-P", "-td"]).arg(library)).success();
    let parse = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let kind = words[1].parse().expect("nm prints one letter");
        let size = (words.get(3)).map_or(0, |size| size.parse().expect("nm prints a number"));
        (words[0].to_owned(), Symbol { kind, size })
    };
    listing.stdout.lines().map(parse).collect()
}
