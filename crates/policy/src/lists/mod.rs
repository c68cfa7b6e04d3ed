//! Address lists: from the configuration and its files to sets of ranges.

mod copies;
mod csv;
mod entry;
mod guard;
mod ipset;
mod line;
mod load;
mod read;
mod report;
#[cfg(test)]
mod tests;

pub use load::{Loaded, Occasion, load};
pub use read::MAX_ENTRIES;
pub use report::{Counts, ListReport, ListRole};
