//! What every transport must pass, over native InfiniBand and over RoCE.

use trunkline_tests::hosts::Hosts;
use trunkline_tests::{Fabric, Job, check_collectives, check_point_to_point, prefix, run, tool};

fn conformance(description: &str) {
    let fabric = Fabric::new(description);
    let plugin = prefix().join("lib/trunkline/mca_btl_openib.so");
    let mut kit = tool("trunkline-info");
    let outcome = run(fabric.enter(&mut kit).arg("--check-plugin").arg(plugin)).quiet_success();
    outcome.assert_stdout_has(&["ok       sleeping", "ok       rdma", "ok       one-sided"]);
}

fn programs(description: &str, check: impl Fn(&dyn Fn(Job) -> Job)) {
    let fabric = Fabric::new(description);
    check(&|job| fabric.spread(job, 1).mca("btl", "self,openib"));
    for host in ["host0", "host1", "host2"] {
        assert!(fabric.counters(host)["rc_requests"] > 0, "{host}");
    }
}

trunkline_tests::tests! {
    conformance_on_infiniband: conformance(Fabric::INFINIBAND);
    conformance_on_roce: conformance(Fabric::ROCE);
    point_to_point_on_infiniband: programs(Fabric::INFINIBAND, |on| check_point_to_point(3, on));
    point_to_point_on_roce: programs(Fabric::ROCE, |on| check_point_to_point(3, on));
    collectives_on_infiniband: programs(Fabric::INFINIBAND, |on| check_collectives(3, on));
    collectives_on_roce: programs(Fabric::ROCE, |on| check_collectives(3, on));
}

#[test]
fn ranks_on_other_hosts_use_the_adapters_of_their_hosts() {
    let Some(hosts) = Hosts::new(2) else { return };
    let fabric = Fabric::new(Fabric::INFINIBAND);
    let job = Job::compiled("verbs/exchange.c").across(&hosts);
    fabric.carry(job).assert_prints("ok over openib\n");
    for host in hosts.iter() {
        assert!(fabric.counters(host.name())["rc_requests"] > 0);
    }
}
