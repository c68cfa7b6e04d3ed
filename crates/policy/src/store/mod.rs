//! What was set from the command line, and the file that keeps it.
//!
//! To run a command: clone the [`Changes`], apply the command to the clone, [`Store::save`] it,
//! and only then put it in force. A command that fails changes nothing that is in force.

mod changes;
mod file;
mod format;
mod setting;
#[cfg(test)]
mod tests;

pub use changes::Changes;
pub(crate) use changes::bases;
pub use file::{Opened, Store};
pub use format::require_version;
pub use setting::{Setting, Target};
