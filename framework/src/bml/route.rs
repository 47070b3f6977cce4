//! The BML's choice for one peer, as `mpirun --explain` and `MPIX_Comm_explain_transport` show it.

use crate::loader::{Module, parameter_for_module};
use std::fmt;
use trunkline_plugin_sdk::Figures;

/// One module, with the figures that it was ranked by.
#[derive(Clone, Debug, PartialEq)]
pub struct Rail {
    /// The component, such as `tcp`.
    pub component: String,
    /// The interface or port; empty if the component has only one module.
    pub module: String,
    /// Its figures for this peer.
    pub figures: Figures,
    /// Its share of large messages by reported bandwidth; 0 if it carries none.
    pub weight: f64,
    /// Whether it can copy directly between the buffers of two processes.
    pub rdma: bool,
    /// Its place among this process's modules.
    pub index: u8,
    /// The place, among the peer's modules, of the one at its other end.
    pub remote_index: Option<u8>,
}

impl Rail {
    pub(crate) fn of(module: &Module, figures: Figures, weight: f64) -> Self {
        Self {
            component: module.component.clone(),
            module: module.name.clone(),
            figures,
            weight,
            rdma: module.has_rdma(),
            index: module.index,
            remote_index: None,
        }
    }

    /// `tcp:eth0`, or just `sm`.
    pub fn label(&self) -> String {
        let separator = if self.module.is_empty() { "" } else { ":" };
        format!("{}{separator}{}", self.component, self.module)
    }

    /// The name of the parameter that sets `figure`, such as `latency`, for this module alone.
    pub fn parameter(&self, figure: &str) -> String {
        parameter_for_module(&format!("btl_{}_{figure}", self.component), &self.module)
    }
}

impl fmt::Display for Rail {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Figures {
            latency_ns,
            bandwidth_mbps,
            exclusivity,
            ..
        } = self.figures;
        // An MTL is not ranked, and need not have figures.
        if latency_ns == 0 && bandwidth_mbps == 0 {
            return formatter.write_str(&self.label());
        }
        write!(
            formatter,
            "{} (latency {} us, bandwidth {bandwidth_mbps} Mbit/s, exclusivity {exclusivity})",
            self.label(),
            latency_ns as f64 / 1000.0,
        )
    }
}

/// How a peer is reached, and why. `Display` gives a line for each module.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    /// The component that carries small messages, such as `sm`; empty if there is no route.
    pub transport: String,
    /// The rails that carry traffic. The first takes the small messages.
    pub chosen: Vec<Rail>,
    /// The rails that take over if those fail.
    pub standby: Vec<Rail>,
    /// Every other module or component, with the reason.
    pub rejected: Vec<(String, String)>,
}

impl Route {
    /// A line for each module, and under it what `describe` gives for the module of that index.
    pub(crate) fn explain(&self, describe: impl Fn(u8) -> String) -> String {
        let with_details = |line: String, rail: &Rail, most: usize| {
            let description = describe(rail.index);
            // Addresses would keep the ranks of different hosts from sharing a paragraph.
            let details = description.lines().filter(|it| !it.starts_with("address:"));
            (details.take(most)).fold(line, |all, detail| all + "\n            " + detail)
        };
        let chosen = self.chosen.iter().enumerate().map(|(place, rail)| {
            let share = (rail.weight * 100.0).round();
            let line = match place {
                _ if self.chosen.len() == 1 => format!("chosen    {rail}"),
                0 => format!("chosen    {rail}: small messages and {share}% of large ones"),
                _ => format!("chosen    {rail}: {share}% of large messages"),
            };
            with_details(line, rail, usize::MAX)
        });
        let standby = (self.standby.iter())
            .map(|rail| with_details(format!("standby   {rail}: lower exclusivity"), rail, 1));
        let rejected = (self.rejected.iter()).map(|(name, why)| format!("rejected  {name}: {why}"));
        let lines: Vec<_> = chosen.chain(standby).chain(rejected).collect();
        lines.join("\n")
    }
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.explain(|_| String::new()))
    }
}
