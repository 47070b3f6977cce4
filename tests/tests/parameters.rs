//! Parameters as a user meets them: precedence, errors and warnings in real jobs.

use std::fs;
use std::path::Path;

use serde_json::Value;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Job, compile_under, copy_prefix, root, run, scratch, tool};

fn hello() -> Job {
    Job::compiled("hello.c").ranks(3)
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Each source names a different missing transport, so the error tells which one the ranks obeyed.
#[test]
fn each_source_beats_those_below_it() {
    let folder = scratch();
    let (home, prefix) = (folder.path(), folder.path().join("prefix"));
    copy_prefix(&prefix);
    let program = compile_under(&prefix, "hello.c");
    let job = || {
        Job::under(&prefix, &program)
            .env("HOME", home)
            .current_dir(home)
    };

    for (file, text) in [
        (prefix.join("etc/openmpi-mca-params.conf"), "\nbtl = wrong1"),
        (prefix.join("etc/mca-params.toml"), "\nbtl = 'wrong2'"),
        (home.join(".openmpi/mca-params.conf"), "\nbtl = wrong3"),
        (
            home.join(".trunkline/mca-params.toml"),
            "\nbtl = ['wrong4']",
        ),
    ] {
        write(&file, text);
        job().assert_fails(&["wrong", &format!("{}:2", file.display())]);
    }

    write(&home.join("my.tune"), "--mca btl wrong5");
    let tuned = || job().options(["--tune", "my.tune"]);
    tuned().assert_fails(&["wrong5", "tune file my.tune:1"]);
    let open_mpi = || tuned().env("OMPI_MCA_btl", "wrong6");
    open_mpi().assert_fails(&["wrong6", "OMPI_MCA_btl"]);
    let ours = || open_mpi().env("TRUNKLINE_MCA_btl", "wrong7");
    ours().assert_fails(&["wrong7", "TRUNKLINE_MCA_btl"]);
    ours()
        .mca("btl", "wrong8")
        .assert_fails(&["wrong8", "the command line"]);
    ours()
        .options(["-mca", "btl", "self,vader"])
        .run()
        .quiet_success();
}

#[test]
fn a_malformed_value_stops_the_job_with_one_message() {
    let outcome = hello().mca("btl_sm_eager_limit", "1.5m").run();
    let outcome = outcome.failure(&["btl_sm_eager_limit", "1.5m", "the command line"]);
    assert_eq!(outcome.stderr.matches("1.5m").count(), 1, "{outcome}");
    hello().mca("btl", "self,^tcp").assert_fails(&["self,^tcp"]);
}

#[test]
fn an_unknown_parameter_warns_once_or_fails_in_strict_mode() {
    let mistyped = || hello().mca("btl_tcp_if_inclde", "lo");
    let outcome = mistyped().run().success();
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    outcome.assert_stderr_has(&["btl_tcp_if_include"]);
    mistyped()
        .mca("mca_base_strict", "1")
        .assert_fails(&["btl_tcp_if_inclde"]);
}

#[test]
fn an_open_mpi_script_runs_without_clutter() {
    let settings = [
        ("pml", "ob1"),
        ("btl", "^openib,uct,tcp"),
        ("osc", "^ucx"),
        ("coll", "^hcoll"),
        ("btl_vader_single_copy_mechanism", "none"),
        ("btl_tcp_if_exclude", "docker0,lo"),
        ("btl_openib_allow_ib", "1"),
        ("btl_base_warn_component_unused", "0"),
        ("mpi_warn_on_fork", "0"),
        ("bml_base_verbose", "0"),
        ("mtl_base_verbose", "0"),
        ("opal_warn_on_missing_libcuda", "0"),
        ("rmaps_base_oversubscribe", "1"),
        ("plm_rsh_agent", "ssh"),
        ("mca_base_strict", "1"),
    ];
    hello().parameters(&settings).run().quiet_success();
}

#[test]
fn open_mpis_placement_parameters_are_the_defaults_of_the_options() {
    let placed = |job: Job| job.options(["--report-bindings"]).run().success().stderr;
    let alone = || Job::new("true").ranks(1);
    let by_option = |unit| placed(alone().options(["--bind-to", unit]));
    for name in ["hwloc_base_binding_policy", "hwloc_default_binding_policy"] {
        assert_eq!(placed(alone().mca(name, "hwthread")), by_option("hwthread"));
        let beaten = alone().mca(name, "hwthread").options(["--bind-to", "none"]);
        assert_eq!(placed(beaten), by_option("none"));
    }
    for name in ["rmaps_base_mapping_policy", "rmaps_default_mapping_policy"] {
        let job = |policy| {
            let job = Job::new("printenv").args(["OMPI_UNIVERSE_SIZE"]).ranks(1);
            job.env(&format!("OMPI_MCA_{name}"), policy)
        };
        job("ppr:777:node").assert_prints("777\n");
        let outcome = job("dist").run().success();
        outcome.assert_stderr_has(&["ignoring"]);
        let strict = job("dist").mca("mca_base_strict", "1");
        strict.assert_fails(&["dist", name]);
    }
}

#[test]
fn trunkline_info_gives_modules_values_and_sources_as_json() {
    let mut info = tool("trunkline-info");
    info.env("OMPI_MCA_btl_vader_eager_limit", "2k");
    info.args(["--json", "--mca", "btl_tcp_if_include", "lo"]);
    let listing: Value = serde_json::from_str(&run(&mut info).quiet_success().stdout).unwrap();
    let entries = |list: &Value| list.as_array().unwrap().clone();
    let find = |list: &str, name: &str| {
        let mut entries = entries(&listing[list]).into_iter();
        entries.find(|entry| entry["name"] == name).expect(name)
    };

    assert_eq!(find("components", "sm")["modules"][0]["eager_limit"], 2048);
    assert_eq!(entries(&find("components", "tcp")["modules"]).len(), 1);
    let limit = find("parameters", "btl_sm_eager_limit");
    assert_eq!(limit["value"], 2048);
    assert_eq!(
        limit["source"],
        "environment variable OMPI_MCA_btl_vader_eager_limit"
    );
    assert_eq!(
        find("parameters", "btl_tcp_if_include")["source"],
        "the command line"
    );
    assert_eq!(find("parameters", "plm_rsh_agent")["source"], "default");
    let parameters = entries(&listing["parameters"]);
    assert!(parameters.iter().all(|entry| entry["help"] != ""));
}

#[test]
fn trunkline_info_narrows_to_a_component() {
    let listing = run(tool("trunkline-info").args(["--param", "btl", "tcp"]))
        .quiet_success()
        .stdout;
    assert!(
        listing.contains("btl_tcp_if_include") && !listing.contains("btl_sm_"),
        "{listing}"
    );
    run(tool("trunkline-info").args(["--param", "btl", "pigeon"])).failure(&["btl_pigeon"]);
}

/// Set `UPDATE_REFERENCE=1` to write it afresh.
#[test]
fn trunkline_info_leaves_no_gap_for_a_module_without_a_name() {
    let listing = run(tool("trunkline-info").args(["--param", "btl", "sm"])).quiet_success();
    assert!(listing.stdout.contains("  module: exclusivity 65536,"));
}

#[test]
fn trunkline_info_lists_a_figure_that_is_set_for_a_component_without_modules() {
    let mut info = tool("trunkline-info");
    info.args(["--changed", "--mca", "btl_tcp_if_include", "nowhere0"]);
    info.args(["--mca", "btl_tcp_eager_limit", "96k"]);
    let listing = run(&mut info).stdout;
    assert!(
        listing.contains("btl_tcp_eager_limit = \"98304\""),
        "{listing}"
    );
}

#[test]
fn the_reference_page_is_current() {
    let page = root().join("docs/parameter-reference.md");
    let generated = run(tool("trunkline-info").arg("--markdown"))
        .quiet_success()
        .stdout;
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        fs::write(&page, &generated).unwrap();
    }
    let written = fs::read_to_string(page).unwrap();
    let missing: Vec<_> = generated
        .lines()
        .filter(|line| !written.contains(line))
        .collect();
    assert!(
        written == generated,
        "the page is out of date; run this test with UPDATE_REFERENCE=1. It lacks {missing:#?}"
    );
}

#[test]
fn the_reference_is_the_same_on_other_networks() {
    let Some(hosts) = Hosts::unconnected(1) else {
        return;
    };
    hosts.add_network("fast-0.1", |_| "10.77.0.1/24".into());
    let [mut here, mut there] = [(); 2].map(|()| tool("trunkline-info"));
    hosts[0].enter(&mut there);
    assert_eq!(
        run(here.arg("--markdown")).success().stdout,
        run(there.arg("--markdown")).success().stdout
    );
}
