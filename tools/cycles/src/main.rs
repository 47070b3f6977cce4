//! Fails if the files of a crate, or its sibling folders, depend on each other in a circle.
//!
//! `cargo xtask cycles` runs this program with the root file of each crate. A file depends on the
//! file that defines a name which it uses, so re-exports are no dependency. Types are not inferred,
//! so a call of a method is not seen.

#![forbid(unsafe_code)]

mod parse;
mod resolve;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use crate::resolve::Edges;

fn main() -> Result<()> {
    let mut count = 0;
    for root in env::args_os().skip(1) {
        for circle in circles_of_crate(Path::new(&root))? {
            println!("{circle}");
            count += 1;
        }
    }
    ensure!(
        count == 0,
        "found {count} circle(s); move what both sides need into a file of its own"
    );
    Ok(())
}

fn circles_of_crate(root: &Path) -> Result<Vec<String>> {
    let modules = parse::read_crate(root)?;
    let files = resolve::edges(&modules);
    // The file `a.rs` belongs to the folder `a/`, if there is one.
    let stems: Vec<PathBuf> = (files.keys())
        .flat_map(|(from, to)| [from.with_extension(""), to.with_extension("")])
        .collect();
    let mut folders = Edges::new();
    for (pair, names) in stems.chunks(2).zip(files.values()) {
        if let Some(siblings) = sibling_folders(&pair[0], &pair[1]) {
            folders.entry(siblings).or_default().extend(names);
        }
    }
    Ok([circles("files", &files), circles("folders", &folders)].concat())
}

/// The two folders at which the paths part.
fn sibling_folders<'a>(from: &'a Path, to: &'a Path) -> Option<(&'a Path, &'a Path)> {
    let branch = |own: &'a Path, other: &Path| {
        let outside = own.ancestors().take_while(|path| !other.starts_with(path));
        outside.last().filter(|path| path.is_dir())
    };
    branch(from, to).zip(branch(to, from))
}

/// Describes each group of places that all reach each other, with the edges inside it.
fn circles(kind: &str, edges: &Edges) -> Vec<String> {
    let graph = DiGraphMap::<&Path, ()>::from_edges(edges.keys().copied());
    let groups = tarjan_scc(&graph).into_iter();
    let describe = |group: Vec<&Path>| {
        let mut text = format!("{} {kind} depend on each other:\n", group.len());
        for ((from, to), names) in edges {
            if group.contains(from) && group.contains(to) {
                let names = Vec::from_iter(names.iter().copied()).join(", ");
                text += &format!("  {} -> {}: {names}\n", from.display(), to.display());
            }
        }
        text
    };
    groups
        .filter(|group| group.len() > 1)
        .map(describe)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn report(files: &[(&str, &str)]) -> String {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = folder.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let circles = circles_of_crate(&folder.path().join("lib.rs")).unwrap();
        (circles.concat()).replace(&format!("{}/", folder.path().display()), "")
    }

    /// `b.rs` uses `a.rs`, so there is a circle if `code` in `a.rs` uses `b.rs`.
    fn uses_b(code: &str) -> bool {
        let root = "mod a; mod b; pub use b::{*, B as Renamed};";
        let b = "pub struct B(crate::a::A); pub fn make() {} fn hidden() {} pub trait T {}
            macro_rules! shout { () => {} } generate!(Generated);";
        let a = format!("pub struct A(u8); {code}");
        !report(&[("lib.rs", root), ("a.rs", &a), ("b.rs", b)]).is_empty()
    }

    #[test]
    fn every_way_to_name_an_item_is_a_dependency() {
        for code in [
            "use crate::b::T as _;",
            "use crate::{b::{self as other}}; fn f() { other::make() }",
            "fn f(_: Vec<super::b::B>) {}",
            "fn f() { crate::Renamed::new() }",
            "use crate::*; fn f() { make() }",
            "pub use crate::B; impl self::B {}",
            "fn f() { assert!(x == [Y { y: crate::make() }]) }",
            "macro_rules! m { () => { $crate::b::make() } }",
            "fn f() { shout!() }",
            "type G = crate::b::Generated;",
            "mod inner { fn f() { super::super::b::make() } }",
            "#[cfg(not(test))] fn f(_: crate::B) {}",
            "#[cfg(any(test, unix))] fn f(_: crate::B) {}",
        ] {
            assert!(uses_b(code), "{code}");
        }
    }

    #[test]
    fn tests_comments_re_exports_and_namesakes_are_no_dependency() {
        for code in [
            "#[cfg(test)] mod tests { fn f(_: crate::B) {} }",
            "#[cfg(any(test, fuzzing))] use crate::B;",
            "impl A { #[cfg(all(test, unix))] fn f(_: crate::B) {} }",
            "/// See [`crate::B`].\nfn f() {}",
            "pub(crate) use crate::b::B;",
            "use crate::*; fn f(make: u8) { g!(make, x.B); make }",
            "use crate::b::*; fn f() { hidden() }",
            "use crate::*; use other::B; fn f(_: B) {}",
        ] {
            assert!(!uses_b(code), "{code}");
        }
    }

    #[test]
    fn a_parent_that_shares_a_type_with_its_child_is_reported_with_the_names() {
        let root = "mod run; pub use run::run; pub struct State; fn f() { run() }";
        let found = report(&[
            ("lib.rs", root),
            ("run.rs", "pub fn run(_: super::State) {}"),
        ]);
        let edges = "  lib.rs -> run.rs: run\n  run.rs -> lib.rs: State\n";
        assert_eq!(found, format!("2 files depend on each other:\n{edges}"));
    }

    #[test]
    fn folders_form_a_circle_even_if_their_files_do_not() {
        let found = report(&[
            ("lib.rs", "mod a; mod b;"),
            ("a/mod.rs", "pub mod low; struct High(crate::b::Middle);"),
            ("a/low.rs", "pub struct Low;"),
            ("b.rs", "mod middle; pub use middle::*;"),
            ("b/middle.rs", "pub struct Middle(crate::a::low::Low);"),
        ]);
        let edges = "  a -> b: Middle\n  b -> a: Low\n";
        assert_eq!(found, format!("2 folders depend on each other:\n{edges}"));
    }
}
