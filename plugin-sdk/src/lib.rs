//! The plugin ABI of Trunkline and safe wrappers for it.
