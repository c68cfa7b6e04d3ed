//! The limiter together with real servers and tools.

mod fleet;
mod prometheus;
mod tcpdump;
mod top;
