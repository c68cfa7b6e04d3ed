//! The limiter together with real servers and tools.

mod prometheus;
mod tcpdump;
mod top;
