//! The benchmark's source of traffic, which the flood tests use too.

pub mod cpu;
pub mod rig;
