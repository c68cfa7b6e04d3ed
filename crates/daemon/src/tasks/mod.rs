//! What the daemon does in the background.

pub mod addresses;
pub mod events;
pub mod fleet;
pub mod spool;
