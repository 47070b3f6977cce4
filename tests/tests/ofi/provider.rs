//! A provider of some libfabric, and the checks that every usable one must pass.

use std::env;
use std::ffi::OsStr;
use std::rc::Rc;
use std::time::Duration;
use trunkline_tests::hosts::Hosts;
use trunkline_tests::{
    Job, Outcome, check_collectives, check_point_to_point, prefix, run_within, tool,
};

const DEADLINE: Duration = Duration::from_secs(240);

/// Whether `cargo xtask suites` runs the tests, and not CI.
pub fn is_whole() -> bool {
    env::var_os("TRUNKLINE_WHOLE_SUITES").is_some()
}

/// What a process needs to use it.
#[derive(Clone, Default)]
pub struct Provider {
    variables: Vec<(String, String)>,
    /// The only host that has it, if this machine does not.
    host: Option<Rc<Hosts>>,
}

impl Provider {
    /// One of the machine's own libfabric.
    pub fn named(name: &str) -> Self {
        (Self::default().mca("pml", "cm")).mca("mtl_ofi_provider_include", name)
    }

    pub fn env(mut self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        let value = value.as_ref().to_string_lossy();
        self.variables.retain(|(earlier, _)| earlier != variable);
        self.variables
            .push((variable.to_owned(), value.into_owned()));
        self
    }

    pub fn mca(self, name: &str, value: &str) -> Self {
        self.env(&format!("TRUNKLINE_MCA_{name}"), value)
    }

    pub fn on(self, host: Hosts) -> Self {
        let host = Some(Rc::new(host));
        Self { host, ..self }
    }

    pub fn carry(&self, job: Job) -> Job {
        let job = match &self.host {
            Some(host) => job.on(&host[0]),
            None => job,
        };
        let export = |(variable, value): &(_, _)| ["-x".to_owned(), format!("{variable}={value}")];
        job.options(self.variables.iter().flat_map(export))
            .deadline(DEADLINE)
    }

    pub fn job(&self, program: &str) -> Job {
        self.carry(Job::compiled(program))
    }

    pub fn explain(&self) -> Outcome {
        self.job("hello.c").options(["--explain"]).run().success()
    }

    pub fn run_kit(&self) -> Outcome {
        let plugin = prefix().join("lib/trunkline/mca_mtl_ofi.so");
        let mut kit = tool("trunkline-info");
        if let Some(host) = &self.host {
            host[0].enter(&mut kit);
        }
        kit.envs(self.variables.clone());
        kit.arg("--check-plugin").arg(plugin);
        run_within(&mut kit, DEADLINE)
    }

    fn check_conformance(&self) {
        let outcome = self.run_kit().success();
        outcome.assert_stdout_has(&["ok       truncation", "ok       many receives"]);
    }

    /// Runs a few programs of checked traffic, or all of them and the conformance kit.
    pub fn check_semantics(&self) {
        let assert_ok = |program| {
            let outcome = self.job(program).ranks(3).run().success();
            assert!(outcome.stdout.lines().any(|line| line == "ok"), "{outcome}");
        };
        if !is_whole() {
            return ["p2p/matching", "p2p/modes"]
                .into_iter()
                .for_each(assert_ok);
        }
        self.check_conformance();
        check_point_to_point(3, |job| self.carry(job));
        check_collectives(3, |job| self.carry(job));
        assert_ok("collectives/windows");
    }

    /// Checks that it has this name, and carries MPI with each layout of tags that it can have.
    pub fn check(&self, name: &str) {
        let explained = self.explain().to_string();
        let line = format!("provider: {name},");
        assert!(explained.contains(&line), "{explained}");
        if !is_whole() {
            return self.check_conformance();
        }
        self.check_semantics();
        if explained.contains("the source in completion data") {
            (self.clone().mca("mtl_ofi_tag_mode", "ofi_tag_1")).check_semantics();
        }
    }

    /// Runs `strangers.c`, if this machine can make hosts.
    pub fn meet_strangers(&self) -> Option<Outcome> {
        let hosts = Hosts::new(6)?;
        let job = self.job("ofi/strangers").ranks(6).across(&hosts);
        let outcome = job.options(["--map-by", "node"]).run().success();
        assert_eq!(outcome.stdout, "ok\n");
        Some(outcome)
    }
}
