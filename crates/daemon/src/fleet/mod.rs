//! Shares limits, entries and bans between hosts, through a Redis or Valkey server.
//!
//! The server and every host hold one record for each key, and of two records the higher version
//! wins. So they come to the same records in whatever order they meet, and hosts can give a server
//! back what it has lost. A [`Link`] does all that on a thread of its own, and hands out [`View`]s.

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

pub use link::{Link, Remote};
pub use record::Edit;
pub use view::{BanChanges, View, edits};
