//! Private network namespaces and packets.
//!
//! A [`Host`] is a pair of anonymous namespaces, a [`Wire`] joins two hosts, a [`Sender`] puts
//! [`Packet`]s on it and a [`Receiver`] counts those that got past the [`Limiter`]. Nothing here
//! has a route to the machine's own network, and all of it vanishes with the process.

mod host;
mod http;
mod limiter;
mod net;
mod process;
mod program;
mod redis;
mod traffic;

pub use host::Host;
pub use http::Page;
pub use limiter::{Counters, Limiter};
pub use net::{Addresses, Family, Framing, Wire, WireOptions, tunnel};
pub use process::{Process, output_of, wait_until};
pub use program::{Program, Verdict};
pub use redis::Redis;
pub use traffic::{
    Flood, Packet, Receiver, Schedule, Sender, Sent, Sources, Tally, TcpFlags, write_capture,
};
