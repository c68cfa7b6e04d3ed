//! The limiter together with real servers and tools.

mod tcpdump;
