//! Decides, for `Registry::unknown`, whether a setting that no parameter took is a typing mistake
//! or is meant for Open MPI, the launcher or a component that was not loaded.

use std::collections::HashSet;
use std::fmt;

use crate::{Setting, Source};

/// Frameworks and families that belong to Open MPI or to the launcher, never to a rank.
const FOREIGN_FAMILIES: &str = "accelerator allocator backtrace bml btl_base coll_adapt \
    coll_basic coll_base coll_cuda coll_fca coll_han coll_hcoll coll_inter coll_libnbc coll_ml \
    coll_sm coll_sync coll_tuned coll_ucc common compress crs dl errmgr ess fbtl fcoll filem fs \
    gds grpcomm hook hwloc if io iof mca_base mca_component memchecker memory mpi mpirun mpool \
    mtl_base odls ompi oob op opal orte osc oshmem part patcher plm pmix pml_base prte psec ptl \
    ras rcache regx rmaps rml routed rtc schizo scoll sharedfp shmem smsc spml sshmem state \
    threads topo vprotocol";

/// Open MPI's knobs for components that we have too, and what its launcher tells its ranks.
const FOREIGN_NAMES: &str = "coll mtl bml_base_verbose mtl_base_verbose \
    btl_sm_backing_directory btl_sm_fbox_max btl_sm_fbox_size \
    btl_sm_fbox_threshold btl_sm_max_inline_send btl_sm_segment_size btl_sm_single_copy_mechanism \
    btl_sm_use_knem btl_tcp_disable_family btl_tcp_endpoint_cache btl_tcp_links \
    btl_tcp_port_min_v6 btl_tcp_port_range_v6 btl_tcp_progress_thread btl_tcp_rcvbuf \
    btl_tcp_sndbuf btl_tcp_use_nagle btl_tcp_warn_all_unfound_interfaces btl_openib_allow_ib \
    btl_openib_cpc_exclude btl_openib_cpc_include btl_openib_ib_retry_count btl_openib_ib_timeout \
    btl_openib_ipaddr_exclude btl_openib_ipaddr_include \
    btl_openib_receive_queues btl_openib_use_eager_rdma btl_openib_want_cuda_gdr \
    btl_openib_want_fork_support btl_openib_warn_default_gid_prefix \
    btl_openib_warn_no_device_params_found btl_openib_warn_nonexistent_if \
    mtl_ofi_provider_exclude pml_ob1_max_rdma_per_request pml_ob1_max_send_per_range \
    pml_ob1_priority pml_ob1_recv_pipeline_depth pml_ob1_send_pipeline_depth \
    pml_ob1_unexpected_limit pml_ob1_use_all_rdma PREFIXES cpu_type initial_wdir num_procs";

/// Endings that Open MPI gives to the parameters of every transport.
const FOREIGN_ENDINGS: &str = "_eager_limit _flags _free_list_inc _free_list_max _free_list_num \
    _get_limit _max_send_size _min_rdma_pipeline_size _put_limit _rdma_pipeline_frag_size \
    _rdma_pipeline_send_length";

/// What can be set for each module of a transport, with the module's name as a further ending.
const MODULE_FIGURES: &str = "bandwidth eager_limit exclusivity latency rdma_threshold";

/// Frameworks whose parameters exist only while their component is loaded.
const PLUGGABLE_FRAMEWORKS: [&str; 3] = ["btl", "mtl", "pml"];

/// Comparing names is quadratic, and nobody reads more warnings than this.
const MAX_REPORTED: usize = 32;

/// A setting that no declared parameter takes. Its `Display` is the whole message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unknown {
    /// The name, as the user spelt it.
    pub name: String,
    /// Where it was set.
    pub source: Source,
    /// The most similar declared name.
    pub nearest: Option<String>,
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "unknown parameter {:?} (from {})",
            self.name, self.source
        )?;
        match &self.nearest {
            Some(nearest) => write!(f, "; the nearest is {nearest}"),
            None => Ok(()),
        }
    }
}

pub(crate) fn find(settings: &[Setting], declared: &[&str]) -> Vec<Unknown> {
    let mut seen = HashSet::new();
    (settings.iter())
        .filter(|setting| !declared.iter().any(|name| setting.sets(name)))
        .filter(|setting| seen.insert(&setting.name))
        .filter_map(|setting| judge(setting, declared))
        .take(MAX_REPORTED)
        .collect()
}

fn judge(setting: &Setting, declared: &[&str]) -> Option<Unknown> {
    let name = setting.name.replacen("btl_vader_", "btl_sm_", 1);
    if FOREIGN_NAMES.split(' ').any(|foreign| foreign == name)
        || is_for_another_module(&name, declared)
    {
        return None;
    }
    let folded = name.to_ascii_lowercase();
    // Nearly any name may be somebody else's, but not one that is a slip away from ours.
    let is_slip = |real: &&str| {
        real.len().abs_diff(name.len()) <= 1 && strsim::osa_distance(real, &folded) <= 1
    };
    let nearest = match declared.iter().copied().find(is_slip) {
        None if is_foreign(&name) || is_for_absent_component(&name, declared) => return None,
        None => (declared.iter().copied()).min_by_key(|real| strsim::osa_distance(real, &folded)),
        slip => slip,
    };
    Some(Unknown {
        name: setting.name.clone(),
        source: setting.source.clone(),
        nearest: nearest.map(str::to_owned),
    })
}

fn is_in_family(name: &str, family: &str) -> bool {
    (name.strip_prefix(family)).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
}

fn is_foreign(name: &str) -> bool {
    FOREIGN_FAMILIES
        .split(' ')
        .any(|family| is_in_family(name, family))
        || (name.starts_with("btl_") && FOREIGN_ENDINGS.split(' ').any(|end| name.ends_with(end)))
}

/// `btl_tcp_latency_eth1` is no slip for `btl_tcp_latency_eth0`: another host may have it.
fn is_for_another_module(name: &str, declared: &[&str]) -> bool {
    let own = name.strip_prefix("btl_").and_then(|it| it.split_once('_'));
    let is_figure = |own| (MODULE_FIGURES.split(' ')).any(|figure| is_in_family(own, figure));
    own.is_some_and(|(_, own)| is_figure(own)) && !is_for_absent_component(name, declared)
}

fn is_for_absent_component(name: &str, declared: &[&str]) -> bool {
    let mut parts = name.splitn(3, '_');
    let (Some(framework), Some(component), Some(_)) = (parts.next(), parts.next(), parts.next())
    else {
        return false;
    };
    let family = format!("{framework}_{component}");
    PLUGGABLE_FRAMEWORKS.contains(&framework)
        && !declared.iter().any(|real| is_in_family(real, &family))
}
