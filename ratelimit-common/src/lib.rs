//! What the XDP program and the daemon must agree on.
#![no_std]

pub mod time;
