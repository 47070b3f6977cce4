//! Says how we treat each option in the manuals of Open MPI 4.1 and 5, and of MPICH's and Intel's
//! Hydra.

use Treatment::{Means, Needless, Refused, Works};

/// What `mpirun` does with an option.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    /// It is one of [`super::Options`].
    Works,
    /// It stands for these words, with its value in place of `{}`.
    Means(&'static str),
    /// It asks for what happens anyway, or for the other launcher's diagnostics.
    Needless,
    /// The job would not be what was asked for. The text says what to do instead.
    Refused(&'static str),
}

const DEBUGGER: Treatment = Refused(
    "start mpirun under a parallel debugger, write `mpirun -n 2 xterm -e gdb ./app`, or attach gdb to a rank",
);
const WRAPPER: Treatment =
    Refused("put the tool before the program, as in `mpirun -n 1 TOOL ./app : -n 3 ./app`");
const RECOVERY: Treatment =
    Refused("no rank is restarted; with --with-ft ulfm, the program can spawn a replacement");
const PERSISTENT: Treatment =
    Refused("every job starts its own daemons; name the hosts with -H or --hostfile");
const NAME_SERVER: Treatment =
    Refused("names are published within one job; give other jobs the port's name through a file");
const XML: Treatment = Refused("write --output tag, or --output dir=DIR");
const EDIT_VARIABLE: Treatment =
    Refused("write -x NAME=VALUE, or start the program through env, as in `env -u NAME ./app`");

/// The names, without dashes; a sample of each value that follows; and the treatment.
#[rustfmt::skip]
pub const OPTIONS: &[(&str, &[&str], Treatment)] = &[
    // Programs.
    ("n np c", &["2"], Works),
    ("app configfile", &["file"], Works),
    ("wdir wd path", &["/tmp"], Works),
    ("gwdir", &["/tmp"], Means("--wdir {}")),
    ("gpath", &["/tmp"], Means("--path {}")),
    ("soft", &["1:4"], Refused("write -n COUNT")),
    ("arch", &["x86_64"], Refused("name suitable hosts with -H")),
    ("file", &["file"], Refused("write -configfile FILE")),
    ("pset", &["name"], Refused("tell programs apart by MPI_APPNUM")),
    ("index-argv-by-rank", &[], Refused("let a wrapper script read $PMI_RANK")),
    ("set-cwd-to-session-dir", &[], Refused("write --wdir DIR")),
    ("preload-binary", &[], Refused("copy the program to every host, or to a shared folder")),
    ("preload-files", &["file"], Refused("copy the files to every host, or to a shared folder")),
    ("s", &[], Refused("write --stdin RANK for one reader, or `sh -c './app <FILE'` for all; no program is copied to other hosts")),
    // Parameters and variables.
    ("mca gmca omca prtemca pmixmca", &["name", "1"], Works),
    ("gomca gpmixmca gprtemca", &["name", "1"], Means("--mca {} {}")),
    ("tune", &["file"], Works),
    ("am amca", &["file"], Means("--tune {}")),
    ("x genvlist envlist", &["A"], Works),
    ("genv env", &["A", "1"], Works),
    ("genvall envall genvnone envnone", &[], Works),
    ("set-env", &["A=1"], Means("-x {}")),
    ("unset-env genvexcl envexcl", &["A"], EDIT_VARIABLE),
    ("genvuser envuser fwd-environment", &[], Means("--genvall")),
    ("prepend-env append-env prepend-envar append-envar", &["A", "1"], EDIT_VARIABLE),
    ("iface", &["eth0"], Works),
    ("usize", &["8"], Works),
    ("memory-alloc-kinds gpu-support", &["false"], Needless),
    ("noconf v6 6", &[], Needless),
    ("ilp64", &[], Refused("compile the program with 4-byte integers")),
    ("rdma RDMA dapl DAPL ib IB ofi OFI tmi TMI mx MX psm PSM psm2 PSM2", &[],
     Refused("leave it out for the best transports, or choose them with --mca btl")),
    ("initial-errhandler", &["mpi_errors_return"], Refused("call MPI_Comm_set_errhandler after MPI_Init")),
    // Hosts.
    ("H host hosts", &["a,b"], Works),
    ("f hostfile machinefile", &["file"], Works),
    ("hostlist", &["a,b"], Means("--host {}")),
    ("machine", &["file"], Means("--hostfile {}")),
    ("default-hostfile", &["file"], Means("--mca prte_default_hostfile {}")),
    ("add-host add-hostfile", &["a"], PERSISTENT),
    ("hosts-group", &["a[1-2]"], Refused("list the hosts, as in -hosts a1,a2")),
    ("order-nodes", &["ascending"], Refused("list the hosts in the order that you want")),
    ("hetero-nodes hybrid-hosts do-not-resolve use-regexp disable-hostname-propagation", &[], Needless),
    ("localhost", &["a"], Needless),
    ("rmk", &["pbs"], Needless),
    // Placement.
    ("N npernode ppn perhost cpus-per-proc cpus-per-rank", &["2"], Works),
    ("map-by rank-by bind-to", &["core"], Works),
    ("mapby", &["node"], Means("--map-by {}")),
    ("rankby", &["node"], Means("--rank-by {}")),
    ("bindto", &["core"], Means("--bind-to {}")),
    ("rankfile rf", &["file"], Works),
    ("cpu-set cpu-list", &["0,2-3"], Works),
    ("nolocal nooversubscribe oversubscribe use-hwthread-cpus", &[], Works),
    ("skip-launch-node", &[], Means("--nolocal")),
    ("pernode", &[], Means("-N 1")),
    ("grr", &["2"], Means("-N {}")),
    ("npersocket", &["2"], Means("--map-by ppr:{}:socket")),
    ("ppr", &["2:socket"], Means("--map-by ppr:{}")),
    ("bynode rr", &[], Means("--map-by node")),
    ("byslot bycore", &[], Means("--map-by slot")),
    ("bysocket", &[], Means("--map-by socket")),
    ("bind-to-core", &[], Means("--bind-to core")),
    ("bind-to-socket", &[], Means("--bind-to socket")),
    ("bind-to-none", &[], Means("--bind-to none")),
    ("binding cpu-bind", &["cell=core"], Refused("write --bind-to UNIT[:COUNT] or --bind-to user:0,2")),
    ("rankmap", &["0,1"], Refused("list a host for each rank in a file, and write --map-by seq:file=FILE")),
    ("cf cartofile", &["file"], Refused("write --rankfile FILE")),
    ("membind", &["bind:0"], Refused("start the program through numactl, as in `numactl --membind 0 ./app`")),
    ("gpus-per-proc", &["1"], Refused("let a wrapper script choose devices by $MPI_LOCALRANKID")),
    ("topolib", &["hwloc"], Needless),
    // What is shown.
    ("report-bindings display-map print-rank-map", &[], Works),
    ("display", &["map,allocation"], Works),
    ("display-devel-map display-diffable-map output-proctable", &[], Means("--display map")),
    ("display-allocation display-devel-allocation", &[], Means("--display allocation")),
    ("display-comm display-comm-finalize prot", &[], Means("--explain")),
    ("display-topo", &[], Refused("run lstopo or lscpu")),
    ("do-not-launch", &[], Refused("run `true` as the program, with --display map")),
    ("report-pid", &["-"], Refused("take the shell's $! after starting mpirun with &")),
    ("info", &[], Refused("run trunkline-info")),
    ("q quiet v verbose d debug-devel debug-daemons debug-daemons-file leave-session-attached \
      show-progress print-all-exitcodes profile silent-abort no-ready-msg", &[], Needless),
    // Input and output.
    ("stdin", &["0"], Works),
    ("output", &["tag,timestamp,dir=out:nocopy"], Works),
    ("output-filename outfile-pattern errfile-pattern prepend-pattern", &["out.%r"], Works),
    ("tag-output l prepend-rank", &[], Works),
    ("output-directory", &["out"], Means("--output dir={}")),
    ("outfile", &["out"], Means("--outfile-pattern {}")),
    ("errfile", &["err"], Means("--errfile-pattern {}")),
    ("timestamp-output prepend-timestamp", &[], Means("--output timestamp")),
    ("merge-stderr-to-stdout", &[], Means("--output merge-stderr-to-stdout")),
    ("ordered-output", &[], Needless),
    ("stream-buffering", &["0"], Refused("start the program through stdbuf, as in `stdbuf -o0 ./app`")),
    ("xml", &[], XML),
    ("xml-file", &["file"], XML),
    // Reaching other hosts.
    ("launcher bootstrap launcher-exec bootstrap-exec", &["ssh"], Works),
    ("bootstrap-exec-args", &["-v"], Means("--mca plm_rsh_args {}")),
    ("r rsh", &["ssh"], Means("--launcher-exec {}")),
    ("branch-count tree-width", &["8"], Means("--mca routed_radix {}")),
    ("prefix", &["/opt/trunkline"], Works),
    ("launch-agent", &["orted"], Refused("write --prefix DIR, or --launcher-exec COMMAND")),
    ("enable-x", &[], Refused("forward X yourself, and write -x DISPLAY")),
    ("allow-run-as-root", &[], Works),
    ("noprefix no-app-prefix enable-mpirun-prefix-by-default disable-x novm pmi-port \
      enable-orterun-prefix-by-default enable-prte-prefix-by-default enable-instant-on-support \
      fwd-mpirun-port set-sid pmi-aggregate pmi-noaggregate", &[], Needless),
    ("pmix-prefix app-pmix-prefix tmpdir", &["/tmp"], Needless),
    ("personality", &["ompi"], Needless),
    ("demux pmi-connect", &["poll"], Needless),
    ("dvm terminate system-server", &[], PERSISTENT),
    ("hnp max-vm-size singleton keepalive report-events", &["1"], PERSISTENT),
    ("ompi-server nameserver report-uri", &["file"], NAME_SERVER),
    // Failures and debugging.
    ("timeout", &["60"], Works),
    ("spawn-timeout", &["60"], Means("--mca plm_start_timeout {}")),
    ("report-state-on-timeout get-stack-traces disable-recovery enable-auto-cleanup", &[], Needless),
    ("with-ft", &["ulfm"], Works),
    ("enable-recovery disable-auto-cleanup dac", &[], Means("--with-ft ulfm")),
    ("continuous report-child-jobs-separately", &[], RECOVERY),
    ("max-restarts", &["1"], RECOVERY),
    ("ckpointlib ckpoint-prefix ckpoint-interval ckpoint-num", &["1"], Refused("let the program write its own checkpoints")),
    ("runtime-options rtos", &["recoverable"], Refused("write --timeout SECONDS for a limit, or --with-ft ulfm to go on when a rank dies")),
    ("forward-signals", &["SIGUSR1"], Refused("leave it out; SIGUSR1, SIGUSR2, SIGALRM and SIGTSTP are always passed on")),
    ("debug tv gdb gdb-ia stop-on-exec stop-in-init stop-in-app", &[], DEBUGGER),
    ("debugger xterm tva gdba gdb-args", &["0"], DEBUGGER),
    ("gtool gtoolfile exec-agent", &["tool"], WRAPPER),
    ("aps mps trace trace-pt2pt trace-collectives trace-imbalance check_mpi", &[], Refused("write --report FILE.html for a profile of the job")),
];

/// How many values follow the option `name`, and its treatment.
pub fn find(name: &str) -> Option<(usize, Treatment)> {
    let is_named = |names: &str| names.split(' ').any(|other| other == name);
    let row = OPTIONS.iter().find(|(names, ..)| is_named(names));
    row.map(|&(_, values, treatment)| (values.len(), treatment))
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;
    use crate::cli::{command, parse::parse_with};

    /// The whole outcome of parsing `options` before a program, as text.
    fn parsed(options: &[String]) -> Result<String, String> {
        let reads_file = matches!(options.first(), Some(it) if it.ends_with("-app") || it.ends_with("-configfile"));
        let program = (!reads_file).then(|| "./app".to_owned());
        let words = options.iter().chain(&program).map(OsString::from);
        let line = parse_with(&mut command(), &words.collect::<Vec<_>>(), &|_| {
            Ok("./app".into())
        });
        let line = line.map_err(|error| error.to_string())?;
        assert_eq!(line.programs[0].command, ["./app"], "{options:?}");
        Ok(format!("{:?} {:?}", line.options, line.programs))
    }

    #[test]
    fn every_option_is_treated_as_the_table_says() {
        let plain = parsed(&[]).unwrap();
        for &(names, values, treatment) in OPTIONS {
            for name in names.split(' ') {
                assert_eq!(
                    find(name),
                    Some((values.len(), treatment)),
                    "{name} is listed twice"
                );
                for dashes in &["-", "--"][..name.len().min(2)] {
                    let mut words = vec![format!("{dashes}{name}")];
                    words.extend(values.iter().map(|&value| value.to_owned()));
                    let outcome = parsed(&words);
                    match treatment {
                        Works => assert!(outcome.is_ok(), "{name}: {outcome:?}"),
                        Means(_) => assert_ne!(outcome.expect(name), plain, "{name}"),
                        Needless => assert_eq!(outcome.expect(name), plain, "{name}"),
                        Refused(remedy) => {
                            let error = outcome.expect_err(name);
                            assert!(
                                error.contains(&words[0]) && error.contains(remedy),
                                "{error}"
                            );
                        }
                    }
                }
            }
        }
    }
}
