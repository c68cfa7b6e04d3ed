//! The limiter together with real servers and tools.

mod fail2ban;
mod fleet;
mod nginx;
mod prometheus;
mod tcpdump;
mod top;
