//! Handles the settings by which other MPI libraries choose their network. The runtime calls
//! `replace_foreign_components` before it opens any component, and prints `notices` afterwards.

use std::env;
use std::ffi::OsString;

use crate::{Registry, Selection, Setting};

/// Open MPI's components that Trunkline lacks, by framework.
const PMLS: &[&str] = &["ucx", "yalla", "pami"];
const MTLS: &[&str] = &["psm", "psm2", "mxm", "portals4"];
const BTLS: &[&str] = &["uct", "ofi", "usnic", "ugni", "portals4", "scif", "smcuda"];

/// Only those who count on UCX leave out all of these.
const LEFT_TO_UCX: [&str; 4] = ["sm", "tcp", "openib", "uct"];

const DEVICES: &str = "--mca btl_openib_if_include or btl_tcp_if_include";
const TRANSPORTS: &str = "--mca btl";
const PROVIDER: &str = "--mca pml cm --mca mtl_ofi_provider_include";
const PORTS: &str = "--mca btl_tcp_port_min_v4 and btl_tcp_port_range_v4";

/// What is ignored though it would change the network, each with what to use instead.
const NETWORK: &[(&str, &str)] = &[
    ("UCX_NET_DEVICES", DEVICES),
    ("UCX_TLS", TRANSPORTS),
    ("FI_PROVIDER", "--mca pml cm"),
    ("FI_TCP_IFACE", DEVICES),
    ("I_MPI_DEVICE", TRANSPORTS),
    ("I_MPI_FABRICS", TRANSPORTS),
    ("I_MPI_FABRICS_LIST", TRANSPORTS),
    ("I_MPI_NETMASK", DEVICES),
    ("I_MPI_OFI_PROVIDER", PROVIDER),
    ("I_MPI_TCP_NETMASK", DEVICES),
    ("MPICH_NO_LOCAL", TRANSPORTS),
    ("MPICH_PORT_RANGE", PORTS),
    ("MPIR_CVAR_CH3_PORT_RANGE", PORTS),
    ("MPIR_CVAR_CH4_NETMOD", TRANSPORTS),
    ("MPIR_CVAR_NOLOCAL", TRANSPORTS),
    ("MPIR_CVAR_OFI_USE_PROVIDER", PROVIDER),
    ("MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", DEVICES),
    ("MV2_IBA_HCA", DEVICES),
    ("btl_openib_ipaddr_include", DEVICES),
    ("btl_openib_ipaddr_exclude", DEVICES),
    ("mtl_ofi_provider_exclude", PROVIDER),
    ("opal_common_ofi_provider_include", PROVIDER),
    ("pml_ucx_devices", DEVICES),
    ("pml_ucx_tls", TRANSPORTS),
];

fn quote(setting: &Setting) -> String {
    format!(
        "{}={} (from {})",
        setting.name, setting.value, setting.source
    )
}

impl Registry {
    /// Withdraws choices of Open MPI's components that Trunkline lacks, so that the best
    /// transports run instead. Call it before `pml`, `btl` and `mtl` are declared. `is_installed`
    /// says whether a plugin has that framework and name.
    pub fn replace_foreign_components(&mut self, is_installed: impl Fn(&str, &str) -> bool) {
        let read = |name| {
            let setting = self.setting(name);
            let selection = setting.and_then(|setting| Selection::parse(&setting.value).ok());
            let precedence = setting.map_or(u8::MAX, |setting| setting.source.precedence());
            (selection.unwrap_or_default(), precedence)
        };
        let ((pml, pml_precedence), (mtl, _), (btl, btl_precedence)) =
            (read("pml"), read("mtl"), read("btl"));
        let is_lacking = |framework, foreign: &[&str], name: &String| {
            foreign.contains(&name.as_str()) && !is_installed(framework, name)
        };
        let own = |framework, foreign, selection: &Selection| {
            let mut names = selection.included().to_vec();
            names.retain(|name| !is_lacking(framework, foreign, name));
            (names.len() < selection.included().len()).then_some(names)
        };

        let mut withdrawn = Vec::new();
        for (framework, foreign, selection) in [("pml", PMLS, &pml), ("mtl", MTLS, &mtl)] {
            match own(framework, foreign, selection) {
                Some(names) if names.is_empty() => withdrawn.push(framework),
                Some(names) => self.rewrite(framework, &names.join(",")),
                None => {}
            }
        }
        if withdrawn == ["mtl"] && pml.included() == ["cm"] {
            withdrawn.insert(0, "pml");
        }
        // Those PMLs use no btl, so scripts rule out the very transports that are needed here.
        let bypasses_btl = withdrawn.contains(&"pml")
            || (pml == Selection::All && withdrawn.contains(&"mtl"))
            || (pml == Selection::All
                && matches!(btl, Selection::Exclude(_))
                && !LEFT_TO_UCX.iter().any(|name| btl.allows(name)));
        let is_local = |name: &String| matches!(name.as_str(), "self" | "sm");
        let is_deliberate = btl_precedence < pml_precedence && !btl.included().iter().all(is_local);
        if (bypasses_btl && !is_deliberate) || own("btl", BTLS, &btl).is_some() {
            withdrawn.push("btl");
        }

        let withdrawn = withdrawn.into_iter().filter_map(|name| self.withdraw(name));
        let quoted: Vec<_> = withdrawn.map(|setting| quote(&setting)).collect();
        if !quoted.is_empty() {
            self.replaced = Some(format!(
                "ignoring {}, meant for components of Open MPI; the best transports are used \
                 instead, and --explain shows them",
                quoted.join(" and ")
            ));
        }
    }

    /// One sentence on those of `names` that are set and not declared, each with its remedy.
    /// A name in capitals is looked up with `variable`, and any other is a parameter.
    pub fn describe_ignored(
        &self,
        names: &[(&str, &str)],
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Option<String> {
        let describe = |&(name, remedy): &(&str, &str)| {
            let found = if name.starts_with(|c: char| c.is_ascii_uppercase()) {
                let value = variable(name).filter(|value| !value.is_empty())?;
                format!("{name}={:.80}", value.to_string_lossy())
            } else {
                let setting = self.setting(name).filter(|_| self.get(name).is_none());
                let is_off =
                    |value: &str| matches!(value, "" | "0" | "false") || value.starts_with('^');
                quote(setting.filter(|it| !is_off(&it.value))?)
            };
            Some(format!("{found}: use {remedy}"))
        };
        let found: Vec<_> = names.iter().filter_map(describe).collect();
        (!found.is_empty()).then(|| format!("ignoring another MPI's {}", found.join("; ")))
    }

    /// What to tell the user, once per job, of settings that have no effect: a key and a sentence.
    pub fn notices(&self, uses_ofi: bool) -> Vec<(String, String)> {
        // libfabric reads its own variables, if it is used.
        let variable =
            |name: &str| env::var_os(name).filter(|_| !(uses_ofi && name.starts_with("FI_")));
        let foreign = [
            ("components", self.replaced.clone()),
            ("network", self.describe_ignored(NETWORK, variable)),
        ];
        let foreign =
            (foreign.into_iter()).filter_map(|(key, text)| Some((format!("foreign-{key}"), text?)));
        let overridden = self.overridden().map(|(loser, winner)| {
            let text = format!("{} is overridden by {}", quote(loser), quote(winner));
            (format!("overridden-{}", winner.name), text)
        });
        foreign.chain(overridden).collect()
    }
}
