//! What a check returns. An error means that the plugin broke the rule.

use anyhow::Result;

/// Empty if the plugin passed, and otherwise why the rule does not apply.
pub(super) type Remark = Result<String>;

pub(super) const PASSED: Remark = Ok(String::new());

pub(super) fn skipped(reason: impl Into<String>) -> Remark {
    Ok(reason.into())
}
