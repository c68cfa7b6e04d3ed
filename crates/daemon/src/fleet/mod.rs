//! Shares limits, entries and bans between hosts, through a Redis or Valkey server.
//!
//! The server and every host hold one record for each key. Of two records for a key the higher
//! version wins, so all end up with the same records, in whatever order they exchange them, and
//! hosts can restore what the server has lost. A [`FleetLink`] does this on its own thread, and gives
//! the daemon a [`View`] after each change.

mod cache;
mod link;
mod outbox;
mod record;
mod replica;
mod server;
#[cfg(test)]
mod tests;
mod view;
mod worker;

pub use link::{FleetLink, Remote};
pub use view::{BanChanges, View, edits};
