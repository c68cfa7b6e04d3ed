//! Puts the filter on interfaces and keeps it there.

mod attachments;
mod link;
mod pins;
mod setup;
mod slot;

pub use attachments::Attachments;
pub use pins::Pins;
