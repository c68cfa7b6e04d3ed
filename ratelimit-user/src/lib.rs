//! The `ratelimit` daemon and command line.

pub mod clock;
mod compile;
pub mod config;
pub mod demo;
mod draft;
pub mod kernel;
pub mod lists;
pub mod policy;
pub mod store;
#[cfg(test)]
mod testing;
mod text_file;
pub mod value;
