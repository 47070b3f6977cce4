//! What other libraries add to the standard: their C++ classes and their `MPIX_` functions.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use trunkline_tests::{Job, prefix, program_source, run, scratch, suites, symbols};

/// Another MPI's headers and libraries.
struct Peer {
    include: PathBuf,
    lib: PathBuf,
    soname: &'static str,
    cxx_soname: &'static str,
}

impl Peer {
    fn like_mpich(prefix: PathBuf) -> Self {
        Self {
            include: prefix.join("include"),
            lib: prefix.join("lib"),
            soname: "libmpi.so.12",
            cxx_soname: "libmpicxx.so.12",
        }
    }

    fn like_open_mpi(include: PathBuf, lib: PathBuf) -> Self {
        Self {
            include,
            lib,
            soname: "libmpi.so.40",
            cxx_soname: "libmpi_cxx.so.40",
        }
    }

    /// Builds a file of `tests/programs/bindings` in `folder`, against the peer's own files.
    fn build(&self, mut compiler: Command, source: &str, folder: &Path) -> PathBuf {
        let program = folder.join("program");
        compiler.arg("-I").arg(&self.include);
        compiler.arg(program_source("bindings").join(source));
        compiler.args(
            source
                .ends_with(".cpp")
                .then(|| self.lib.join(self.cxx_soname)),
        );
        compiler.arg(self.lib.join(self.soname));
        // What the peer's libraries need in turn may not be installed.
        compiler.args(["-Wl,--allow-shlib-undefined,-z,now", "-o"]);
        run(compiler.arg(&program)).success();
        program
    }
}

fn mpich() -> Option<Peer> {
    suites::mpich().map(Peer::like_mpich)
}

fn intel() -> Option<Peer> {
    suites::intel().map(Peer::like_mpich)
}

fn open_mpi_5() -> Option<Peer> {
    suites::open_mpi().map(|it| Peer::like_open_mpi(it.join("include"), it.join("lib")))
}

/// The folder `usr` of Debian's two MPIs, whether or not the machine has them too.
fn debian() -> Option<PathBuf> {
    let folder = suites::debian_mpis();
    Some(folder?.join("usr"))
}

fn debians_mpich() -> Option<Peer> {
    debian().map(|usr| Peer {
        include: usr.join(format!("include/{ARCH}-linux-gnu/mpich")),
        lib: usr.join(format!("lib/{ARCH}-linux-gnu")),
        soname: "libmpich.so.12",
        cxx_soname: "libmpichcxx.so.12",
    })
}

/// Version 5 has no C++ classes, and conda-forge builds version 4 without them.
fn open_mpi_4() -> Option<Peer> {
    let lib = debian()?.join(format!("lib/{ARCH}-linux-gnu"));
    Some(Peer::like_open_mpi(lib.join("openmpi/include"), lib))
}

/// The program holds copies of the constants, and its virtual tables replace the library's.
const COPYING: [&str; 2] = ["-fno-pie", "-no-pie"];
/// The library's objects keep the library's virtual tables.
const HIDING: [&str; 2] = ["-fPIC", "-fvisibility=hidden"];

fn classes_work(peer: Option<Peer>, builds: &[[&str; 2]]) {
    let Some(peer) = peer else { return };
    let ours = prefix().join("lib").join(peer.cxx_soname);
    let defined = symbols(&ours);
    // A program has its own definitions of the inline methods, which are the weak functions.
    let wanted = (symbols(&peer.lib.join(peer.cxx_soname)).into_iter())
        .filter(|(name, symbol)| name.starts_with("_Z") && symbol.kind != 'W')
        .filter(|(name, _)| name.contains("3MPI") && !name.contains("version_string"));
    let wanted: Vec<_> = wanted.collect();
    assert!(wanted.len() > 100);
    for (name, symbol) in wanted {
        let size = defined.get(&name).map(|it| it.size);
        assert!(size.is_some(), "{} lacks {name}", peer.cxx_soname);
        assert!(symbol.kind == 'T' || size == Some(symbol.size), "{name}");
    }

    for flags in builds {
        let (mut compiler, folder) = (Command::new("c++"), scratch());
        compiler.args(flags);
        let job = Job::foreign(peer.build(compiler, "classes.cpp", folder.path()));
        job.current_dir(&folder)
            .assert_prints(format!("{}\n", ours.display()).repeat(2));
    }
}

