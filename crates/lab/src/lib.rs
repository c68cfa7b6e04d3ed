//! Private network namespaces and packets.
//!
//! A [`Host`] is a pair of anonymous namespaces, a [`Wire`] joins two hosts, a [`Sender`] puts
//! [`Packet`]s on it and a [`Receiver`] counts those that got past the [`Limiter`]. Nothing here
//! has a route to the machine's own network, and all of it vanishes with the process.

mod host;
#[cfg(feature = "testing")]
mod http;
mod limiter;
mod net;
mod process;
#[cfg(feature = "testing")]
mod program;
#[cfg(feature = "testing")]
mod redis;
mod traffic;

pub use host::Host;
#[cfg(feature = "testing")]
pub use http::Page;
pub use limiter::{Counters, Limiter};
#[cfg(feature = "testing")]
pub use net::tunnel;
pub use net::{Addresses, Family, Framing, Wire, WireOptions};
pub use process::{Process, output_of, wait_until};
#[cfg(feature = "testing")]
pub use program::{EgressProgram, Program, Verdict};
#[cfg(feature = "testing")]
pub use redis::Redis;
pub use traffic::{Flood, Packet, Receiver, Sender, Sent, Sources, Tally, TcpFlags};
#[cfg(feature = "testing")]
pub use traffic::{Schedule, write_capture};
