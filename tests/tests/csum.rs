//! The PML csum, on sound rails and on one that flips bits.

use trunkline_tests::{Job, Plugin, check_collectives, check_imb, check_point_to_point};

const NOTICE: &str = "received damaged data";

fn everything_passes(btl: &str) {
    let checked = |job: Job| job.mca("pml", "csum").mca("btl", btl);
    check_point_to_point(3, checked);
    check_collectives(3, checked);
    check_imb(2, checked);
}

/// A rail that damages one in `every` of `place`.
struct Noisy {
    plugin: Plugin,
    place: &'static str,
    every: u32,
}

impl Noisy {
    fn new(place: &'static str, every: u32) -> Self {
        let plugin = Plugin::in_c("pipe", "tests/programs/plugins/noisy.c");
        Self {
            plugin,
            place,
            every,
        }
    }

    fn carry(&self, job: Job, pml: &str) -> Job {
        let job = self.plugin.carry(job).mca("pml", pml);
        job.env("DAMAGE", self.place)
            .env("DAMAGE_EVERY", self.every.to_string())
    }

    fn traffic(&self, pml: &str) -> Job {
        self.carry(Job::compiled("network/traffic.c"), pml)
    }

    #[track_caller]
    fn assert_is_repaired_and_named_once(&self) {
        let outcome = self.traffic("csum").ranks(3).run().success();
        assert_eq!(outcome.stdout, "ok over pipe\n");
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
        outcome.assert_stderr_has(&[NOTICE, "over pipe"]);
    }
}

fn passing_damage_is_repaired(place: &'static str, often: u32, seldom: u32) {
    Noisy::new(place, often).assert_is_repaired_and_named_once();
    // These programs have thousands of frames in flight, and each hit repeats all that follow it.
    let noisy = Noisy::new(place, seldom);
    check_point_to_point(2, |job| noisy.carry(job, "csum"));
}

trunkline_tests::tests! {
    damaged_headers_are_sent_again: passing_damage_is_repaired("headers", 12, 400);
    damaged_payloads_are_sent_again: passing_damage_is_repaired("payloads", 12, 400);
    damaged_direct_copies_are_sent_again: passing_damage_is_repaired("copies", 2, 3);
    frames_replace_direct_copies_that_always_fail:
        Noisy::new("copies", 1).assert_is_repaired_and_named_once();
    everything_passes_over_sm: everything_passes("self,sm");
    everything_passes_over_tcp: everything_passes("self,tcp");
}

#[test]
fn lasting_damage_is_an_error_and_never_wrong_data() {
    for place in ["headers", "payloads"] {
        let outcome = Noisy::new(place, 1).traffic("csum").run();
        let outcome = outcome.failure(&["keeps reaching", "damaged over pipe"]);
        assert!(!outcome.stderr.contains("is wrong"), "{outcome}");
    }
}

#[test]
fn without_csum_the_damage_reaches_the_program() {
    Noisy::new("copies", 1)
        .traffic("ob1")
        .assert_fails(&["is wrong"]);
}
