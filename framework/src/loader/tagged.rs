//! Choosing an `mtl` module for the PML cm.

use super::{Framework, Module};
use crate::runtime::PML_HELP;
use crate::{Error, machine, with_parameters};
use trunkline_plugin_sdk::Process;
use trunkline_plugin_sdk::abi::PROCESS_WANTS_TAGGED;

impl Framework {
    /// The module for cm, if cm wins: when it is `asked` for, or when a component finds its own
    /// hardware and the user has named no `btl`. The `mtl` components then belong to `self`.
    pub fn choose_mtl(
        &mut self,
        process: &Process,
        asked: bool,
    ) -> Result<Option<&'static Module>, Error> {
        let mut mtl = Self::open("mtl", machine::prefix().as_deref(), &[])?;
        let allowed = with_parameters(|registry| registry.selection("pml", PML_HELP))?.allows("cm");
        let names_btl = self.components.iter().any(|component| component.required);
        let mut chosen = None;
        if asked || (allowed && !names_btl) {
            let flags = process.flags | (u32::from(asked) * PROCESS_WANTS_TAGGED);
            for module in mtl.query(&Process { flags, ..*process })? {
                if chosen.is_none() && module.index == 0 && module.has_tagged() {
                    chosen = Some(module);
                } else {
                    module.close();
                }
            }
        }
        if asked && chosen.is_none() {
            let reasons = mtl
                .absent
                .iter()
                .map(|(name, why)| format!("\n  {name}: {why}"));
            return Err(Error::new(format!(
                "the PML cm has no usable mtl component; leave the parameter pml unset to use ob1{}",
                reasons.collect::<String>()
            )));
        }
        match chosen {
            Some(_) => self.components.append(&mut mtl.components),
            None => mtl.close(),
        }
        Ok(chosen)
    }
}
