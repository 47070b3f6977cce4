//! Scripts that were written for Open MPI get their answers.

use std::collections::BTreeSet;
use std::process::Command;

use trunkline_tests::{compile, prefix, run, suites, tool};

fn ask(words: &str) -> String {
    let outcome = run(tool("ompi_info").args(words.split_whitespace()));
    outcome.quiet_success().stdout
}

/// The output of a pipeline, with the prefix's programs first on the path.
fn script(pipeline: &str) -> String {
    let mut shell = trunkline_tests::isolated("sh");
    shell.args(["-c", &format!("PATH=\"$0:$PATH\"; {pipeline}")]);
    let outcome = run(shell.arg(prefix().join("bin"))).quiet_success();
    outcome.stdout.trim().to_owned()
}

#[test]
fn the_usual_pipelines_work() {
    let libraries = prefix().canonicalize().unwrap().join("lib");
    let value = "| grep ':value:' | cut -d: -f7";
    for (pipeline, expected) in [
        ("ompi_info --version | head -1", "Open MPI v4.1.4"),
        ("ompi_info | awk '/Open MPI:/ {print $3}'", "4.1.4"),
        (
            "ompi_info | grep -o 'MPI_THREAD_MULTIPLE: [a-z]*'",
            "MPI_THREAD_MULTIPLE: yes",
        ),
        (
            "ompi_info | awk '/MCA btl: (tcp|smcuda)/ {print $3}'",
            "tcp",
        ),
        (
            "ompi_info --path libdir --parsable | cut -d: -f3",
            libraries.to_str().unwrap(),
        ),
        (
            "ompi_info --parsable --all | grep mpi_built_with_cuda_support:value",
            "mca:mpi:base:param:mpi_built_with_cuda_support:value:false",
        ),
        (
            &format!(
                "OMPI_MCA_btl_tcp_if_include=lo ompi_info --param btl tcp --level 9 --parsable \
                 | grep if_include {value}"
            ),
            "lo",
        ),
        (
            "ompi_info --param btl vader --parsable | cut -d: -f3 | uniq",
            "sm",
        ),
        ("ompi_info --param pml ucx", ""),
    ] {
        assert_eq!(script(pipeline), expected, "{pipeline}");
    }
    run(tool("ompi_info").args(["--path", "attic"])).failure(&["\"attic\"", "libdir"]);
}

#[test]
fn every_label_and_key_is_one_of_open_mpis() {
    let Some(open_mpi) = suites::open_mpi() else {
        return;
    };
    for words in ["--all", "--all --parsable"] {
        let mut theirs = Command::new(open_mpi.join("bin/ompi_info"));
        let theirs = run(theirs.args(words.split(' '))).success().stdout;
        let keys = |text: &str| {
            let facts = text.lines().filter(|it| !it.starts_with("mca:"));
            let facts = facts.take_while(|it| !it.contains(" MCA "));
            let key = |line: &str| match line.split_once(":\"") {
                Some((key, _)) => Some(key.to_owned()),
                None if words == "--all" => Some(line.split_once(": ")?.0.to_owned()),
                None => Some(line.rsplit_once(':')?.0.to_owned()),
            };
            BTreeSet::from_iter(facts.filter_map(key))
        };
        let (ours, theirs) = (keys(&ask(words)), keys(&theirs));
        let mut unknown = Vec::from_iter(ours.difference(&theirs));
        // Only Open MPI 4 has this one.
        unknown.retain(|key| !["C++ bindings", "bindings:cxx"].contains(&key.trim()));
        assert!(ours.len() > 20 && unknown.is_empty(), "{unknown:?}");
    }
}

/// Horovod looks for these words, and then writes this command line.
#[test]
fn horovod_finds_a_launcher_that_takes_its_options() {
    assert!(script("mpirun --version").contains("Open MPI"));
    let options = "--allow-run-as-root --tag-output -np 2 -H localhost:2 -bind-to none \
        -map-by slot -mca pml ob1 -mca btl ^openib -mca btl_tcp_if_include lo \
        -x NCCL_SOCKET_IFNAME=lo -x PATH";
    let outcome = run(tool("mpirun")
        .args(options.split_whitespace())
        .arg(compile("hello.c")));
    (outcome.quiet_success()).assert_stdout_has(&["0 of 2", "1 of 2"]);
}
