//! Address lists: from the configuration, its files and its databases to sets of addresses.

mod collect;
mod copies;
mod files;
mod format;
mod geo;
mod guard;
mod load;
mod nested;
mod report;
mod sizes;
#[cfg(test)]
mod tests;

pub use collect::MAX_ENTRIES;
pub use files::Occasion;
pub use geo::{Geo, Location};
pub use load::{Loaded, load};
pub use report::{Counts, FileState, ListReport, ListRole};
