//! The component `sm` and its parameters.

use crate::module::{Settings, Sm};
use trunkline_plugin_sdk::{Component, Error, Host, Offers, Process, Result, Scope};

/// The component `sm`.
pub struct SmComponent(Settings);

impl Component for SmComponent {
    const NAME: &'static str = "sm";

    fn open(host: Host) -> Result<Self> {
        let mechanism = host.text(
            "single_copy_mechanism",
            "cma",
            "How large messages move: cma copies between the processes' buffers, none through shared memory",
        )?;
        let single_copy = match mechanism.as_str() {
            // Open MPI's scripts may name its other single-copy mechanisms.
            "cma" | "xpmem" | "knem" => true,
            "none" | "emulated" => false,
            other => {
                let text =
                    format!("btl_sm_single_copy_mechanism is \"{other}\"; expected cma or none");
                return Err(Error::new(Scope::Settings, text));
            }
        };
        let use_proc = host.flag(
            "attach_through_proc",
            "true",
            "Open a peer's shared memory through /proc where that is allowed, instead of asking the peer for it",
        )?;
        let fragment = host.size(
            "fragment_size",
            "16k",
            "Bytes per frame of a message that is pipelined through shared memory",
        )?;
        Ok(Self(Settings {
            single_copy,
            use_proc,
            fragment,
        }))
    }

    fn query(&mut self, process: &Process, offers: &mut Offers<'_>) -> Result<()> {
        offers.add(Sm::new(process, self.0)?);
        Ok(())
    }
}
