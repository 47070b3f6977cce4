//! The binary contract between the host and a plugin.
//!
//! A plugin exports [`ENTRY_SYMBOL`] and imports nothing from the host. Every table starts with its
//! size and only ever grows at its end; entries past the size that a plugin reports count as null.
//! The host never makes two calls into one component at the same time, though successive calls may
//! come from different threads. Pointers are lent for the call unless an entry says otherwise.

mod component;
mod extensions;
mod module;
mod one_sided;
mod tagged;
mod values;

pub use component::*;
pub use extensions::*;
pub use module::*;
pub use one_sided::*;
pub use tagged::*;
pub use values::*;

use abi_stable::StableAbi;
use abi_stable::type_layout::TypeLayout;

/// The version of this contract. It changes only if old plugins cannot be served any more.
pub const ABI_VERSION: u32 = 1;

/// Name of the [`Entry`] function that every plugin exports.
pub const ENTRY_SYMBOL: &str = "trunkline_plugin";

/// Name of the [`LayoutEntry`] function that Rust plugins also export.
pub const LAYOUT_SYMBOL: &str = "trunkline_plugin_layout";

/// Receives the host's table and returns the component's. Both live as long as the process.
pub type Entry = unsafe extern "C" fn(host: *const HostTable) -> *const ComponentTable;

/// Returns the layout that the plugin was compiled against.
pub type LayoutEntry = extern "C" fn() -> &'static TypeLayout;

/// Reaches every type of version 1, so that one layout describes them all. Like a table, it
/// only grows at its end.
#[repr(C)]
#[derive(StableAbi)]
struct Version1 {
    host: HostTable,
    component: ComponentTable,
    packing: PackingTable,
    rdma: RdmaTable,
    regions: RegionTable,
    tagged: TaggedTable,
    withdrawal: WithdrawalTable,
    one_sided: OneSidedTable,
    description: DescriptionTable,
    pipeline: PipelineTable,
    tagged_limits: TaggedLimitsTable,
}

/// The layout of the tables as this crate defines them.
pub extern "C" fn layout() -> &'static TypeLayout {
    Version1::LAYOUT
}

/// Copies a plugin's table. Entries past the size that it reports become null.
///
/// # Safety
/// `table` must start with its size as a `u32` and be readable for that many bytes, and all-zero
/// must be valid for every field of `T` that it may lack.
pub unsafe fn read_table<T>(table: *const T) -> T {
    let mut copy = std::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: the caller vouches for the size and for the zeroes. The size is rounded down so that
    // no pointer is copied in part.
    unsafe {
        let size = (table.cast::<u32>().read() as usize).min(size_of::<T>());
        let size = size - size % size_of::<usize>();
        copy.as_mut_ptr()
            .cast::<u8>()
            .copy_from_nonoverlapping(table.cast(), size);
        copy.assume_init()
    }
}
