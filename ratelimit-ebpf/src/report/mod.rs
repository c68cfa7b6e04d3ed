//! What leaves the program. None of it changes a verdict.

pub mod counters;
pub mod events;
pub mod log;
pub mod tap;
