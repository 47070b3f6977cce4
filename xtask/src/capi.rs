//! The C libraries and their headers.

use anyhow::Result;

use crate::build::Build;
use crate::prefix::Prefix;

/// Builds and links the C libraries, and writes their headers.
pub fn install(_build: &Build, _prefix: &Prefix) -> Result<()> {
    Ok(())
}
