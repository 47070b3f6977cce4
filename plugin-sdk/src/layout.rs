//! Comparing a Rust plugin's layout with the host's, when either may have the longer tables.

use abi_stable::abi_stability::abi_checking::{
    AbiInstability, AbiInstabilityError, check_layout_compatibility,
};
use abi_stable::type_layout::{TLFieldOrFunction, TypeLayout};

/// Whether two results of [`crate::abi::layout`] differ at most in entries at the ends of tables.
pub fn layouts_agree(host: &'static TypeLayout, plugin: &'static TypeLayout) -> bool {
    check_layout_compatibility(host, plugin)
        .err()
        .is_none_or(|report| report.errors.iter().all(is_growth))
}

/// The entries that both sides have are compared regardless, and reported on their own.
fn is_growth(difference: &AbiInstabilityError) -> bool {
    let may_grow = match difference.stack_trace.last().map(|step| &step.expected) {
        // The list of all tables.
        None => true,
        Some(TLFieldOrFunction::Field(field)) => is_table(field.layout()),
        Some(TLFieldOrFunction::Function(_)) => false,
    };
    // A type that only leads to a difference is listed too, without details.
    difference.errs.iter().all(|detail| {
        may_grow
            && matches!(
                detail,
                AbiInstability::Size(_) | AbiInstability::FieldCountMismatch(_)
            )
    })
}

fn is_table(layout: &TypeLayout) -> bool {
    layout.mono_type_layout().get_field_name(0) == Some("size")
}

#[cfg(test)]
mod tests {
    use abi_stable::StableAbi;

    use super::*;
    use crate::abi::*;

    /// A small ABI, with the given additions to a table, a plain value and a function.
    macro_rules! release {
        ($name:ident, [$($entry:tt)*], [$($field:tt)*], [$($parameter:tt)*]) => {
            mod $name {
                use abi_stable::StableAbi;

                #[repr(C)]
                #[derive(StableAbi)]
                pub struct Value { first: u64, $($field)* }

                #[repr(C)]
                #[derive(StableAbi)]
                pub struct Inner { size: u32, state: *mut (), $($entry)* }

                #[repr(C)]
                #[derive(StableAbi)]
                pub struct Outer {
                    size: u32,
                    call: extern "C" fn(inner: *const Inner, value: *const Value, $($parameter)*),
                    $($entry)*
                }

                #[repr(C)]
                #[derive(StableAbi)]
                pub struct All { outer: Outer }
            }
        };
    }

    release!(first, [], [], []);
    release!(grown, [close: Option<extern "C" fn()>], [], []);
    release!(grown_otherwise, [close: u64], [], []);
    release!(longer_value, [close: Option<extern "C" fn()>], [second: u64], []);
    release!(longer_call, [close: Option<extern "C" fn()>], [], [flags: u32]);

    #[test]
    fn tables_may_grow_on_either_side() {
        assert!(layouts_agree(grown::All::LAYOUT, first::All::LAYOUT));
        assert!(layouts_agree(first::All::LAYOUT, grown::All::LAYOUT));
    }

    #[test]
    fn nothing_else_may_change() {
        assert!(!layouts_agree(
            longer_value::All::LAYOUT,
            first::All::LAYOUT
        ));
        assert!(!layouts_agree(longer_call::All::LAYOUT, first::All::LAYOUT));
        assert!(!layouts_agree(
            grown_otherwise::All::LAYOUT,
            grown::All::LAYOUT
        ));
        assert!(!layouts_agree(layout(), ComponentTable::LAYOUT));
    }

    /// Released plugins rely on these entries and this order. Never edit a line; only add to one.
    #[test]
    fn version_1_is_frozen() {
        let released = [
            (layout(), "host component packing rdma regions tagged"),
            (
                HostTable::LAYOUT,
                "size version context log_level log notice param set_error",
            ),
            (OfferTable::LAYOUT, "size context offer"),
            (ComponentTable::LAYOUT, "size version name open query close"),
            (
                SinkTable::LAYOUT,
                "size context deliver place placed complete failed",
            ),
            (
                PeerTable::LAYOUT,
                "size process addresses address_count endpoint remote figures",
            ),
            (
                ModuleTable::LAYOUT,
                "size flags state name figures address add_peer send_inline progress close \
                 remove_peer arm disarm send flush fence expose extension",
            ),
            (PackingTable::LAYOUT, "size send_packed"),
            (
                RdmaTable::LAYOUT,
                "size register_memory deregister_memory get put",
            ),
            (RegionTable::LAYOUT, "size create attach release wake"),
            (TaggedTable::LAYOUT, "size send receive probe cancel"),
        ];
        for (table, entries) in released {
            let present: Vec<_> = table.mono_type_layout().field_names().collect();
            let entries: Vec<_> = entries.split(' ').collect();
            assert!(present.starts_with(&entries), "{present:?}");
        }

        // Plain values have no size field, so they can never grow.
        let values = [
            (Bytes::LAYOUT, 2),
            (Header::LAYOUT, 2),
            (ErrorInfo::LAYOUT, 3),
            (Process::LAYOUT, 5),
            (Figures::LAYOUT, 7),
            (Param::LAYOUT, 6),
            (WaitInfo::LAYOUT, 2),
            (Filler::LAYOUT, 3),
            (Registration::LAYOUT, 2),
            (Transfer::LAYOUT, 6),
            (Region::LAYOUT, 3),
            (Label::LAYOUT, 3),
            (Found::LAYOUT, 4),
            (Receive::LAYOUT, 6),
        ];
        for (value, fields) in values {
            assert_eq!(
                value.mono_type_layout().field_names().len(),
                fields,
                "{}",
                value.name()
            );
        }
    }
}
