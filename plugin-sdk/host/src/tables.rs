//! Reads the tables that a plugin fills, which may be shorter or longer than this release's.
//!
//! Each table is listed below with the entries that every plugin must supply and those that it
//! may lack. An entry that is added to the ABI does not compile until it is listed here. It
//! belongs after `optional`, where it must be an `Option`, and reads as `None` from older plugins.

use trunkline_plugin_sdk::abi::{
    self, ComponentTable, DescriptionTable, ModuleTable, OneSidedTable, PackingTable,
    PipelineTable, RdmaTable, RegionTable, TaggedLimitsTable, TaggedTable, WithdrawalTable,
};
use trunkline_plugin_sdk::{Error, Result};

/// A table that a plugin fills. Implement it with [`table!`](crate::table).
///
/// # Safety
/// The table starts with its size as a `u32`, and zeroes are valid from `LEAST_SIZE` on.
pub unsafe trait Table: Copy {
    /// What messages call it.
    const NAME: &str;
    /// The size of the entries that no release has been without.
    const LEAST_SIZE: usize;
}

/// A table that a module's `extension` entry returns.
///
/// # Safety
/// The ABI must give this table to `ID`.
pub unsafe trait Extension: Table {
    /// Its `EXTENSION_` value.
    const ID: u32;
}

/// Implements [`Table`], and with an id [`Extension`], for a `repr(C)` table.
#[macro_export]
macro_rules! table {
    ($name:literal, $table:ident $(= $id:path)?, [$($entry:ident)*], optional [$($optional:ident)*]) => {
        // SAFETY: the assertions below hold for every field.
        unsafe impl $crate::Table for $table {
            const NAME: &str = $name;
            const LEAST_SIZE: usize =
                [$(::std::mem::offset_of!($table, $optional),)* size_of::<$table>()][0];
        }
        $(
            // SAFETY: whoever lists the table gives its id.
            unsafe impl $crate::Extension for $table {
                const ID: u32 = $id;
            }
        )?
        const _: fn($table) -> u32 = |$table { size, $($entry: _,)* $($optional,)* }| {
            $(let _: Option<_> = $optional;)*
            size
        };
        const _: () = {
            let least = <$table as $crate::Table>::LEAST_SIZE;
            assert!(::std::mem::offset_of!($table, size) == 0);
            $(assert!(::std::mem::offset_of!($table, $entry) < least);)*
        };
    };
}

// Released plugins have no more than these entries, so never add to a first list.
table!("component", ComponentTable, [version name], optional [open query close]);
table!("module", ModuleTable, [flags state name figures], optional [
    address add_peer send_inline progress close remove_peer arm disarm send flush fence expose
    extension
]);
table!("packing", PackingTable = abi::EXTENSION_PACKING, [send_packed], optional []);
table!("RDMA", RdmaTable = abi::EXTENSION_RDMA, [register_memory deregister_memory get put], optional []);
table!("pipeline", PipelineTable = abi::EXTENSION_PIPELINE, [piece_len], optional []);
table!("regions", RegionTable = abi::EXTENSION_REGIONS, [create attach release wake], optional []);
table!("tagged", TaggedTable = abi::EXTENSION_TAGGED, [send receive probe cancel], optional []);
table!("tagged limits", TaggedLimitsTable = abi::EXTENSION_TAGGED_LIMITS, [fit], optional []);
table!("withdrawal", WithdrawalTable = abi::EXTENSION_WITHDRAWAL, [withdraw], optional []);
table!("one-sided", OneSidedTable = abi::EXTENSION_ONE_SIDED, [
    atomicity max_len register_window connect start loopback
], optional []);
table!("description", DescriptionTable = abi::EXTENSION_DESCRIPTION, [describe], optional []);

/// Copies a plugin's table, or refuses one that is cut short.
///
/// # Safety
/// `table` must be a plugin's `T`, readable for as many bytes as its size says.
pub(crate) unsafe fn read<T: Table>(table: *const T) -> Result<T> {
    // SAFETY: the caller vouches for the table, which starts with its size.
    let size = unsafe { table.cast::<u32>().read() } as usize;
    if size < T::LEAST_SIZE {
        return Err(Error::declined(format!(
            "its {} table has {size} bytes and needs at least {}; set size to the table's sizeof",
            T::NAME,
            T::LEAST_SIZE
        )));
    }
    // SAFETY: whatever the table lacks lies past `LEAST_SIZE`, where zeroes are valid.
    Ok(unsafe { abi::read_table(table) })
}
