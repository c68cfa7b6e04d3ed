//! Puts a policy into the kernel's maps and the program onto interfaces, and reads the maps back.

mod absent;
pub mod attach;
pub mod compile;
pub mod hook;
pub mod host;
pub mod kernel;
mod netlink;
mod readiness;
pub mod snapshot;
mod sockets;
