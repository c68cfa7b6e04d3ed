//! What the host is like: its network, its kernel and the session that a command comes from.

mod addresses;
pub mod connections;
pub mod doctor;
mod ethtool;
mod finding;
mod interface;
mod netlink;
pub mod prerequisites;
mod readiness;
mod ssh;

pub use addresses::{facts, forwards};
pub use finding::{Finding, Severity};
pub use interface::{Interface, Interfaces, XdpMode};
pub use netlink::Notifications;
pub use readiness::Readiness;
pub use ssh::SshConnection;
