//! The examples, under the installed `mpirun`.

use trunkline_tests::{Job, compile, scratch};

#[test]
fn the_ring_visits_every_rank() {
    for (ranks, visited) in [(1, "[0]"), (4, "[0, 1, 2, 3]")] {
        let outcome = Job::new(env!("CARGO_BIN_EXE_ring"))
            .ranks(ranks)
            .run()
            .success();
        assert_eq!(outcome.stdout, format!("the message visited {visited}\n"));
    }
}

#[test]
fn the_profile_names_the_lines_of_a_rust_program() {
    let folder = scratch();
    let job = Job::new(env!("CARGO_BIN_EXE_ring")).current_dir(&folder);
    job.options(["--report", "r.json"]).run().quiet_success();
    let report = std::fs::read(folder.path().join("r.json")).unwrap();
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    let sites = report["profile"]["sites"].as_array().unwrap();
    for (call, method, bytes) in [
        ("MPI_Recv", ".receive_vec(", 8),
        ("MPI_Send", ".send(", 16),
        ("MPI_Sendrecv", ".send_receive(", 8),
    ] {
        let mut source = include_str!("../src/bin/ring.rs").lines();
        let line = source.position(|line| line.contains(method)).unwrap() + 1;
        let site = sites.iter().find(|site| site["call"] == call).unwrap();
        let text = |field: &str| site[field].as_str().unwrap();
        assert!(
            text("file").ends_with("ring.rs") && text("function").starts_with("ring::main"),
            "{site}"
        );
        assert_eq!(
            [&site["line"], &site["calls"], &site["bytes"]],
            [line, 1, bytes]
        );
    }
}

#[test]
fn heat_crosses_ranks_and_none_is_lost() {
    let outcome = Job::new(env!("CARGO_BIN_EXE_halo"))
        .ranks(3)
        .run()
        .success();
    let last_number = |line: &str| line.rsplit(' ').next().unwrap().parse().unwrap();
    let heat: Vec<f64> = outcome.stdout.lines().map(last_number).collect();
    assert!(
        heat.len() == 3 && heat.iter().all(|&part| part > 0.0),
        "{heat:?}"
    );
    assert!((heat.iter().sum::<f64>() - 16.0).abs() < 1e-5, "{heat:?}");
}

#[test]
fn the_transport_follows_the_parameter() {
    for transport in ["sm", "tcp"] {
        let job = Job::new(env!("CARGO_BIN_EXE_which_transport"));
        let stdout = job
            .mca("btl", format!("self,{transport}"))
            .run()
            .success()
            .stdout;
        assert!(stdout.contains("rank 0 is reached by self"), "{stdout}");
        assert!(
            stdout.contains(&format!("rank 1 is reached by {transport}")),
            "{stdout}"
        );
    }
}

#[test]
fn conjugate_gradients_match_the_c_example() {
    let in_c = compile("../../examples/c/cg.c");
    let [c, rust] = [in_c.as_path(), env!("CARGO_BIN_EXE_cg").as_ref()].map(|program| {
        let outcome = Job::new(program).ranks(3).args(["24"]).run().success();
        outcome.stdout.lines().next().unwrap().to_owned()
    });
    assert!(c.starts_with("iterations"), "{c}");
    assert_eq!(rust, c);
}

#[test]
fn clients_find_the_server_by_name_and_share_memory_with_it() {
    let name = format!("sums-{}", std::process::id());
    let job = || Job::new(env!("CARGO_BIN_EXE_client_server"));
    let mut server = job().ranks(1).args(["serve", &name, "2"]).start();
    server.wait_for_line("serving");
    for (ranks, sum) in [(1, 10), (3, 33)] {
        let client = job().ranks(ranks).args(["ask", &name]).run().success();
        assert_eq!(client.stdout, format!("the sum is {sum}, over sm\n"));
    }
    server.wait().quiet_success();
}
