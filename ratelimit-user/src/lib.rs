//! The `ratelimit` daemon and command line.

pub mod clock;
pub mod policy;
pub mod value;
