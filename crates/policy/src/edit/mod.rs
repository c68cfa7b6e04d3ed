//! What `set`, `allow`, `deny` and `unset` do to the stored changes.

mod coverage;
mod request;
mod set;
mod spool;
mod unset;

pub use request::*;
pub use spool::SpoolLine;
