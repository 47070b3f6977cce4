//! Windows whose origins lock and update by RDMA.

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Fabric, Job};

const GLOBAL: &str = "host *; adapter mlx5_0 atomic_cap=glob; port";
const NO_ATOMICS: &str = "host *; adapter mlx5_0 atomic_cap=none; port";
const TWO_RAILS: &str = "host *; adapter mlx5_0; port; adapter mlx5_1; port";
/// Each origin reaches the target through another adapter.
const TWO_SUBNETS: &str = "
    host host0; adapter mlx5_0; port; adapter mlx5_1; port subnet=1
    host host1; adapter mlx5_0; port
    host *; adapter mlx5_0; port subnet=1";
const SCRAMBLED: &str = "noise scramble=30; host *; adapter mlx5_0; port";

const ALWAYS: (&str, &str) = ("osc_rdma_mode", "always");
const AUTO: (&str, &str) = ("osc_rdma_mode", "auto");
const NO_THREAD: (&str, &str) = ("mpi_async_progress", "0");
const LARGE: (&str, &str) = ("osc_rdma_connect_limit", "0");
const OR_TCP: (&str, &str) = ("btl", "self,openib,tcp");
const HINT: (&str, &str) = ("osc_rdma_acc_single_intrinsic", "true");

fn on(fabric: &Fabric, job: Job, parameters: &[(&str, &str)]) -> Job {
    let job = fabric
        .spread(job, 1)
        .env("TRUNKLINE_MCA_btl", "self,openib");
    job.parameters(parameters)
}

/// `command` is the program and its arguments.
fn job_of(command: &str, ranks: usize) -> Job {
    let mut words = command.split(' ');
    Job::compiled(words.next().unwrap())
        .args(words)
        .ranks(ranks)
}

fn check(description: &str, command: &str, ranks: usize, parameters: &[(&str, &str)]) -> Fabric {
    let fabric = Fabric::new(description);
    on(&fabric, job_of(command, ranks), parameters).assert_prints("ok\n");
    fabric
}

fn check_in_both_modes(command: &str, ranks: usize) {
    for mode in [AUTO, ALWAYS] {
        check(Fabric::INFINIBAND, command, ranks, &[mode]);
    }
}

fn atomics(fabric: &Fabric) -> u64 {
    let counters = fabric.counters("*");
    counters["fetch_adds"] + counters["compare_swaps"]
}

/// Two hosts, whose ranks share memory among themselves.
fn check_with_sm(command: &str, settings: &[&[(&str, &str)]]) {
    let Some(hosts) = Hosts::new(2) else { return };
    for parameters in settings {
        let fabric = Fabric::new(Fabric::INFINIBAND);
        let job = job_of(command, 5)
            .on(&hosts[0])
            .mca("btl", "self,sm,openib");
        let job = job.options(["-H", "host0:3,host1:2", "--map-by", "node"]);
        (fabric.carry(job).parameters(parameters)).assert_prints("ok\n");
    }
}

trunkline_tests::tests! {
    every_synchronisation_works: check_in_both_modes("collectives/windows", 3);
    origins_exclude_each_other: check_in_both_modes("windows/contention", 4);
    nobody_starves: check_in_both_modes("windows/fairness", 3);
    threads_work_side_by_side: check_in_both_modes("windows/threads", 3);
    threads_share_an_exclusive_lock: check(Fabric::INFINIBAND, "windows/shared_epoch", 2, &[AUTO]);
    queues_are_bounded: check(Fabric::INFINIBAND, "windows/queues", 2, &[AUTO]);
    segments_may_differ: check(Fabric::INFINIBAND, "windows/uneven", 4, &[LARGE, ALWAYS]);
    a_stopped_target_is_not_needed: check(SCRAMBLED, "windows/stopped 10", 4, &[NO_THREAD]);
    nor_are_atomics: check(NO_ATOMICS, "windows/stopped 10 hint", 3, &[ALWAYS]);
    a_large_window_needs_its_target_once:
        check(TWO_RAILS, "windows/stopped 10 warm", 3, &[NO_THREAD, LARGE]);
    origins_may_enter_through_different_adapters:
        check(TWO_SUBNETS, "windows/counting 2 20", 3, &[ALWAYS, OR_TCP]);
    origins_exclude_those_that_share_memory:
        check_with_sm("windows/contention", &[&[ALWAYS], &[LARGE]]);
    updates_are_atomic_against_those_in_shared_memory:
        check_with_sm("windows/counting 2 20", &[&[AUTO], &[NO_THREAD], &[HINT]]);
}

#[test]
fn origins_without_an_adapter_share_the_window() {
    let description = "host host2; host *; adapter mlx5_0; port";
    check(description, "windows/contention", 4, &[ALWAYS, OR_TCP]);
    check(
        description,
        "windows/counting 2 20",
        4,
        &[NO_THREAD, OR_TCP],
    );
    check(description, "windows/counting 2 20", 4, &[HINT, OR_TCP]);
}

