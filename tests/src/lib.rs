//! The harness of the end-to-end tests. They need root and `RATELIMIT_BIN`, which
//! `cargo xtask test` provides, and fail without. Each test has its own hosts, so they run in
//! parallel. Whatever goes wrong in the harness panics.
//!
//! ```no_run
//! # use ratelimit_tests::{Flood, Testbed};
//! let bed = Testbed::new();
//! let _daemon = bed.start("--rate 1/min --burst 20");
//! let (_, delivered) = bed.flood(&bed.udp("203.0.113.7"), Flood::of(32));
//! assert_eq!(delivered.packets, 20);
//! assert_eq!(bed.counters().dropped, 12);
//! ```

mod background;
mod captures;
mod daemon;
pub mod doctor;
#[cfg(test)]
mod harness_tests;
#[cfg(test)]
mod lab_tests;
mod outcome;
mod parallel;
pub mod shapes;
pub mod sockets;
mod testbed;

pub use background::meanwhile;
pub use captures::{Scratch, losers, read_pcap};
pub use daemon::Daemon;
pub use nix::sys::signal::Signal;
pub use outcome::Outcome;
pub use parallel::{on_cpus, repeat_during};
pub use ratelimit_lab::*;
pub use testbed::Testbed;

#[track_caller]
pub fn ip(address: &str) -> std::net::IpAddr {
    address.parse().expect("an IP address")
}

/// Waits until `done`, and fails if that takes minutes.
#[track_caller]
pub fn eventually(what: &str, mut done: impl FnMut() -> bool) {
    wait_until(what, || Ok(done())).unwrap();
}

/// How many different limits the filter has room for.
pub const MAX_LIMITS: u32 = 8191;

/// `[[override]]` tables for sources in 11.0.0.0/8, each with a different limit.
pub fn different_overrides(count: u32) -> String {
    let source = |n| std::net::Ipv4Addr::from(11 << 24 | n);
    (1..=count).map(|n| format!("[[override]]\nsource = '{}'\nrate = {n}\n", source(n))).collect()
}
