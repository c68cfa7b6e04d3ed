//! What was set from the command line, and the file that keeps it.

mod changes;
mod file;
mod format;
mod setting;
#[cfg(test)]
mod tests;

pub use changes::Changes;
pub(crate) use changes::{check_count, configured_settings};
pub use file::{Opened, Store};
pub use format::require_version;
pub use setting::{Setting, Target};