#[test]
fn only_the_hint_brings_in_the_adapters_atomics() {
    for description in [Fabric::INFINIBAND, GLOBAL] {
        let fabric = check(description, "windows/stopped 10 hint", 3, &[NO_THREAD]);
        assert!(atomics(&fabric) > 0);
    }
    for description in [TWO_SUBNETS, GLOBAL] {
        let fabric = check(description, "windows/counting 2 20 hint", 3, &[OR_TCP]);
        assert!(atomics(&fabric) > 0);
    }
    assert_eq!(atomics(&check(GLOBAL, "windows/counting 2 5", 3, &[])), 0);
}

#[test]
fn a_target_without_a_queue_pair_for_itself_does_without_atomics() {
    let description = "host host0; adapter mlx5_0; port; host *; adapter mlx5_0; port";
    let fabric = Fabric::new(description);
    fabric.control("fail host0 ibv_create_qp 3 1000");
    let job = on(&fabric, job_of("windows/counting 1 5 hint", 2), &[]);
    assert_eq!(job.run().success().stdout, "ok\n");
}

fn costs(parameters: &[(&str, &str)]) -> Vec<String> {
    let fabric = Fabric::new(Fabric::INFINIBAND);
    let job = Job::new(Fabric::compile("verbs/window_costs.c")).ranks(2);
    let job = on(&fabric, job, parameters).mca("btl_openib_max_eager_rdma", "0");
    let stdout = job.run().quiet_success().stdout;
    stdout.lines().map(str::to_owned).collect()
}

#[test]
fn an_access_takes_few_work_requests_and_no_message() {
    let mut expected = [
        "lock writes=1 reads=1",
        "put writes=1",
        "get reads=1",
        "add writes=3 reads=2",
        "swap writes=3 reads=2",
        "unlock writes=1 reads=1",
        "exclusive add writes=1 reads=1",
        "burst writes=1000",
    ];
    assert_eq!(costs(&[NO_THREAD]), expected);
    let auto = costs(&[AUTO]);
    assert_eq!(auto[..7], expected[..7]);
    assert!(auto[7].starts_with("burst writes=32 sends="), "{auto:?}");
    (expected[3], expected[4]) = ("add fetch_adds=1", "swap compare_swaps=1");
    expected[6] = "exclusive add fetch_adds=1";
    assert_eq!(costs(&[NO_THREAD, HINT]), expected);
    for line in costs(&[("osc_rdma_mode", "never")]) {
        assert!(line.contains("sends") && !line.contains("writes"), "{line}");
    }
}

fn with_faults(description: &str, arguments: &str) -> (Fabric, Job) {
    let fabric = Fabric::new(description);
    let job = Job::new(Fabric::compile("verbs/window_faults.c")).ranks(3);
    let job = on(&fabric, job.args(arguments.split(' ')), &[ALWAYS]);
    (fabric, job.mca("btl_openib_max_eager_rdma", "0"))
}

fn survives(description: &str, arguments: &str, parameters: &[(&str, &str)]) {
    let (_fabric, job) = with_faults(description, arguments);
    let outcome = job.parameters(parameters).run().success();
    assert_eq!(outcome.stdout, "ok\n");
    outcome.assert_stderr_has(&["lost its link"]);
}

const ARRIVING: &str = "noise lose_ack=100; host *; adapter mlx5_0; port";

trunkline_tests::tests! {
    any_request_may_be_refused: survives(Fabric::INFINIBAND, "refuse 1 40", &[]);
    any_request_may_be_lost: survives(Fabric::INFINIBAND, "break 1 40", &[]);
    any_answer_may_be_lost: survives(ARRIVING, "break 1 40", &[]);
}

#[test]
fn a_rail_may_be_cut_in_the_middle_of_an_epoch() {
    let quickly = ("btl_openib_ib_timeout", "12");
    let two_rails = format!("noise lose_ack=100; {TWO_RAILS}");
    survives(&two_rails, "cut 20 21", &[quickly]);
    survives(ARRIVING, "cut 5 5", &[quickly, OR_TCP]);
}

#[test]
fn a_lost_atomic_is_an_error_that_names_the_hint() {
    let (_fabric, job) = with_faults(ARRIVING, "break 1 40 hint");
    job.assert_fails(&["failed during an atomic update", "acc_single_intrinsic"]);
}

#[test]
fn a_deadlock_on_locks_is_named() {
    let fabric = Fabric::new(Fabric::INFINIBAND);
    let phrases = ["mpirun: deadlock:", "in MPI_Win_lock"];
    on(&fabric, job_of("windows/deadlock", 3), &[]).assert_fails(&phrases);
}
