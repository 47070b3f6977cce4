//! Parameters and variables that are meant for other MPI libraries.

use trunkline_tests::{Job, Outcome, compile_under, copy_prefix, run, scratch};

use crate::{mpirun, write};

fn hello(options: &str) -> Job {
    Job::compiled("hello.c")
        .ranks(3)
        .options(options.split_whitespace())
}

#[track_caller]
fn assert_one_notice(outcome: &Outcome, phrases: &[&str]) {
    let notices: Vec<_> = outcome
        .stderr
        .lines()
        .filter(|it| it.contains("ignoring"))
        .collect();
    let is_complete = |notice: &str| phrases.iter().all(|phrase| notice.contains(phrase));
    assert!(
        matches!(notices[..], [notice] if is_complete(notice)),
        "{outcome}"
    );
}

#[test]
fn components_of_open_mpi_give_way_to_the_best_transports() {
    for (options, phrases) in [
        (
            "--mca pml ucx --mca btl ^vader,tcp,openib,uct",
            &["pml=ucx", "btl=^vader"][..],
        ),
        ("--mca btl ^vader,tcp,openib,uct", &["btl=^vader"]),
        (
            "--mca pml cm --mca mtl psm2 --mca btl self",
            &["pml=cm", "mtl=psm2"],
        ),
        ("--mca btl self,uct", &["btl=self,uct"]),
    ] {
        let outcome = hello(options).options(["--explain"]).run().success();
        assert_one_notice(&outcome, phrases);
        outcome.assert_stderr_has(&["chosen    sm"]);
    }
    hello("--mca pml ucx,ob1").run().quiet_success();
    hello("--mca pml pigeon").assert_fails(&["pigeon", "choose from"]);
}

#[test]
fn a_sites_choice_of_ucx_leaves_the_users_transports_alone() {
    let job = hello("--mca btl self,tcp --explain").env("OMPI_MCA_pml", "ucx");
    let outcome = job.run().success();
    assert_one_notice(&outcome, &["OMPI_MCA_pml"]);
    outcome.assert_stderr_has(&["chosen    tcp"]);
}

#[test]
fn ignored_settings_get_one_notice() {
    let network = hello("-x UCX_NET_DEVICES=mlx5_0:1").env("I_MPI_FABRICS", "shm:ofi");
    let phrases = ["UCX_NET_DEVICES=mlx5_0:1", "I_MPI_FABRICS", "--mca btl"];
    assert_one_notice(&network.run().success(), &phrases);
    let placement = hello("--mca hwloc_base_cpu_list 0,1 -genv I_MPI_PIN_DOMAIN omp");
    let placement = placement.env("HYDRA_BINDING", "rr");
    let phrases = [
        "I_MPI_PIN_DOMAIN=omp",
        "HYDRA_BINDING",
        "hwloc_base_cpu_list",
        "--cpu-set",
    ];
    assert_one_notice(&placement.run().success(), &phrases);
    let fabric = hello("-x FI_PROVIDER=tcp").run().success();
    assert_one_notice(&fabric, &["FI_PROVIDER=tcp", "--mca pml cm"]);
    hello("--mca rmaps_base_no_oversubscribe 0 --mca rmaps ^seq")
        .env("I_MPI_DEBUG", "5")
        .run()
        .quiet_success();
}

#[test]
fn each_program_keeps_its_own_exports() {
    let options = "--mca mca_base_env_list B=listed;C -x A=1 -x D=all -n 1 sh show \
                   : -x A=2 -n 1 sh show";
    let folder = scratch();
    write(folder.path(), "show", "echo $PMI_RANK $A $B $D");
    let outcome = run(&mut mpirun(folder.path(), options)).quiet_success();
    outcome.assert_lines(&["0 1 listed all", "1 2 listed all"]);
}

#[test]
fn the_override_file_beats_the_command_line() {
    let folder = scratch();
    let prefix = folder.path().join("prefix");
    copy_prefix(&prefix);
    let program = compile_under(&prefix, "hello.c");
    write(
        &prefix,
        "etc/openmpi-mca-params-override.conf",
        "btl = self,tcp\n",
    );
    let job = Job::under(&prefix, &program)
        .mca("btl", "self,sm")
        .options(["--explain"]);
    let outcome = job.run().success();
    outcome.assert_stderr_has(&["chosen    tcp"]);
    let notices = outcome.stderr.matches("is overridden by btl=self,tcp");
    assert_eq!(notices.count(), 1, "{outcome}");
}
