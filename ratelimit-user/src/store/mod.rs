//! What was set from the command line, and the file that keeps it.
//!
//! To run a command: clone the [`Changes`], apply the command to the clone, [`Store::save`] it,
//! and only then put it in force. A command that fails changes nothing that is in force.

mod changes;
mod coverage;
mod file;
mod format;
mod request;
mod set;
mod setting;
#[cfg(test)]
mod tests;
mod unset;

pub use changes::{Changes, EntryKey, MAX_ENTRIES};
pub use file::{Opened, Store};
pub(crate) use format::{Clocks, require_version};
pub use request::*;
pub use setting::{Setting, Target};