trunkline_tests::tests! {
    mpichs_classes_work: classes_work(mpich(), &[COPYING, HIDING]);
    debians_mpichs_classes_work: classes_work(debians_mpich(), &[HIDING]);
    intels_classes_work: classes_work(intel(), &[HIDING]);
    open_mpis_classes_work: classes_work(open_mpi_4(), &[COPYING, HIDING]);
}

#[test]
fn a_c_program_that_only_links_the_cxx_library_needs_no_cxx_runtime() {
    for peer in [mpich(), open_mpi_4()].into_iter().flatten() {
        let (mut compiler, folder) = (Command::new("cc"), scratch());
        compiler.arg("-Wl,--no-as-needed");
        compiler.arg(peer.lib.join(peer.cxx_soname));
        let program = peer.build(compiler, "messages.c", folder.path());
        Job::foreign(&program).assert_prints("passed\n".repeat(2));
        let mut ldd = Command::new("ldd");
        let loaded = run(ldd
            .arg(program)
            .env("LD_LIBRARY_PATH", prefix().join("lib")))
        .success();
        assert!(loaded.stdout.contains(peer.cxx_soname) && !loaded.stdout.contains("libstdc++"));
    }
}

#[test]
fn every_extension_of_the_peers_links() {
    let peers = [
        mpich(),
        debians_mpich(),
        intel(),
        open_mpi_4(),
        open_mpi_5(),
    ];
    for peer in peers.into_iter().flatten() {
        let theirs = symbols(&peer.lib.join(peer.soname));
        let ours = symbols(&prefix().join("lib").join(peer.soname));
        let extensions =
            (theirs.keys()).filter(|it| it.trim_start_matches('P').starts_with("MPIX_"));
        let (right, wrong): (Vec<_>, Vec<_>) = extensions.partition(|it| ours.contains_key(*it));
        assert!(wrong.is_empty(), "{wrong:?} of {:?}", peer.lib);
        assert!(right.len() > 10);
    }
}

#[test]
fn extensions_answer_truthfully_or_are_refused() {
    for peer in [mpich(), open_mpi_5()].into_iter().flatten() {
        let folder = scratch();
        let job = Job::foreign(peer.build(Command::new("cc"), "foreign.c", folder.path()));
        job.ranks(3).assert_prints("passed\n".repeat(3));
    }
}

/// The symbols of functions that each take one of the types of the `mpi.h` in `include`.
fn mangled_types(include: &Path, flags: &[&str]) -> Vec<String> {
    const TYPES: &str = "Aint Comm Count Datatype Errhandler F08_status File Fint Group Info \
        Message Offset Op Request Session Status T_cb_safety T_cvar_handle T_enum \
        T_event_instance T_event_registration T_pvar_handle T_pvar_session T_source_order Win \
        Comm_copy_attr_function Comm_errhandler_function Datarep_conversion_function \
        Datarep_extent_function File_errhandler_function Grequest_query_function \
        T_event_cb_function User_function User_function_c";
    // The standard ABI has no Fortran types.
    let is_absent = |name| flags.contains(&"-DMPI_ABI") && ["F08_status", "Fint"].contains(&name);
    let names = TYPES.split(' ').filter(|name| !is_absent(*name));
    let define = |name| format!("void takes_{name}(MPI_{name} *) {{}}\n");
    let functions: String = names.map(define).collect();
    let folder = scratch();
    let source = "#define MPICH_SKIP_MPICXX\n#include <mpi.h>\n".to_owned() + &functions;
    fs::write(folder.path().join("types.cpp"), source).unwrap();
    let mut compiler = Command::new("c++");
    compiler.arg("-I").arg(include).args(flags);
    run(compiler.args(["-shared", "types.cpp"]).current_dir(&folder)).success();
    let mangled: Vec<_> = symbols(&folder.path().join("a.out")).into_keys().collect();
    assert!(mangled.len() > 30);
    mangled
}

#[test]
fn cxx_mangles_our_types_as_it_does_mpichs() {
    let cases: [(_, &[&str]); 4] = [
        (mpich(), &[]),
        (mpich(), &["-DMPI_ABI"]),
        (intel(), &[]),
        (debians_mpich(), &["-DTRUNKLINE_LONG_OFFSETS"]),
    ];
    for (peer, flags) in cases {
        let Some(peer) = peer else { continue };
        let ours = mangled_types(&prefix().join("include"), flags);
        assert_eq!(ours, mangled_types(&peer.include, flags), "{flags:?}");
    }
}
