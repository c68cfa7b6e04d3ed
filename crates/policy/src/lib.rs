//! What ratelimit enforces, and where that comes from.
//!
//! [`model`] describes a policy and knows none of its inputs. The inputs are [`config`], [`lists`]
//! and the changes in [`store`]. [`resolve`] makes one policy of them.

pub mod clock;
pub mod config;
pub mod edit;
pub mod files;
pub mod lists;
pub mod model;
pub mod resolve;
pub mod store;
#[cfg(test)]
mod testing;
pub mod value;
